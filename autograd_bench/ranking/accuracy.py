"""Whether a strategy's result is the derivative, judged against finite differences."""

from __future__ import annotations

import math
from collections.abc import Iterable

from autograd_bench.protocol import Reference
from autograd_bench.ranking.records import Contest, Entry, Measurement
from autograd_bench.stats.agreement import FLOAT32_EPSILON

# The doubt and the noise are each measured along a few probes, and can come out small by chance.
_MARGIN = 10
_FEW_ROUNDINGS = 10


def _is_near(actual: list[float], reference: Reference, epsilon: float, noise: float = 0.0) -> bool:
    # Whatever its dtype, a function may compute some part in float32.
    tolerance = math.sqrt(max(epsilon, FLOAT32_EPSILON)) * math.hypot(*reference.values)
    return math.dist(actual, reference.values) <= tolerance + _MARGIN * (reference.doubt + noise)


def agrees_with_reference(evidence: Measurement) -> bool:
    return _is_near(evidence.actual, evidence.reference, evidence.epsilon)


def _rounding_explains(evidence: Measurement) -> bool:
    """Tell whether rounding explains an error, as when it flips a unit in a deep ReLU network."""
    moved = max((math.dist(evidence.actual, other) for other in evidence.nudged), default=0.0)
    reference = evidence.reference
    # What rounding leaves of a derivative that is zero can stay put under a nudge.
    residue = reference.is_zero * _FEW_ROUNDINGS * evidence.epsilon * reference.size
    return _is_near(evidence.actual, reference, evidence.epsilon, moved + residue)


def _relative_error(actual: list[float], reference: Reference) -> float:
    scale = reference.size if reference.is_zero else math.hypot(*reference.values)
    return math.dist(actual, reference.values) / scale


def least_error(evidences: Iterable[Measurement]) -> float:
    return min((_relative_error(one.actual, one.reference) for one in evidences), default=math.inf)


def _describe_error(actual: list[float], reference: Reference) -> str:
    if reference.is_zero:
        return "not zero, as it is by finite differences"
    return f"off from finite differences by a relative {_relative_error(actual, reference):.1g}"


def fault(evidence: Measurement, least: float = math.inf) -> str | None:
    """Return the reason why a result is wrong, or None.

    An error near the `least` of all may be the dtype's.
    """
    if agrees_with_reference(evidence):
        return None
    reference, fine = evidence.reference, evidence.in_float64
    if fine and not _is_near(fine, reference, 0.0):
        return _describe_error(fine, reference)
    if _rounding_explains(evidence) or (
        fine and _relative_error(evidence.actual, reference) <= _MARGIN * least
    ):
        return None
    return _describe_error(evidence.actual, reference)


def is_checked(evidence: Measurement) -> bool:
    """Tell whether a result was found right, as it is or at least in float64."""
    return agrees_with_reference(evidence) or evidence.in_float64 is not None


def remark(evidence: Measurement) -> str | None:
    """Return a remark on the accuracy of a result that is not wrong."""
    if agrees_with_reference(evidence) or (evidence.in_float64 and evidence.reference.is_zero):
        return None
    error = _describe_error(evidence.actual, evidence.reference)
    if evidence.in_float64:
        return f"{error}, but right in float64"
    return f"not checked: {error}, which rounding may explain"


def disagreement(entry: Entry, anchor: Entry, contest: Contest) -> float | None:
    """Return the relative distance between unchecked results, if rounding cannot explain it."""
    assert entry.answer and anchor.answer and contest.form
    own, other = entry.answer, anchor.answer
    parts = [(own.gradients, other.gradients, entry.noise_of_gradients + anchor.noise_of_gradients)]
    if contest.unchecked:
        parts.insert(0, (own.projections, other.projections, entry.noise + anchor.noise))
    for actual, expected, noise in parts:
        if not _is_near(actual, Reference(expected, noise, 0, False, False), contest.form.epsilon):
            return math.dist(actual, expected) / max(math.hypot(*actual), math.hypot(*expected))
    return None
