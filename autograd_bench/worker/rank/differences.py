"""The derivative by finite differences in float64, with a bound on how far off that can be.

Over a step and over three, a smooth function has the same slope and the same curvature. A kink
within the step, or rounding, sets them apart.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import chain, islice
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.protocol import Reference
from autograd_bench.worker.model.values import dense, is_plain, requiring_grad
from autograd_bench.worker.rank import kinks
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.float64 import Float64
from autograd_bench.worker.rank.probes import PROBES, Part, Tensors
from autograd_bench.worker.rank.question import Question

# As shares of the inputs' size, the likeliest first. Short steps cross few kinks.
_STEPS_OF_VALUES = (1e-7, 1e-5, 1e-9, 1e-3)
_STEPS_OF_SLOPES = (1e-5, 1e-4, 1e-3)
_STEPS_OF_GRADIENTS = (1e-7, 1e-9, 1e-11)
# Doubt as a share of the derivative: so little ends the search, and more is of no use.
_SHARP, _USABLE = 3e-5, 1e-3
_ROUGH, _MARGIN = 0.1, 10
_FEW_ROUNDINGS = 100
_EPSILON = torch.finfo(torch.float64).eps

Line = Callable[[float, float], float]
"""A function from a distance along the probe's last direction, and the step, to a value."""


class Estimate(NamedTuple):
    values: list[float]
    spread: float
    rounding: float

    @property
    def doubt(self) -> float:
        """A bound on the error, from the steps' disagreement and from rounding."""
        return self.spread + self.rounding

    @property
    def share_in_doubt(self) -> float:
        norm = math.hypot(*self.values)
        return self.doubt / norm if 0 < norm < math.inf and self.doubt < math.inf else math.inf

    @property
    def is_zero(self) -> bool:
        return math.hypot(*self.values) + self.spread < _FEW_ROUNDINGS * self.rounding

    def contradicts(self, other: Estimate) -> bool:
        """Tell whether this one is roughly sure, and far beyond both doubts from the other."""
        distance = math.dist(self.values, other.values)
        return self.share_in_doubt < _ROUGH and distance > _MARGIN * (self.doubt + other.doubt)


class _Point:
    """The point to differentiate at, with the inputs in float64.

    Moving them in place spares a large model most of its time here.
    """

    def __init__(self, inputs: Tensors) -> None:
        self.mode, self.inputs = Float64(), [tensor.double() for tensor in inputs]
        self._moved = [torch.empty_like(tensor) for tensor in self.inputs]
        self._spare = self.inputs[0].new_empty(max(map(torch.numel, self.inputs)))

    def moved(self, part: Part, along_first: float, along_last: float) -> Tensors:
        """Return the inputs moved along a direction, in buffers that the next call reuses.

        A sum of two dtypes would allocate, and `copy_` does not.
        """
        for index, (moved, x) in enumerate(zip(self._moved, self.inputs)):
            torch.add(x, moved.copy_(part.first[index]), alpha=along_first, out=moved)
            if along_last:
                last = self._spare[: x.numel()].view(x.shape).copy_(part.last[index])
                moved.add_(last, alpha=along_last)
        return self._moved


