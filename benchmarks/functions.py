"""Ten varied functions for the benchmark of `rank`, each with what is wanted of it."""

import torch
from torch import nn

WANTED = {
    "tall": "jacobian",
    "wide": "jacobian",
    "residuals": "jacobian",
    "rosenbrock": "hessian",
    "springs": "hessian",
    "logistic": "hvp",
    "classifier": "hvp",
    "pendulum": "jvp",
    "attention": "gradient",
    "convnet": "per-sample-gradients",
}


def tall(device, n=30, m=600):
    weights = torch.randn(m, n, device=device)
    return lambda x: (weights * x).tanh().sum(1), (torch.randn(n, device=device),)


def wide(device):
    return tall(device, n=600, m=30)


def residuals(device):
    """Of a curve fit: two inputs and two outputs."""
    times = torch.linspace(0, 1, 40, device=device)[:, None]

    def function(heights, rates):
        return (heights * (-rates * times).exp()).sum(1) - times[:, 0], heights * rates

    return function, (torch.rand(3, device=device), torch.rand(3, device=device))


def rosenbrock(device, n=10):
    def function(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return function, (torch.rand(n, device=device),)


def springs(device, points=20):
    def energy(places):
        lengths = ((places[:, None] - places).square().sum(-1) + 0.01).sqrt()
        return (lengths - 1).square().sum()

    return energy, (torch.randn(points, 3, device=device),)


def logistic(device):
    data = torch.randn(5000, 200, device=device)
    weights = 0.1 * torch.randn(200, device=device)
    return lambda w: nn.functional.softplus(data @ w).mean(), (weights,)


def classifier(device):
    data, labels = torch.randn(64, 100, device=device), torch.randint(10, (64,), device=device)

    def loss(first, second, last):
        return nn.functional.cross_entropy(((data @ first).relu() @ second).tanh() @ last, labels)

    shapes = ((100, 128), (128, 128), (128, 10))
    return loss, tuple(0.1 * torch.randn(shape, device=device) for shape in shapes)


def pendulum(device, steps=30):
    def swing(angle, speed):
        for _ in range(steps):
            angle, speed = angle + 0.05 * speed, speed - 0.05 * angle.sin()
        return angle

    return swing, (torch.rand(16, device=device), torch.rand(16, device=device))


def attention(device):
    def function(x):
        return ((x @ x.transpose(1, 2) / 8).softmax(-1) @ x).square().mean()

    return function, (torch.randn(4, 128, 64, device=device),)


def convnet(device, batch=32):
    network = nn.Sequential(nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 1))
    return network.to(device), (torch.rand(batch, 1, 16, 16, device=device),)
