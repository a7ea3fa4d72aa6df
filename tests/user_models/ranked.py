"""Functions to rank."""

import ctypes
import time

import torch


def tall(device, n=30, m=600):
    weights = torch.randn(m, n, device=device)
    return lambda x: (weights * x).tanh().sum(1), torch.randn(n, device=device)


def normed(device):
    weights = torch.randn(5, dtype=torch.float64, device=device)

    def function(x):
        return (torch.nn.functional.layer_norm(x, (5,)) * weights).sin().sum()

    return function, (torch.randn(5, dtype=torch.float64, device=device),)


class _SlowOneWay(torch.autograd.Function):
    """Doubles its input, and sleeps for so long in each mode."""

    @staticmethod
    def forward(x, backward_seconds, forward_seconds):
        return 2 * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        _, ctx.backward_seconds, ctx.forward_seconds = inputs

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(ctx.backward_seconds)
        return 2 * gradient, None, None

    @staticmethod
    def jvp(ctx, tangent, *_):
        time.sleep(ctx.forward_seconds)
        return 2 * tangent


def sleepy(device, n=1):
    """On any machine, forward mode is slow for a large n, and reverse mode for a small one."""
    seconds = (0.3, 0) if n < 10 else (0, 0.3)
    return lambda x: _SlowOneWay.apply(x.sin(), *seconds), torch.rand(3, device=device)


def endless_backward(device):
    return lambda x: _SlowOneWay.apply(x.sin(), 3600, 0), torch.rand(3, device=device)


def crashes_in_one_compilation(device):
    def function(x):
        if torch.compiler.is_compiling() and torch.is_grad_enabled():
            ctypes.string_at(0)
        return x.sin()

    return function, torch.rand(3, device=device)


def mistaken(device):
    matrix = torch.rand(3, 4, device=device)
    return lambda x: (matrix @ x).sum(), torch.rand(5, device=device)
