"""Whether a strategy's result is the derivative, judged against finite differences."""

from __future__ import annotations

import math
from collections.abc import Iterable

from autograd_bench.protocol import Reference
from autograd_bench.ranking.records import Contest, Entry, Evidence
from autograd_bench.stats.agreement import FLOAT32_EPSILON

# The doubt and the noise are each measured along a few probes, and can come out small by chance.
_MARGIN = 10
_FEW_ROUNDINGS = 10


def _is_near(found: list[float], reference: Reference, epsilon: float, noise: float = 0.0) -> bool:
    # Whatever its dtype, a function may compute some part in float32.
    tolerance = math.sqrt(max(epsilon, FLOAT32_EPSILON)) * math.hypot(*reference.values)
    return math.dist(found, reference.values) <= tolerance + _MARGIN * (reference.doubt + noise)


def agrees(evidence: Evidence) -> bool:
    return _is_near(evidence.found, evidence.reference, evidence.epsilon)


def _rounding_explains(evidence: Evidence) -> bool:
    """As in a deep ReLU network, where one rounding can flip a unit."""
    moved = max((math.dist(evidence.found, other) for other in evidence.nudged), default=0.0)
    reference = evidence.reference
    # What rounding leaves of a derivative that is zero can stay put under a nudge.
    residue = reference.is_zero * _FEW_ROUNDINGS * evidence.epsilon * reference.size
    return _is_near(evidence.found, reference, evidence.epsilon, moved + residue)


def _distance(found: list[float], reference: Reference) -> float:
    scale = reference.size if reference.is_zero else math.hypot(*reference.values)
    return math.dist(found, reference.values) / scale


def least_error(of_all: Iterable[Evidence]) -> float:
    return min((_distance(one.found, one.reference) for one in of_all), default=math.inf)


def _error(found: list[float], reference: Reference) -> str:
    if reference.is_zero:
        return "not zero, as it is by finite differences"
    return f"off from finite differences by a relative {_distance(found, reference):.1g}"


def fault(evidence: Evidence, least: float = math.inf) -> str | None:
    """Why the result is wrong, or None. An error near the `least` of all may be the dtype's."""
    if agrees(evidence):
        return None
    reference, fine = evidence.reference, evidence.in_float64
    if fine and not _is_near(fine, reference, 0.0):
        return _error(fine, reference)
    if _rounding_explains(evidence) or (
        fine and _distance(evidence.found, reference) <= _MARGIN * least
    ):
        return None
    return _error(evidence.found, reference)


def is_checked(evidence: Evidence) -> bool:
    return agrees(evidence) or evidence.in_float64 is not None


def remark(evidence: Evidence) -> str | None:
    """On a result that has no fault."""
    if agrees(evidence) or (evidence.in_float64 and evidence.reference.is_zero):
        return None
    error = _error(evidence.found, evidence.reference)
    if evidence.in_float64:
        return f"{error}, but right in float64"
    return f"not checked: {error}, which rounding may explain"


def disagreement(entry: Entry, anchor: Entry, contest: Contest) -> float | None:
    """The relative distance between what had no check, if rounding cannot explain it."""
    assert entry.answer and anchor.answer and contest.form
    own, other = entry.answer, anchor.answer
    parts = [(own.gradients, other.gradients, entry.noise_of_gradients + anchor.noise_of_gradients)]
    if contest.unchecked:
        parts.insert(0, (own.projections, other.projections, entry.noise + anchor.noise))
    for found, expected, noise in parts:
        if not _is_near(found, Reference(expected, noise, 0, False, False), contest.form.epsilon):
            return math.dist(found, expected) / max(math.hypot(*found), math.hypot(*expected))
    return None
