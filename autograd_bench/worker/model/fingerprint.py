"""A few numbers that stand for a result, so that results can be compared across processes."""

from __future__ import annotations

import math
import random
import zlib
from functools import lru_cache
from typing import Iterator, Sequence

import torch
from torch import Tensor

from autograd_bench.results.records import TensorSketch
from autograd_bench.worker.model import values
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.replay import generator_samples

_PROJECTIONS = 8
# A tensor is read in blocks of this shape, so that its float64 copy stays small.
_ROWS, _COLUMNS = 509, 1021
# A nudge has to move a result by clearly more than its rounding does.
_NUDGE_IN_EPSILONS = 32
_LARGEST_NUDGE = 0.004  # in half precision, that many would make it another input
# Sums of finite values can overflow, and JSON has no infinity.
_LARGEST = 1e300


def as_real(tensor: Tensor) -> Tensor:
    """Return the dense floating-point tensor that stands for any tensor."""
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = torch.cat([part.reshape(-1) for part in tensor.unbind()])
    tensor = values.dense(tensor.dequantize() if tensor.is_quantized else tensor)
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.is_floating_point() and tensor.element_size() > 1 else tensor.double()


def tensors_in(result: object) -> Iterator[Tensor]:
    return map(values.dense, values.tensors(result))


@lru_cache(maxsize=None)
def _weights(count: int) -> Tensor:
    """Draw weights of variance 1, so that projections differ by about the tensors' distance."""
    generator = random.Random(count)
    draws = [(generator.random() - 0.5) * math.sqrt(12) for _ in range(count * _PROJECTIONS)]
    return torch.tensor(draws, dtype=torch.float64).view(count, _PROJECTIONS)


def sketch_of(tensor: Tensor) -> TensorSketch:
    """Reduce a tensor to its norm, eight random projections, and the places of NaN and infinity."""
    norm, projections, non_finite = 0.0, torch.zeros(_PROJECTIONS, dtype=torch.float64), 0
    signs = random.Random(0)
    for part in tensor.detach().reshape(-1).split(_ROWS * _COLUMNS):
        fine = part.cpu().double()
        if not fine.isfinite().all():
            kinds = fine.isnan() + 2 * fine.isposinf() + 3 * fine.isneginf()
            non_finite = zlib.crc32(bytes(kinds.tolist()), non_finite) or 1
            fine = fine.nan_to_num(0, 0, 0)
        block = torch.cat([fine, fine.new_zeros(-len(fine) % _COLUMNS)]).view(-1, _COLUMNS)
        projected = (block @ _weights(_COLUMNS) * _weights(_ROWS)[: len(block)]).sum(0)
        flips = [1 if signs.random() < 0.5 else -1 for _ in range(_PROJECTIONS)]
        projections += projected * torch.tensor(flips)
        norm = math.hypot(norm, float(fine.norm()))
    finite = projections.nan_to_num().clamp(-_LARGEST, _LARGEST).tolist()
    epsilon = torch.finfo(tensor.dtype).eps
    return TensorSketch(tensor.numel(), epsilon, min(norm, _LARGEST), finite, non_finite=non_finite)


def output_summary(outputs: Sequence[Tensor]) -> list[float]:
    """Return the norm and the projections of the plain function's value."""
    flat = [tensor.reshape(-1).cpu() for tensor in outputs] or [torch.zeros(1)]
    summary = sketch_of(torch.cat(flat))
    return [summary.norm, *summary.projections]


def data_summary(inputs: Sequence[Tensor], with_generator: bool) -> float:
    """Sum up the data in one number, from a sample of each tensor.

    Unlike a checksum, it shrugs off rounding.
    """
    hidden = generator_samples() if with_generator else []
    total = 0.0
    for index, tensor in enumerate([*inputs, *hidden]):
        flat = tensor.reshape(-1)
        sample = flat[:: len(flat) // _COLUMNS + 1].cpu().double().nan_to_num(0, 0, 0)
        if norm := float(sample.norm()):
            weights = _weights(_COLUMNS)[:, 0].roll(index)[: len(sample)]
            total += float((sample / norm) @ weights)
    return total


def nudged(inputs: Sequence[Tensor], precision: Precision, sign: int) -> tuple[Tensor, ...]:
    """Return the inputs with each value moved by a few units of rounding.

    A result that moves as far under this as two results lie apart cannot tell them apart. Opposite
    signs step over a nearby kink, such as a ReLU's, from whichever side it lies on.
    """

    def step(tensor: Tensor) -> float:
        epsilon = precision.epsilon(tensor.dtype)
        return min(_NUDGE_IN_EPSILONS * epsilon, max(_LARGEST_NUDGE, 2 * epsilon))

    return tuple(
        tensor * (1 + sign * step(tensor) * (draw - 0.5).sign())
        for tensor, draw in zip(inputs, uniform_like(inputs, seed=0))
    )
