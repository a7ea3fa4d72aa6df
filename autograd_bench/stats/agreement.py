"""Whether two results are the same but for rounding, judged from their fingerprints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from autograd_bench.results.records import TensorSketch

Sketches = Sequence[TensorSketch]

# The noise is measured under a nudge well above rounding, but from two draws. A lone value can
# stay put under both by chance, which many values cannot.
_NOISE_MARGIN, _MARGIN_FOR_ONE_VALUE = 4, 32
# A tensor that moves by this share of itself is nothing but rounding.
_SHARE_OF_PURE_ROUNDING = 0.1
_FEW_ROUNDINGS = 100
# Low enough that an error of 1% is found even when the projections underrate it.
COARSEST_USEFUL_TOLERANCE = 0.003
_FEWEST_VALUES_FOR_A_DIRECTION, _SHARE_OF_A_STRETCH = 16, 0.2
FLOAT32_EPSILON = 2.0**-23
_WHEN = "", " in the third call"


def _distance(first: TensorSketch, second: TensorSketch) -> float:
    """Estimate the Euclidean distance of two tensors, never below what their norms prove."""
    projected = math.dist(first.projections, second.projections) / math.sqrt(len(first.projections))
    return max(projected, abs(first.norm - second.norm))


def _sideways_distance(first: TensorSketch, second: TensorSketch) -> float:
    """Return the distance that is left once the second tensor is scaled to the first."""
    factor = first.norm / second.norm if second.norm else 0.0
    scaled = ([sign * factor * x for x in second.projections] for sign in (1, -1))
    distance = min(
        _distance(first, replace(first, projections=projections)) for projections in scaled
    )
    return min(distance, first.norm) if factor else 0.0


def with_noise(result: Sketches, nudged: Sequence[Sketches]) -> list[TensorSketch]:
    """Return the fingerprint with how far each tensor moved when the inputs were nudged."""
    return [
        replace(
            tensor,
            noise=max(tensor.noise, *(_distance(tensor, other) for other in others)),
            sideways_noise=max(_sideways_distance(tensor, other) for other in others),
        )
        for tensor, *others in zip(result, *nudged, strict=True)
    ]


def with_noise_of(result: Sketches, measured: Sketches) -> list[TensorSketch]:
    """Return a fingerprint with the rounding noise that was measured for another."""
    return [
        replace(tensor, noise=other.noise, sideways_noise=other.sideways_noise)
        for tensor, other in zip(result, measured, strict=True)
    ]


def _tolerance(tensor: TensorSketch, least_epsilon: float = 0.0) -> float:
    """Return the allowed distance: half of the dtype's digits, plus the measured rounding."""
    margin = _NOISE_MARGIN + (_MARGIN_FOR_ONE_VALUE - _NOISE_MARGIN) / max(1, tensor.elements)
    return math.sqrt(max(tensor.epsilon, least_epsilon)) * tensor.norm + margin * tensor.noise


def is_noisy(result: Sketches) -> bool:
    """Tell whether rounding could hide an error of 1% in a tensor, as in a deep ReLU network."""
    largest = _largest_norm(result)
    return any(
        not _would_show_a_small_error(t) or _may_be_constant_rounding(t, largest) for t in result
    )


def _would_show_a_small_error(tensor: TensorSketch) -> bool:
    return _tolerance(tensor) <= COARSEST_USEFUL_TOLERANCE * tensor.norm


def excusing_rounding(fine: Sketches, coarse: Sketches) -> Sketches:
    """Widen the noise of a float64 fingerprint, since a model may compute a part in float32."""
    if not have_one_shape(fine, coarse):
        return fine
    negligible = _FEW_ROUNDINGS * FLOAT32_EPSILON * _largest_norm(coarse)
    return [
        replace(tensor, noise=tensor.norm)
        if rough.norm < negligible and rough.noise > _SHARE_OF_PURE_ROUNDING * rough.norm
        else tensor
        for tensor, rough in zip(fine, coarse, strict=True)
    ]


def _largest_norm(result: Sketches) -> float:
    return max((tensor.norm for tensor in result), default=0.0)


def _may_be_constant_rounding(tensor: TensorSketch, largest_norm: float) -> bool:
    """Tell whether a tensor is tiny beside the largest, and stayed put under a nudge."""
    return not tensor.noise and tensor.norm < _FEW_ROUNDINGS * tensor.epsilon * largest_norm


