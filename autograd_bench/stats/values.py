"""Whether a case's values changed between two builds, where that can be told."""

from __future__ import annotations

import enum
from collections.abc import Set
from dataclasses import replace

from autograd_bench.results.records import Fingerprint, Result, TensorPrint
from autograd_bench.stats.agreement import (
    COARSEST_USEFUL_TOLERANCE,
    FLOAT32_EPSILON,
    Prints,
    are_equal,
    mismatch,
)

# The number that stands for the data is a sum over hundreds of rounded tensors.
_SAME_DATA = 100 * FLOAT32_EPSILON


class Unchecked(enum.Enum):
    """Why the values of a case were not compared."""

    NOT_RECORDED = "a file has no record of them"
    NO_TENSORS = "the call leaves no tensor"
    ALL_ZERO = "they are all zero, as a lost gradient is too"
    NOT_REPEATED = "they differ between two processes of one build"
    OTHER_DATA = "the two sides had different data"
    ROUNDING = "rounding may explain how they differ, and there is no float64 check"
    MEANT = "two statements may be meant to differ"

    @property
    def may_hide_a_change(self) -> bool:
        """Whether it comes of a difference between the sides, and not of the case itself."""
        return self in (Unchecked.OTHER_DATA, Unchecked.ROUNDING)


def _on_the_same_data(old: Fingerprint | None, new: Fingerprint | None) -> list[Prints]:
    """Return both sides' tensors in matching order, or nothing if their data differs."""
    if not (old and new and abs(old.data - new.data) <= _SAME_DATA):
        return []
    covers = {old.covers, new.covers}
    sides = [[t for t in side.tensors if _is_covered(t, covers)] for side in (old, new)]
    if covers != {"everything"}:  # such a side did not tell NaN from a number
        sides = [[replace(t, non_finite=0) for t in side] for side in sides]
    plain = [[tensor for tensor in side if not tensor.name] for side in sides]
    named = [{(t.name, t.is_a_change): t for t in side if t.name} for side in sides]
    shared = [name for name in named[0] if name in named[1]]
    # The others were renamed, and go by their order, or else one side lacks them.
    others = [[t for name, t in own.items() if name not in shared and _is_any(t)] for own in named]
    return [[*plain[i], *(named[i][name] for name in shared), *others[i]] for i in (0, 1)]


def _is_covered(tensor: TensorPrint, covers: Set[str]) -> bool:
    """Tell whether both sides looked at the part of the result that a tensor belongs to."""
    if tensor.is_a_change:
        return covers == {"everything"}
    return not tensor.name or "returned" not in covers


def _is_any(tensor: TensorPrint) -> bool:
    return bool(tensor.norm or tensor.non_finite)


def apparent_difference(before: Result, after: Result) -> str | None:
    """Describe how two results' values differ, even if the model may not repeat its own."""
    for old, new, remark in (
        (before.fingerprint, after.fingerprint, ""),
        (before.fine_fingerprint, after.fine_fingerprint, ", in float64"),
    ):
        both = _on_the_same_data(old, new)
        # Whatever its dtype, a model may compute some part in float32.
        if (
            both
            and not are_equal(*both)
            and (mismatched := mismatch(*both, least_epsilon=FLOAT32_EPSILON))
        ):
            return mismatched + remark
    return None


def difference(before: Result, after: Result) -> str | None:
    """Describe how two results' values differ.

    If only the after build fails to repeat its values, that is its fault and not the model's.
    """
    return (
        apparent_difference(before, after) if before.repeats and not after.case.baseline else None
    )


def is_repeated(result: Result, again: Fingerprint) -> bool:
    """Tell whether a case has its recorded data and values again, but for rounding."""
    if not result.fingerprint:
        return True
    repeated = replace(result, fingerprint=again, fine_fingerprint=None)
    is_alike = bool(_on_the_same_data(result.fingerprint, again))
    return is_alike and not apparent_difference(result, repeated)


def why_unchecked(before: Result, after: Result) -> Unchecked | None:
    """Return why two results without a `difference` are not shown to agree, if they are not."""
    old, new = before.fingerprint, after.fingerprint
    if not (old and new):
        return Unchecked.NOT_RECORDED
    if not any(map(_is_any, [*old.tensors, *new.tensors])):
        return Unchecked.ALL_ZERO if old.tensors or new.tensors else Unchecked.NO_TENSORS
    both = _on_the_same_data(old, new)
    if after.case.baseline:
        if not (old.tensors and new.tensors):
            return Unchecked.NO_TENSORS
        both = [[t for t in side if not t.is_a_change] or side for side in both]
        is_other = both and not are_equal(*both) and mismatch(*both, least_epsilon=FLOAT32_EPSILON)
        return Unchecked.MEANT if is_other else None
    if not both or apparent_difference(before, after):
        return Unchecked.OTHER_DATA if before.repeats else Unchecked.NOT_REPEATED
    if are_equal(*both) or _on_the_same_data(before.fine_fingerprint, after.fine_fingerprint):
        return None
    quiet = ([replace(t, noise=0.0, sideways_noise=0.0) for t in side] for side in both)
    has_moved = mismatch(*quiet, least_epsilon=COARSEST_USEFUL_TOLERANCE**2)
    return Unchecked.ROUNDING if has_moved else None


def may_differ(before: Result, after: Result) -> bool:
    """Tell whether two results have other values or other data, for whatever reason."""
    old, new = before.fingerprint, after.fingerprint
    return bool(
        old and new and (not _on_the_same_data(old, new) or apparent_difference(before, after))
    )
