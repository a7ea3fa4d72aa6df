"""Functions that plain torch differentiates, in the shapes that people write them."""

import dataclasses
from collections import OrderedDict, namedtuple

import torch
from torch import nn
from torch.nn import functional

Batch = namedtuple("Batch", "points labels weight")


class Scored(nn.Module):
    def __init__(self, score, **layers):
        super().__init__()
        self.score, self.layers = score, nn.ModuleDict(layers)

    def forward(self, *inputs):
        return self.score(self.layers, *inputs)


# Structures


def nested_dicts(device):
    def function(data):
        return (data["a"]["w"] * data["rows"][0]).sin().sum() * data["rows"][1] * len(data["tag"])

    return function, {"a": {"w": torch.rand(3)}, "rows": [torch.rand(3), 2.0], "tag": "text"}


def named_tuple(device):
    def function(batch):
        return batch.weight * functional.cross_entropy(batch.points, batch.labels)

    return function, (Batch(torch.randn(4, 3), torch.tensor([0, 2, 1, 1]), torch.tensor(0.5)),)


def ordered_and_masked(device):
    def function(parts):
        parts.move_to_end("x")
        return parts["x"].masked_fill(parts["mask"], 0).cumsum(0).exp().sum()

    return function, OrderedDict(x=torch.rand(3), mask=torch.tensor([False, False, True]))


@dataclasses.dataclass
class Prediction:
    mean: torch.Tensor
    index: torch.Tensor
    spectrum: torch.Tensor


def dataclass_output(device):
    return lambda x: Prediction(x.cumsum(0).tanh(), x.argmax(), torch.fft.fft(x)), torch.randn(3)


def named_output(device):
    return lambda x: (x.square().sort(), {("a", 1): x.prod()}), torch.tensor([0.3, -0.9, 0.6])


# Complex and sparse tensors


def complex_beside_real(device):
    def function(scale, z):
        return (scale * z.conj() * z.roll(1)).real.square().sum()

    return function, (torch.rand(3), torch.randn(3, dtype=torch.complex64))


def complex_layer(device):
    layer = nn.Linear(2, 2, dtype=torch.complex64)
    points = torch.randn(3, 2, dtype=torch.complex64)
    return Scored(lambda m, _: m["net"](points).abs().sum(), net=layer), torch.tensor(1)


def conjugated_view(device):
    return lambda z: (z * (1 + 2j)).sin().abs().sum(), torch.tensor([0.5 + 1j, 1 - 0.3j]).conj()


def graph_convolution(device):
    edges = torch.tensor([[0, 1.0, 0], [1, 0, 1], [0, 1, 0]]).to_sparse()
    return lambda edges, x: torch.sparse.mm(edges, x).tanh().sum(), (edges, torch.randn(3, 2))


def edge_weights(device):
    edges, x = torch.tensor([[0, 0.4], [0.7, 0.2]]).to_sparse(), torch.randn(2, 2)
    return lambda edges: torch.sparse.mm(edges, x).tanh().sum(), edges


def sparse_output(device):
    return lambda x: torch.sparse_coo_tensor([[0, 2]], x.exp(), (3,)), torch.rand(2)


def sparse_bags(device):
    bags = nn.EmbeddingBag(6, 2, sparse=True)
    return Scored(lambda m, ids: m["bags"](ids).sin().sum(), bags=bags), torch.tensor(
        [[1, 4], [4, 0]]
    )


def frozen_and_integer(device):
    layers = {"fixed": nn.Embedding(4, 3).requires_grad_(False), "head": nn.Linear(3, 1)}
    model = Scored(lambda m, ids: m["head"](m["fixed"](ids)).square().sum(), **layers)
    model.steps = nn.Parameter(torch.tensor(7), requires_grad=False)
    return model, torch.tensor([0, 3])


# What changes its input or its state


def relu_in_place(device):
    return nn.Sequential(nn.LeakyReLU(0.5, inplace=True), nn.Linear(3, 2)), torch.randn(3) - 1


def counts_its_calls(device):
    def function(x, state):
        state["step"] += 1
        return (x * state["step"]).sin().sum()

    return function, (torch.rand(3), {"step": torch.tensor(1)})


class Smoothed(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(()))

    def forward(self, x):
        self.level = 0.5 * self.level + x.detach().abs().mean()
        return (x / self.level).tanh().sum()


def moving_average(device):
    return Smoothed(), torch.randn(3)


def spectral(device, is_parametrized, training):
    norms = nn.utils.parametrizations if is_parametrized else nn.utils
    model = Scored(lambda m, x: m["net"](x).sin().sum(), net=norms.spectral_norm(nn.Linear(30, 30)))
    return model.train(training), torch.randn(2, 30)


def batch_norm_in_training(device):
    net, weights = nn.BatchNorm1d(2), torch.randn(4, 2)
    return lambda x: (net(x) * weights).sin().sum(), torch.randn(4, 2)


# What stops or changes a gradient on purpose


def target_under_no_grad(device):
    def function(x):
        with torch.no_grad():
            target = x.roll(1).sin()
        return (x - target).pow(3).sum()

    return function, torch.rand(3) + 1


def scaled_by_its_data(device):
    return lambda x: (x / x.data.norm()).exp().sum(), torch.rand(3)


def padded_tokens(device):
    table = nn.Embedding(4, 2, padding_idx=-1)
    nn.init.normal_(table.weight)
    ids = torch.tensor([[1, 3, 3], [0, 1, 3]])
    return Scored(lambda m, ids: m["table"](ids).sum(1).sin().sum(), table=table), ids


def reversed_by_a_hook(device):
    def function(x):
        hidden = x.sin()
        if hidden.requires_grad:
            hidden.register_hook(torch.neg)
        return hidden.square().sum() + x.sum()

    return function, torch.rand(3)


def rare_words_count_more(device):
    table = nn.Embedding(3, 2, scale_grad_by_freq=True)
    return Scored(lambda m, ids: m["table"](ids).sin().sum(), table=table), torch.tensor([1, 1, 2])
