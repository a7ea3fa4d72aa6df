"""Whether two results are the same but for rounding, judged from their fingerprints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

# The noise is measured under a nudge well above rounding, but from few draws.
_NOISE_MARGIN = 4


@dataclass(frozen=True)
class TensorPrint:
    elements: int
    epsilon: float
    norm: float
    projections: list[float]


Fingerprint = list[TensorPrint]


def _distance(first: TensorPrint, second: TensorPrint) -> float:
    """An estimate of the Euclidean distance, never below what the norms prove."""
    projected = math.dist(first.projections, second.projections) / math.sqrt(len(first.projections))
    return max(projected, abs(first.norm - second.norm))


def rounding_noise(result: Fingerprint, nudged: Sequence[Fingerprint]) -> list[float]:
    """How far each tensor moved when the inputs were nudged."""
    return [
        max((_distance(tensor, other[index]) for other in nudged), default=0.0)
        for index, tensor in enumerate(result)
    ]


def mismatch(*pair: Fingerprint, noises: Sequence[Sequence[float]] = ()) -> str | None:
    """The worst difference in words, or None when there is none.

    Each tensor is judged at its own scale, so that an error in a tiny gradient shows: it has to
    match in half of its dtype's digits. One that is mostly rounding, such as the gradient of a bias
    before a batch norm, is excused by its measured noise.
    """
    first, second = pair
    if [tensor.elements for tensor in first] != [tensor.elements for tensor in second]:
        return "the results have different shapes"
    errors = {}
    for index, (one, other) in enumerate(zip(first, second, strict=True)):
        scale = max(one.norm, other.norm)
        noise = max((of_side[index] for of_side in noises), default=0.0)
        tolerance = math.sqrt(max(one.epsilon, other.epsilon)) * scale + _NOISE_MARGIN * noise
        if scale and (distance := _distance(one, other)) > tolerance:
            errors[index] = distance / scale
    if not errors:
        return None
    worst = max(errors, key=errors.__getitem__)
    return f"relative error of about {errors[worst]:.1g} in tensor {worst + 1} of {len(first)}"
