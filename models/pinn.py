"""A physics-informed network for Poisson's equation, whose loss holds its own Laplacian."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ._parts import Problem, linear_layers, perceptron

WORKLOAD = {
    "suite": "modern",
    "position": 16,
    "domain": "science",
    "version": 1,
    "seconds": {"small": 0.03, "classic": 1},
    "tasks": "vjp jvp",
    "sizes": {
        "tiny": {"points": 4, "width": 8, "depth": 2},
        "small": {"points": 256},
        "classic": {"points": 10_000},
    },
}


def pinn(
    device: torch.device, points: int = 10_000, dimensions: int = 3, width: int = 64, depth: int = 4
) -> Problem:
    """Build a PINN's residual inside the unit cube; a boundary term would be a plain regression."""
    inside = torch.rand(points, dimensions).to(device)
    source = (math.pi * inside).sin().prod(1)

    def loss(*layers: Tensor) -> Tensor:
        def solution(point: Tensor) -> Tensor:
            return perceptron(layers, point)[0]

        hessians: Tensor = torch.func.vmap(torch.func.jacrev(torch.func.grad(solution)))(inside)
        return (hessians.diagonal(dim1=1, dim2=2).sum(1) + source).square().mean()

    return loss, linear_layers([dimensions, *[width] * depth, 1], device)
