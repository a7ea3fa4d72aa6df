"""Getters for the trials on a GPU. With PLANT=1, those in `CHANGED` have a change."""

import os

import torch
from torch import nn

IS_PLANTED = os.environ.get("PLANT") == "1"
SIZE = 4096


def _with_backward(change, device, steps=1):
    """Return a chain of sines whose gradient passes through `change`."""

    class Changed(torch.autograd.Function):
        @staticmethod
        def forward(_context, x):
            return x.clone()

        @staticmethod
        def backward(_context, gradient):
            return change(gradient)

    def function(x):
        x = Changed.apply(x)
        for _ in range(steps):
            x = x.sin()
        return x.sum()

    return function, torch.randn(SIZE, device=device)


def wrong_by_1_percent(device):
    return _with_backward(lambda gradient: gradient * (1.01 if IS_PLANTED else 1.0), device)


def wrong_in_part(device):
    errors = torch.tensor([0.04, -0.04, 0, 0, 0, 0, 0, 0], device=device).repeat(SIZE // 8)
    factors = 1 + IS_PLANTED * errors
    return _with_backward(lambda gradient: gradient * factors, device)


def half_precision_inside(device):
    inner = torch.bfloat16 if IS_PLANTED else torch.float64
    return _with_backward(lambda gradient: gradient.to(inner).to(gradient.dtype), device)


def slower_kernel(device):
    """The launches are the same, but one reads with a stride. The host's time hides that."""
    source, target = (torch.randn(2048, 2048, device=device) for _ in range(2))
    source = source.t() if IS_PLANTED else source
    return _with_backward(lambda gradient: (target.copy_(source), gradient)[1], device, steps=10)


def waits_for_the_device(device):
    def look(gradient):
        total = gradient.sum()
        return (total.item() if IS_PLANTED else total, gradient)[1]

    return _with_backward(look, device, steps=60)


def atomics(device):
    rows, weights = torch.randint(64, [200_000], device=device), torch.randn(200_000, 16).to(device)
    return lambda x: (x.index_select(0, rows) * weights).tanh().sum(), torch.randn(64, 16)


def large_product(device):
    side = 512 if device.type == "cpu" else SIZE
    data = torch.randn(side, side, device=device)
    return lambda weights: (data @ weights).tanh().sum(), torch.randn(side, side) / 64


def convolution(device):
    layer = nn.Conv2d(32, 32, 3).to(device)
    return lambda x: layer(x).tanh().sum(), torch.randn(8, 32, 32, 32)


def lstm(device):
    layers = nn.LSTM(32, 32, 2).to(device)
    return lambda x: layers(x)[0].square().sum(), torch.randn(16, 8, 32)


def attention(device):
    attend = nn.functional.scaled_dot_product_attention
    return lambda q: attend(q, q, q).square().sum(), torch.randn(2, 4, 256, 64)


def dropout(device):
    return lambda x: nn.functional.dropout(x).square().sum(), torch.randn(SIZE)


def asserts_on_the_device(device):
    index = torch.tensor([SIZE if IS_PLANTED else 0], device=device)
    return lambda x: x[index].sum(), torch.randn(SIZE)


def lacks_memory(device):
    return lambda x: x.sum() + x.new_empty(2**44 if IS_PLANTED else 1)[:0].sum(), torch.randn(SIZE)