def have_one_shape(first: Sketches, second: Sketches) -> bool:
    return [tensor.elements for tensor in first] == [tensor.elements for tensor in second]


def are_equal(first: Sketches, second: Sketches) -> bool:
    """Tell whether every tensor is so nearly equal that rounding cannot change the outcome."""
    return have_one_shape(first, second) and all(
        _distance(one, other) <= math.sqrt(min(one.epsilon, FLOAT32_EPSILON)) / 4 * one.norm
        and one.non_finite == other.non_finite
        for one, other in zip(first, second, strict=True)
    )


def mismatch(first: Sketches, second: Sketches, *, least_epsilon: float = 0.0) -> str | None:
    """Describe the worst difference between two fingerprints, or return None if there is none."""
    if not have_one_shape(first, second):
        lone = {place_of(t) for t in first if t.name} ^ {place_of(t) for t in second if t.name}
        return f"only one side has {min(lone)}" if lone else "the results have different shapes"
    places = places_in(second)
    for one, other, place in zip(first, second, places, strict=True):
        if one.non_finite != other.non_finite:
            return f"NaN or infinity at other places in {place}"
    largest = _largest_norm(first)
    errors = [
        _relative_error(one, other, largest, least_epsilon)
        for one, other in zip(first, second, strict=True)
    ]
    if not any(errors):
        return None
    worst = min(range(len(errors)), key=lambda i: (not errors[i], first[i].call, -errors[i]))
    return f"relative error of about {errors[worst]:.1g} in {places[worst]}"


def place_of(tensor: TensorSketch) -> str:
    """Say what a named tensor is of a result, or return nothing for one that was returned."""
    kind = "the update" if tensor.is_a_change else "the gradient"
    return f"{kind} of {tensor.name}{_WHEN[tensor.call > 1]}" if tensor.name else ""


def places_in(result: Sketches) -> list[str]:
    """Say what each tensor is of a result."""
    return [
        place_of(t) or f"returned tensor {number}{_WHEN[t.call > 1]}"
        for _, own in groupby(result, lambda tensor: tensor.call)
        for number, t in enumerate(own, 1)
    ]


def _relative_error(
    one: TensorSketch, other: TensorSketch, largest_norm: float, least_epsilon: float
) -> float:
    """Return a tensor's relative error, or zero where rounding explains it."""
    scale, distance = max(one.norm, other.norm), _distance(one, other)
    if _is_rescaled(one, other) or _is_gross(one, other):
        return distance / scale
    if not scale or distance <= max(_tolerance(side, least_epsilon) for side in (one, other)):
        return 0.0
    # The gradient of a bias before a batch norm is truly zero. What rounding leaves of it jumps
    # under a nudge or stays put, while a true gradient, however tiny, follows smoothly.
    stayed_put = all(_may_be_constant_rounding(side, largest_norm) for side in (one, other))
    if (distance if stayed_put else max(one.noise, other.noise)) > _SHARE_OF_PURE_ROUNDING * scale:
        return 0.0
    return distance / scale


def _is_gross(one: TensorSketch, other: TensorSketch) -> bool:
    """Tell whether an error is too large for any noise.

    A build with erratic results has a large noise, which must not excuse it.
    """
    return any(
        side.noise
        and _would_show_a_small_error(side)
        and _distance(one, other) > _SHARE_OF_PURE_ROUNDING * side.norm
        for side in (one, other)
    )


def _is_rescaled(one: TensorSketch, other: TensorSketch) -> bool:
    """Tell whether one tensor is a multiple of the other.

    A wrong factor shows through any noise that turns a tensor, as a flipped ReLU does.
    """
    stretch = abs(one.norm - other.norm)
    least_share = max(COARSEST_USEFUL_TOLERANCE, math.sqrt(one.epsilon), math.sqrt(other.epsilon))
    return (
        one.elements >= _FEWEST_VALUES_FOR_A_DIRECTION
        and least_share * one.norm < stretch < min(one.norm, other.norm)
        and _sideways_distance(one, other) < _SHARE_OF_A_STRETCH * stretch
        and all(side.sideways_noise > side.noise / 2 for side in (one, other))
    )
