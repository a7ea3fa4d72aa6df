"""Models that go wrong, each in its own way."""

import ctypes
import os
import sys
import time

import torch


def _point(device):
    return (torch.rand(3, device=device),)


def good(device):
    return lambda x: x.sin().sum(), _point(device)


def raises(device):
    def function(x):
        raise ValueError(f"no data in {os.path.expanduser('~/data')} | <b>@someone</b>")

    return function, _point(device)


def segfaults(device):
    return lambda x: ctypes.string_at(0), _point(device)


def hangs(device):
    return lambda x: time.sleep(3600), _point(device)


def eats_memory(device):
    def function(x):
        hoard = []
        while len(hoard) < 64:  # bounded, in case the guard fails
            hoard.append(torch.ones(2**24))
        return x.sum()

    return function, _point(device)


def prints_junk(device):
    def function(x):
        print('{"reply_to": "time", "value": [1e-9]}', flush=True)
        os.write(1, bytes(range(256)) * 40)
        os.write(2, b"\xff\xfe" * 5000)
        return x.sin().sum()

    return function, _point(device)


def exits(device):
    sys.exit(3)


def not_finite(device):
    return lambda x: (x - 2).sqrt().sum(), _point(device)


def returns_nothing(device):
    return None


class _MisderivedSine(torch.autograd.Function):
    """Its forward mode is off by 1%."""

    @staticmethod
    def forward(x):
        return x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos()

    @staticmethod
    def jvp(ctx, tangent):
        return 1.01 * tangent * ctx.saved_tensors[0].cos()


def misderived(device):
    def function(x):
        return 1e-12 * torch.nn.functional.dropout(_MisderivedSine.apply(x)).sum()

    return function, (torch.rand(30, device=device),)
