"""Models that work."""

import torch


def cubes(device, n=5):
    return lambda x: (x**3).sum(), (torch.rand(n, device=device),)


def linear(device):
    return lambda x: (2 * x).sum(), (torch.rand(3, device=device),)


def vector_valued(device, n=4):
    return torch.sin, torch.rand(n, device=device)


def with_constants(device):
    inputs = (torch.rand(4, device=device), torch.tensor([0, 2], device=device), 3)
    return lambda x, index, power: (x[index] ** power).sum(), inputs


def mostly_rounding(device):
    """The bias before a batch norm has no true gradient, so the two APIs' roundings differ."""
    data, weights = torch.rand(16, 8, device=device), torch.rand(16, 8, device=device)

    def function(matrix, bias):
        normed = torch.nn.functional.batch_norm(data @ matrix + bias, None, None, training=True)
        return (normed * weights).tanh().sum()

    return function, (torch.rand(8, 8, device=device), torch.rand(8, device=device))


def softplus(device):
    return torch.nn.functional.softplus, torch.rand(64, device=device)


def attention(device):
    def function(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x).sum()

    return function, torch.rand(1, 2, 8, 8, device=device)


def product(device):
    data = torch.rand(100, 30, device=device)
    return lambda weights: (data @ weights).exp().sum(), torch.rand(30, 20, device=device)
