"""Whether a case's values changed between two builds, where that can be told."""

from __future__ import annotations

from dataclasses import replace

from autograd_bench.results.records import Fingerprint, Result
from autograd_bench.stats.agreement import (
    COARSEST_USEFUL_TOLERANCE,
    FLOAT32_EPSILON,
    Prints,
    are_equal,
    mismatch,
)

# The number that stands for the data is a sum over hundreds of rounded tensors.
_SAME_DATA = 100 * FLOAT32_EPSILON


def _on_the_same_data(old: Fingerprint | None, new: Fingerprint | None) -> list[Prints]:
    """Return both sides' tensors in matching order, or nothing if their data differs."""
    if not (old and new and abs(old.data - new.data) <= _SAME_DATA):
        return []
    sides = old.tensors, new.tensors
    plain = [[tensor for tensor in side if not tensor.name] for side in sides]
    named = [{tensor.name: tensor for tensor in side if tensor.name} for side in sides]
    if not (old.has_gradients and new.has_gradients):
        return [*plain]
    shared = [name for name in named[0] if name in named[1]]
    # The others were renamed, and go by their order, or else one side lacks them.
    others = [[t for name, t in own.items() if name not in shared and t.norm] for own in named]
    return [[*plain[i], *(named[i][name] for name in shared), *others[i]] for i in (0, 1)]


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


def doubt(before: Result, after: Result) -> str | None:
    """Return the reason, if any, why a change in the values could have gone unreported."""
    if not _have_values(before, after) or after.case.baseline:
        return None
    both = _on_the_same_data(before.fingerprint, after.fingerprint)
    if not both:
        return "the two sides had different data, from another --seed or another generator"
    if apparent_difference(before, after):
        cause = "they are not known to repeat; is there a draw that no seed governs?"
        return None if before.repeats else cause
    if are_equal(*both):
        return None
    old, new = ([replace(t, noise=0.0, sideways_noise=0.0) for t in side] for side in both)
    has_moved = mismatch(old, new, least_epsilon=COARSEST_USEFUL_TOLERANCE**2)
    if has_moved and not _on_the_same_data(before.fine_fingerprint, after.fine_fingerprint):
        return f"rounding may explain their {has_moved}, and there is no float64 check"
    return None


def agree(before: Result, after: Result) -> bool:
    """Tell whether the values of two results without a `difference` are shown to agree."""
    if not _have_values(before, after):
        return False
    return not (apparent_difference if after.case.baseline else doubt)(before, after)


def _have_values(before: Result, after: Result) -> bool:
    """Tell whether the results have values to compare.

    A statement need not give a tensor. And zeros agree with nothing: a lost gradient is one.
    """
    old, new = before.fingerprint, after.fingerprint
    if not (old and new and old.tensors and new.tensors):
        return False
    return any(tensor.norm for tensor in (*old.tensors, *new.tensors))


def have_other_data(before: Result, after: Result) -> bool:
    """Tell whether two results' fingerprints were taken on different inputs."""
    old, new = before.fingerprint, after.fingerprint
    return bool(old and new) and (before.inputs != after.inputs or not _on_the_same_data(old, new))