class _Probe:
    """One weighted sum of the function's outputs, as a function of a distance from the point."""

    def __init__(self, parts: Iterable[Part], point: _Point) -> None:
        self._parts, self._point, inputs = parts, point, point.inputs
        self._held: list[Tensor] = []
        self._first_part = next(iter(parts))
        self._at_rest = self._terms_at(self._first_part, inputs).detach()
        rest = (self._terms_at(part, inputs).detach() for part in islice(parts, 1, None))
        self.size = math.hypot(
            *(float(terms.abs().sum()) for terms in chain([self._at_rest], rest))
        )

    def repeats(self, holds: bool) -> bool:
        """Tell whether another call gives the first one's value, with or without the stops held."""
        again = self._terms_at(self._first_part, self._point.inputs, holds).detach()
        return float((self._at_rest - again).abs().sum()) <= _FEW_ROUNDINGS * _EPSILON * self.size

    def _terms_at(self, part: Part, inputs: Tensors, holds: bool = True) -> Tensor:
        # Or a function that differentiates inside would detach them, and they would be held.
        inputs = [x if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        held = self._held if holds else None
        terms: Tensor = self._point.mode.call(lambda: part.terms(inputs), held)
        return terms

    def terms(self, along_first: float, along_last: float = 0.0) -> Iterator[Tensor]:
        """Yield each part's weighted outputs, with the inputs moved by these distances."""
        for part in self._parts:
            yield self._terms_at(part, self._point.moved(part, along_first, along_last)).detach()

    def value(self, along_first: float, along_last: float) -> float:
        """Return the sum of the weighted outputs, with the inputs moved by these distances."""
        return math.fsum(float(terms.sum()) for terms in self.terms(along_first, along_last))

    def value_along_first(self, distance: float, _step: float) -> float:
        return self.value(distance, 0)

    def slope_by_values(self, distance: float, step: float) -> float:
        return (self.value(step, distance) - self.value(-step, distance)) / (2 * step)

    def gradient(self, part: Part, distance: float = 0.0) -> Tensors:
        inputs = requiring_grad(self._point.moved(part, 0, distance))
        gradients = torch.autograd.grad(
            self._terms_at(part, inputs).sum(), inputs, allow_unused=True
        )
        return [torch.zeros_like(x) if g is None else dense(g) for g, x in zip(gradients, inputs)]

    def slope_by_backward(self, distance: float, _step: float) -> float:
        return math.fsum(
            float((g * u).sum())
            for part in self._parts
            for g, u in zip(self.gradient(part, distance), part.first)
        )


def _kernel_parts(question: Question, point: _Point) -> Iterator[Iterable[Part]]:
    """Yield each probe's parts for the kernel JJ'.

    a'JJ'b is the slope of a'f along J'b, for which backpropagation is trusted.
    """
    probes, usual = question.probes, question.probes.direction(0)
    for index in range(probes.count):
        back = Part(probes.terms(probes.weights(PROBES + index)), usual, usual)
        gradient = _Probe([back], point).gradient(back)
        scale = _norm(gradient) / _norm(usual) or 1.0
        direction = [g / scale for g in gradient]
        weights = [scale * w.double() for w in probes.weights(index)]
        yield [Part(probes.terms(weights), direction, direction)]


def _gauss_newton_parts(question: Question, point: _Point) -> Iterator[Iterable[Part]]:
    """Yield each probe's parts for the Gauss-Newton product.

    u'J'Jv is the slope of (Jv)'f along u, and Jv is a finite difference too.
    """
    probes, outputs = question.probes, question.probes.outputs
    ones = [torch.ones_like(y) for y in outputs]
    along_v = _Probe([Part(probes.terms(ones), probes.vector, ())], point)

    def slopes(step: float) -> Tensor:
        return (next(along_v.terms(step)) - next(along_v.terms(-step))) / (2 * step)

    for step in _STEPS_OF_VALUES:
        if _norm([(pushed := slopes(step)) - slopes(3 * step)]) <= _SHARP * _norm([pushed]):
            break
    else:
        raise _failure_to_settle(question)
    weights = [w.view(y.shape) for w, y in zip(pushed.split([y.numel() for y in outputs]), outputs)]
    for direction in map(probes.direction, range(probes.count)):
        yield [Part(probes.terms(weights), direction, direction)]


def _norm(tensors: Tensors) -> float:
    return math.hypot(*(float(tensor.norm()) for tensor in tensors))


def _differences_at_step(lines: Sequence[Line], step: float, noise: float) -> Estimate:
    """Take finite differences at one step, where `noise` is what rounding does to a value."""
    values, spreads = [], []
    for line in lines:
        behind, here, ahead = (line(distance, step) for distance in (-step, 0, step))
        far_behind, far_ahead = (line(distance, 3 * step) for distance in (-3 * step, 3 * step))
        values.append((ahead - behind) / (2 * step))
        bend, wide_bend = ahead - 2 * here + behind, far_ahead - 2 * here + far_behind
        # At a kink, the first is half of the jump in the slope.
        spreads.append(0.75 * (bend - wide_bend / 9) / step)
        spreads.append((far_ahead - far_behind) / (6 * step) - values[-1])
    # Adding a step to an input rounds it, alike on both sides.
    rounding = (noise + _EPSILON * math.hypot(*values)) / step
    return Estimate(values, math.hypot(*spreads), rounding)


def _try_steps(
    lines: Sequence[Line], steps: Sequence[float], size: float, order: int = 1
) -> list[Estimate]:
    """Take finite differences at each step in turn, until one is certain enough."""
    tried = []
    for step in steps:
        tried.append(_differences_at_step(lines, step, _EPSILON * size / step ** (order - 1)))
        if tried[-1].share_in_doubt <= _SHARP:
            break
    return tried


def _most_certain(tried: Sequence[Estimate]) -> Estimate | None:
    """Return the estimate with the least doubt, or None if none is usable."""
    best = min(tried, key=lambda estimate: estimate.share_in_doubt)
    if best.share_in_doubt <= _USABLE:
        return best
    # At every step, since a short one can vanish in a rounding inside the function.
    if all(estimate.is_zero for estimate in tried):
        return min(tried, key=lambda estimate: estimate.doubt)
    return None


def _first_order(probes: Sequence[_Probe], size: float) -> Estimate | None:
    """Estimate the first derivative along each probe, or return None if it does not settle."""
    tried = _try_steps([probe.value_along_first for probe in probes], _STEPS_OF_VALUES, size)
    best = _most_certain(tried)
    # To a short step, a part that stays in float32 is constant. A longer one sees it, if roughly.
    return None if best and any(other.contradicts(best) for other in tried) else best


def _checked_slopes(probes: Sequence[_Probe], size: float) -> list[float] | None:
    """Return the slopes from backpropagation, if finite differences bear them out."""
    first = _first_order(probes, size)
    try:
        slopes = [probe.slope_by_backward(0, 0) for probe in probes]
    except RuntimeError:
        return None
    is_near = first and math.dist(slopes, first.values) <= _USABLE * math.hypot(*first.values)
    return slopes if is_near else None


def _through_the_gradient(probes: Sequence[_Probe], size: float) -> Estimate | None:
    """Take differences of the gradient, for ReLU networks where second differences cross kinks."""
    if not (slopes := _checked_slopes(probes, size)):
        return None
    lines = [probe.slope_by_backward for probe in probes]
    return _most_certain(_try_steps(lines, _STEPS_OF_GRADIENTS, math.hypot(*slopes)))


def _second_order(probes: Sequence[_Probe], size: float) -> Estimate | None:
    """Estimate the second derivative from the function's values, or return None."""
    lines = [probe.slope_by_values for probe in probes]
    return _most_certain(_try_steps(lines, _STEPS_OF_SLOPES, size, order=2))


def _obstacle(question: Question, probes: Sequence[_Probe], size: float) -> str | None:
    """Say why differences would be of another function than autograd sees, or return None."""
    if not probes[0].repeats(holds=False):
        written = question.first_break("writes")
        cause = question.problem.side_effects.change_of_state() or (
            written and f"{written} changes a tensor that outlives the call; clone that first"
        )
        if not cause and (stop := question.first_break("stops")) and probes[0].repeats(holds=True):
            return f"the function writes to a tensor through {stop}, which autograd does not see"
        return "the function gives another value each time" + (f": {cause}" if cause else "")
    if (altered := question.first_break("alters")) and not _checked_slopes(probes, size):
        return f"{altered} changes the gradient on purpose, which finite differences cannot follow"
    return None


def reference(question: Question) -> Reference:
    """Compute by finite differences what `Probes.projections` has to give.

    A failure says why that cannot be known.
    """
    if question.problem.side_effects.is_random:
        raise CaseFailure("failed", "the function is random", tried=False)
    question.problem.reseed()
    point = _Point(question.problem.inputs)
    parts: Iterable[Iterable[Part]] = map(question.probes.parts, range(question.probes.count))
    if question.want.is_gram:
        parts_of = _gauss_newton_parts if question.want.has_vector else _kernel_parts
        parts = parts_of(question, point)
    probes = [_Probe(probe_parts, point) for probe_parts in parts]
    size, uses_gradient = math.hypot(*(probe.size for probe in probes)), False
    if obstacle := _obstacle(question, probes, size):
        raise CaseFailure("failed", obstacle, tried=False)
    if question.want.order == 1:
        estimate = _first_order(probes, size)
    elif not (estimate := _second_order(probes, size)):
        estimate, uses_gradient = _through_the_gradient(probes, size), True
    if not estimate:
        raise _failure_to_settle(question)
    is_zero = estimate.share_in_doubt > _USABLE
    return Reference(estimate.values, estimate.doubt, size, is_zero, uses_gradient)


def _failure_to_settle(question: Question) -> CaseFailure:
    cause = "finite differences do not settle at these inputs, as at a kink"
    kink = kinks.describe_first_kink(question)
    return CaseFailure("failed", f"{cause}: {kink}" if kink else cause, tried=False)


def gradient_reference(attempt: Attempt) -> Reference:
    """Compute what `Attempt.gradient_projections` has to give, from a right strategy."""
    question = attempt.question
    if cut := question.first_break("stops") or question.first_break("alters"):
        raise CaseFailure("failed", f"finite differences cannot follow {cut}", tried=False)
    mode, inputs = attempt.in_float64()
    parameters = [tensor for tensor in question.parameters if is_plain(tensor)]

    def loss(direction: Tensors, distance: float, _step: float) -> float:
        start = parameters if question.parameters else inputs
        moved = [x.detach().double().add(u, alpha=distance) for x, u in zip(start, direction)]
        for parameter, copy in zip(parameters, moved):
            mode.substitute(parameter, copy.requires_grad_())
        question.problem.reseed()
        return attempt.loss_at(mode, inputs if question.parameters else moved)

    lines = [partial(loss, attempt.trained_direction(probe)) for probe in range(PROBES)]
    size = abs(lines[0](0, 0)) or 1.0
    if not (best := _most_certain(_try_steps(lines, _STEPS_OF_VALUES, size))):
        raise _failure_to_settle(question)
    return Reference(best.values, best.doubt, size, best.share_in_doubt > _USABLE, False)
