"""A few numbers that stand for a result, so that results can be compared across processes."""

from __future__ import annotations

import math
import random
from dataclasses import replace
from functools import lru_cache
from typing import Any, Callable, Iterator

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.results.records import TensorPrint
from autograd_bench.worker.model import values
from autograd_bench.worker.model.loading import Loaded
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.tape import generator_samples

_PROJECTIONS = 8
# A tensor is read in blocks of this shape, so that its float64 copy stays small.
_ROWS, _COLUMNS = 509, 1021
# A nudge has to move a result by clearly more than its rounding does.
_NUDGE_IN_EPSILONS = 32
_LARGEST_NUDGE = 0.004  # in half precision, that many would make it another input
# Sums of finite values can overflow, and JSON has no infinity.
_LARGEST = 1e300


def fingerprint_of_call(
    problem: Loaded, call: Callable[..., Any], nudge: int = 0
) -> list[TensorPrint]:
    """Make a call from the seeded state, and reduce each tensor of its result."""
    problem.reseed()  # so that dropout drops the same values each time
    result = call(nudged(problem, nudge) if nudge else problem.inputs)
    tensors = list(tensors_in(result))
    if problem.may_give_nan:
        tensors = [tensor.nan_to_num(1, 2, -2) for tensor in tensors]
    names = getattr(call, "names", None) or [None] * len(tensors)
    return [
        replace(
            tensor_print(tensor, index), epsilon=problem.precision.epsilon(tensor.dtype), name=name
        )
        for index, (tensor, name) in enumerate(zip(tensors, names))
    ]


def tensors_in(result: Any) -> Iterator[Tensor]:
    return map(values.dense, values.tensors(result))


@lru_cache(maxsize=None)
def _weights(count: int) -> Tensor:
    """Draw weights of variance 1, so that projections differ by about the tensors' distance."""
    generator = random.Random(count)
    draws = [(generator.random() - 0.5) * math.sqrt(12) for _ in range(count * _PROJECTIONS)]
    return torch.tensor(draws, dtype=torch.float64).view(count, _PROJECTIONS)


def tensor_print(tensor: Tensor, index: int = 0) -> TensorPrint:
    """Reduce a tensor to its norm and eight random projections, or fail if it is not finite."""
    norm, projections = 0.0, torch.zeros(_PROJECTIONS, dtype=torch.float64)
    signs = random.Random(0)
    for part in tensor.detach().reshape(-1).split(_ROWS * _COLUMNS):
        fine = part.cpu().double()
        if not fine.isfinite().all():
            raise CaseFailure(
                "wrong", f"tensor {index + 1} of the result has NaN or infinite values"
            )
        block = torch.cat([fine, fine.new_zeros(-len(fine) % _COLUMNS)]).view(-1, _COLUMNS)
        projected = (block @ _weights(_COLUMNS) * _weights(_ROWS)[: len(block)]).sum(0)
        flips = [1 if signs.random() < 0.5 else -1 for _ in range(_PROJECTIONS)]
        projections += projected * torch.tensor(flips)
        norm = math.hypot(norm, float(fine.norm()))
    finite = projections.nan_to_num().clamp(-_LARGEST, _LARGEST).tolist()
    return TensorPrint(tensor.numel(), torch.finfo(tensor.dtype).eps, min(norm, _LARGEST), finite)


def output_summary(problem: Loaded) -> list[float]:
    """Return the norm and the projections of the plain function's value."""
    flat = [tensor.reshape(-1).cpu() for tensor in problem.outputs] or [torch.zeros(1)]
    summary = tensor_print(torch.cat(flat).nan_to_num(0, 0, 0))
    return [summary.norm, *summary.projections]


def data_summary(problem: Loaded, is_taped: bool) -> float:
    """Sum up the data in one number, from a sample of each tensor.

    Unlike a checksum, it shrugs off rounding.
    """
    # A tape makes the generator irrelevant, unless the function itself draws from it.
    hidden = [] if is_taped and not problem.side_effects.is_random else generator_samples()
    total = 0.0
    for index, tensor in enumerate([*problem.inputs, *hidden]):
        flat = tensor.reshape(-1)
        sample = flat[:: len(flat) // _COLUMNS + 1].cpu().double().nan_to_num(0, 0, 0)
        if norm := float(sample.norm()):
            weights = _weights(_COLUMNS)[:, 0].roll(index)[: len(sample)]
            total += float((sample / norm) @ weights)
    return total


def nudged(problem: Loaded, sign: int) -> tuple[Tensor, ...]:
    """Return the inputs with each value moved by a few units of rounding.

    A result that moves as far under this as two results lie apart cannot tell them apart. Opposite
    signs step over a nearby kink, such as a ReLU's, from whichever side it lies on.
    """

    def step(tensor: Tensor) -> float:
        epsilon = problem.precision.epsilon(tensor.dtype)
        own = min(_NUDGE_IN_EPSILONS * epsilon, max(_LARGEST_NUDGE, 2 * epsilon))
        return max(own, problem.device.float32_epsilon()) if tensor.dtype == torch.float32 else own

    return tuple(
        tensor * (1 + sign * step(tensor) * (draw - 0.5).sign())
        for tensor, draw in zip(problem.inputs, uniform_like(problem.inputs, seed=0))
    )
