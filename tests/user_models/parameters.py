"""Modules whose parameters are reached in ways that swapping them by name does not follow."""

import torch
from torch import nn
from torch.nn.utils import parametrize, rnn
from torch.utils.checkpoint import checkpoint

FEATURES = ("shared", "repeated", "listed", "frozen", "parametrized", "recomputed")


class Again(torch.autograd.Function):
    """It keeps no graph, and runs the layer again in its backward pass."""

    @staticmethod
    def forward(ctx, layer, x, *weights):
        ctx.layer, ctx.weights, ctx.x = layer, weights, x.detach()
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            y = ctx.layer(x := ctx.x.requires_grad_())
        gradients = torch.autograd.grad(y, (x, *ctx.weights), gradient, allow_unused=True)
        return None, *gradients


class Network(nn.Module):
    def __init__(self, features=(), width=3):
        super().__init__()
        self.features = features
        self.first, self.second, self.third = (nn.Linear(width, width) for _ in range(3))
        if "shared" in features:
            self.third.weight = self.first.weight
        if "repeated" in features:
            self.fourth = self.first
        if "frozen" in features:
            self.third.bias.requires_grad_(False)
        if "parametrized" in features:
            parametrize.register_parametrization(self.second, "weight", nn.Softplus())
        self.penalized = [self.first.weight, self.second.bias] if "listed" in features else []

    def forward(self, x):
        x = getattr(self, "fourth", nn.Identity())(self.first(x).tanh())
        if "recomputed" in self.features:
            x = Again.apply(self.second, x, *self.second.parameters())
        else:
            x = self.second(x)
        return self.third(x.tanh()).square().mean() + sum(w.square().sum() for w in self.penalized)


def network(device, features=""):
    return Network(features.split()), (torch.randn(5, 3),)


def through_a_closure(device):
    module = nn.Linear(3, 1)
    weight = module.weight
    module.register_forward_hook(lambda _module, _inputs, y: y.sum() + weight.square().sum())
    return module, (torch.randn(5, 3),)


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(2, 3)

    def forward(self, x, lengths):
        return self.cell(rnn.pack_padded_sequence(x, lengths))[1].square().sum()


def packing(device):
    return Packing(), (torch.randn(4, 2, 2), torch.tensor([4, 2]))


def checkpointed(device):
    layer = nn.Linear(3, 3)
    return lambda x: checkpoint(layer, x, use_reentrant=True).sin(), (torch.randn(3),)
