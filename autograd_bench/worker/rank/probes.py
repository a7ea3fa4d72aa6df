"""Reduces an answer to a few numbers, and says which finite differences should give the same."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.wants import Want
from autograd_bench.worker.model.fingerprint import tensors_in
from autograd_bench.worker.model.function import Function
from autograd_bench.worker.model.noise import uniform_like

PROBES = 4
_SAMPLES_A_PROBE = _COORDINATES_A_PROBE = 8
_MOST_COORDINATES_FOR_SEVERAL_PROBES = 32
# More would count against a strategy's memory.
_MOST_ELEMENTS_TO_KEEP = 10**6

Tensors = Sequence[Tensor]
Terms = Callable[[Tensors], Tensor]


class Part(NamedTuple):
    """A probe's value is the sum, over its parts, of the terms' derivative along the directions."""

    terms: Terms
    first: Tensors
    last: Tensors


def directions_for(tensors: Tensors, seed: int) -> tuple[Tensor, ...]:
    """Draw directions at the tensors' own scale, so that one step suits them all."""
    sizes = (tensor.detach().abs() for tensor in tensors)
    return tuple(
        draw.mul_(2).sub_(1).mul_(size.add_(float(size.mean().nan_to_num()) or 1.0))
        for size, draw in zip(sizes, uniform_like(tensors, seed))
    )


@dataclass
class Probes:
    """Random probes, which weigh the outputs and move the inputs along random directions."""

    problem: Function
    want: Want
    outputs: Tensors
    scope: dict[str, Any]
    samples: int
    batch: int
    _drawn: dict[int, Tensors] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return PROBES

    @cached_property
    def vector(self) -> Tensors:
        return self.direction(-1) if self.want.has_vector else ()

    def direction(self, number: int) -> Tensors:
        """Return the seeded random direction of this number, one tensor for each input."""
        drawn = self._drawn.get(number)
        drawn = drawn or directions_for(self.problem.inputs, self.problem.seed + number)
        if self.problem.input_elements <= _MOST_ELEMENTS_TO_KEEP:
            self._drawn[number] = drawn
        return drawn

    def _directions(self, probe: int) -> list[Tensors]:
        """Return the directions that the answer is contracted with."""
        drawn = self.want.order - self.want.has_vector
        return [self.direction(2 * probe + order) for order in range(drawn)]

    def weights(self, probe: int) -> Tensors:
        """Return a probe's seeded random weights for the outputs."""
        if self.want.needs_scalar:
            return [torch.ones_like(self.outputs[0])]
        seed = self.problem.seed - 2 - probe
        if not self._goes_sample_by_sample:
            return [2 * draw - 1 for draw in uniform_like(self.outputs, seed)]
        (draw,) = uniform_like([self.outputs[0].new_empty(self.samples)], seed)
        stride = math.ceil(self.samples / _SAMPLES_A_PROBE)
        is_probed = (self.samples - 1 - torch.arange(self.samples)) % stride == probe % stride
        return [(2 * draw - 1) * is_probed.to(draw.device)]

    @property
    def _goes_sample_by_sample(self) -> bool:
        """Whether each sample costs a call, in which case a probe weighs only some samples."""
        return self.want.by_sample and bool(self.samples) and self.problem.output_elements == 1

    def terms(self, weights: Tensors) -> Terms:
        """Return a function that maps inputs to the model's weighted outputs, as one vector."""
        scope = self.scope
        probed = weights[0].nonzero().flatten().tolist() if self._goes_sample_by_sample else []

        def terms(inputs: Tensors) -> Tensor:
            if self._goes_sample_by_sample:
                rows = ([tensor[index] for tensor in scope["samples"]] for index in probed)
                losses = torch.stack([scope["loss_of"](row)(*inputs) for row in rows])
                return losses * weights[0][probed]
            outputs = tensors_in(scope["f"](*inputs))
            return torch.cat([(output * w).flatten() for output, w in zip(outputs, weights)])

        return terms

    def parts(self, probe: int) -> Iterable[Part]:
        """Return the parts of a result, in a form that can be iterated more than once."""
        directions = [*self._directions(probe), *filter(None, [self.vector])]
        return [Part(self.terms(self.weights(probe)), directions[0], directions[-1])]

    def projections(self, answer: Any) -> list[float]:
        blocks = list(tensors_in(answer))
        return finite([self._projection(blocks, probe) for probe in range(self.count)])

    def _axes(self, probe: int) -> list[Tensors]:
        weights = [] if self.want.needs_scalar else [self.weights(probe)]
        return [*weights, *self._directions(probe)]

    def _projection(self, blocks: Tensors, probe: int) -> float:
        """Contract an answer with one probe's weights and directions."""
        factors = list(product(*self._axes(probe)))
        _require_shapes(
            blocks, ([n for t in block_factors for n in t.shape] for block_factors in factors)
        )
        return sum(map(contracted, blocks, factors))


