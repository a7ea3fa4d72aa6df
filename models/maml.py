"""A MAML step: the loss after an inner loop of gradient steps, over many regression tasks."""

from __future__ import annotations

import math
from typing import Sequence

import torch
from torch import Tensor

from ._parts import Problem, linear_layers, perceptron

WORKLOAD = {
    "suite": "modern",
    "position": 15,
    "domain": "meta-learning",
    "version": 1,
    "seconds": {"small": 0.04, "classic": 0.5},
    "tasks": "vjp jvp",
    "sizes": {
        "tiny": {"tasks": 2, "steps": 2, "width": 8},
        "small": {"tasks": 8},
        "classic": {"tasks": 256},
    },
}

SHOTS = 10
INNER_RATE = 0.01


def maml(device: torch.device, tasks: int = 256, steps: int = 5, width: int = 40) -> Problem:
    """Build MAML's loss on regression tasks.

    Each task is a sine of its own amplitude and phase, with points to adapt and to test on.
    """
    points = 10 * torch.rand(tasks, 2, SHOTS, 1) - 5
    amplitudes, phases = (scale * torch.rand(tasks, 1, 1, 1) for scale in (5, math.pi))
    data = points.to(device), (amplitudes * (points + phases).sin()).to(device)

    def error(layers: Sequence[Tensor], points: Tensor, targets: Tensor) -> Tensor:
        return (perceptron(layers, points) - targets).square().mean()

    def after_adapting(layers: Sequence[Tensor], points: Tensor, targets: Tensor) -> Tensor:
        for _ in range(steps):
            gradients = torch.func.grad(error)(layers, points[0], targets[0])
            layers = [layer - INNER_RATE * gradient for layer, gradient in zip(layers, gradients)]
        return error(layers, points[1], targets[1])

    def loss(*layers: Tensor) -> Tensor:
        errors: Tensor = torch.func.vmap(after_adapting, in_dims=(None, 0, 0))(layers, *data)
        return errors.mean()

    return loss, linear_layers([1, width, width, 1], device)