class _GramProbes(Probes):
    """Probes of a Gram matrix, half of which is a Jacobian product from finite differences."""

    def _axes(self, probe: int) -> list[Tensors]:
        if self.want.has_vector:
            return [self.direction(probe)]
        return [self.weights(probe), self.weights(PROBES + probe)]


class _BatchedJacobianProbes(Probes):
    """The differences are those of the whole Jacobian, so they test the blocks left out too."""

    def _projection(self, blocks: Tensors, probe: int) -> float:
        (weights,), (direction,) = self.weights(probe), self._directions(probe)
        _require_shapes(blocks, (weights.shape + u.shape[1:] for u in direction))
        rows, total = _in_at_least_float32(weights).reshape(self.batch, 1, -1), 0.0
        for block, u in zip(map(_in_at_least_float32, blocks), direction):
            pulled = rows.to(block) @ block.reshape(self.batch, rows.shape[-1], -1)
            total += contracted(pulled, [u])
        return total


class _CurvatureProbes(Probes):
    """A part is the second derivative along one coordinate, of all a batch's points at once."""

    @cached_property
    def _columns(self) -> Tensors:
        return [x.reshape(max(1, self.batch), -1) for x in self.problem.inputs]

    @property
    def _is_summed(self) -> bool:
        return self.want.name == "laplacian"

    @property
    def count(self) -> int:
        is_long = sum(x.shape[1] for x in self._columns) > _MOST_COORDINATES_FOR_SEVERAL_PROBES
        return 1 if self._is_summed and (is_long or self.problem.output_elements == 1) else PROBES

    def _coordinates(self, probe: int) -> Iterator[tuple[int, int, float]]:
        """List the coordinates to probe, each as a tensor, a column and a factor.

        Of a diagonal, a few of every tensor.
        """
        generator = random.Random(probe)
        for index, x in enumerate(self._columns):
            columns: Sequence[int] = range(x.shape[1])
            if not self._is_summed:
                few = max(1, _COORDINATES_A_PROBE // len(self._columns))
                columns = generator.sample(columns, min(few, len(columns)))
            for column in columns:
                yield index, column, 1.0 if self._is_summed else generator.uniform(0.5, 1.5)

    def parts(self, probe: int) -> Iterable[Part]:
        return _Afresh(lambda: self._parts(probe))

    def _parts(self, probe: int) -> Iterator[Part]:
        (weights,) = self.weights(probe)
        means = [float(x.abs().mean()) or 1.0 for x in self._columns]
        for index, column, factor in self._coordinates(probe):
            scale = float(self._columns[index][:, column].abs().mean()) + means[index]
            axis = [x.new_zeros(x.shape, dtype=torch.float64) for x in self.problem.inputs]
            axis[index].view(self._columns[index].shape)[:, column] = scale
            yield Part(self.terms([weights.double() * factor / scale**2]), axis, axis)

    def _projection(self, blocks: Tensors, probe: int) -> float:
        (weights,) = self.weights(probe)
        if self._is_summed:
            _require_shapes(blocks, [weights.shape])
            return contracted(blocks[0], [weights])
        first = int(bool(self.batch))
        _require_shapes(blocks, (weights.shape + x.shape[first:] for x in self.problem.inputs))
        finite([float(block.detach().sum()) for block in blocks])
        return sum(
            factor * contracted(blocks[index].reshape(weights.numel(), -1)[:, column], [weights])
            for index, column, factor in self._coordinates(probe)
        )


@dataclass
class _Afresh:
    """Parts that are made again for each iteration, as n axes would take n * n numbers."""

    make: Callable[[], Iterator[Part]]

    def __iter__(self) -> Iterator[Part]:
        return self.make()


def probes_class_for(want: Want) -> type[Probes]:
    if want.uses_batch:
        return _CurvatureProbes if want.order == 2 else _BatchedJacobianProbes
    return _GramProbes if want.is_gram else Probes


def _require_shapes(blocks: Tensors, shapes: Iterable[Sequence[int]]) -> None:
    if [tuple(block.shape) for block in blocks] != [tuple(shape) for shape in shapes]:
        raise CaseFailure("wrong", "the result has the wrong shape")


def finite(numbers: list[float], subject: str = "the result has") -> list[float]:
    """Tell whether tensors are finite by their sums, which takes no further memory."""
    if not all(map(math.isfinite, numbers)):
        raise CaseFailure("wrong", f"{subject} NaN or infinite values")
    return numbers


def _in_at_least_float32(block: Tensor) -> Tensor:
    # Not to float64: a copy of the block would count against the strategy's memory.
    return block.detach().to(torch.promote_types(block.dtype, torch.float32))


def contracted(block: Tensor, factors: Tensors) -> float:
    """Contract each of a block's last axes with one of the factors, down to a number."""
    block = _in_at_least_float32(block)
    if not block.numel():
        return 0.0
    for factor in reversed(factors):
        block = (block.reshape(-1, factor.numel()) @ factor.flatten().to(block)).cpu().double()
    return float(block)
