"""Whether a case's values changed between two builds, where that can be told."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.results import migration
from autograd_bench.results.records import Fingerprint, Result, TensorForm, TensorSketch
from autograd_bench.stats.agreement import (
    COARSEST_USEFUL_TOLERANCE,
    FLOAT32_EPSILON,
    Sketches,
    are_equal,
    mismatch,
    place_of,
    places_in,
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
    MEANT = "two statements or points may be meant to differ"

    @property
    def may_hide_a_change(self) -> bool:
        """Whether it comes of a difference between the sides, and not of the case itself."""
        return self in (Unchecked.OTHER_DATA, Unchecked.ROUNDING)

    @property
    def is_worth_a_warning(self) -> bool:
        return self.may_hide_a_change or self is Unchecked.NOT_REPEATED


def _on_the_same_data(old: Fingerprint | None, new: Fingerprint | None) -> list[Sketches]:
    """Return both sides' tensors in matching order, or nothing if their data differs."""
    if not (old and new and abs(old.data - new.data) <= _SAME_DATA):
        return []
    *taken, are_alike = migration.comparable(old, new)
    matched: list[list[TensorSketch]] = [[], []]
    for call in sorted({tensor.call for side in taken for tensor in side}):
        sides = [[tensor for tensor in side if tensor.call == call] for side in taken]
        for own, more in zip(matched, _in_matching_order(sides, are_alike), strict=True):
            own += more
    return list(matched)


def _in_matching_order(sides: Sequence[Sketches], are_alike: bool) -> list[Sketches]:
    """Match two calls' tensors. Unless they were taken alike, only what both looked at counts."""
    plain = [[tensor for tensor in side if not tensor.name] for side in sides]
    tensors = [[tensor for tensor in side if not _is_none(tensor)] for side in plain]
    if len(plain[0]) != len(plain[1]) and (len(tensors[0]) == len(tensors[1]) or not are_alike):
        plain = tensors if all(tensors) else [[], []]  # such as a new field that is None
    named = [{(t.name, t.is_a_change): t for t in side if t.name} for side in sides]
    shared = [name for name in named[0] if name in named[1]]
    # The others were renamed, and go by their order, or else one side lacks them.
    others = [
        [t for key, t in own.items() if are_alike and key not in shared and _is_telling(t)]
        for own in named
    ]
    return [[*plain[i], *(named[i][name] for name in shared), *others[i]] for i in (0, 1)]


def _is_none(tensor: TensorSketch) -> bool:
    return bool(tensor.form and tensor.form.dtype == "None")


def _is_telling(tensor: TensorSketch) -> bool:
    """Tell whether it would matter if a side lacked this. An optimizer tells zeros from None."""
    return _is_any(tensor) or bool(tensor.form and not tensor.is_a_change)


def _other_form(first: Sketches, second: Sketches) -> str | None:
    """Describe the first tensor that is another kind of thing now, whatever its values."""
    if len(first) != len(second):
        for own, others, words in (
            (first, second, "is now None, and was"),
            (second, first, "was None, and is now"),
        ):
            places = set(map(place_of, others))
            for t in (t for t in own if t.name and not t.is_a_change and place_of(t) not in places):
                return f"{place_of(t)} {words} {'a tensor' if _is_any(t) else 'zeros'}"
        return None
    for one, other, place in zip(first, second, places_in(second), strict=True):
        if one.form and other.form and one.form != other.form:
            return f"{place} {_describe_new_form(one, one.form, other.form)}"
    return None


def _describe_new_form(tensor: TensorSketch, old: TensorForm, new: TensorForm) -> str:
    if new.dtype == "None":
        return f"is now None, and was {'a tensor' if _is_any(tensor) else 'zeros'}"
    for name in ("dtype", "shape", "device"):
        if (was := getattr(old, name)) != (now := getattr(new, name)):
            return f"now has the {name} {now}, and {'was' if was == 'None' else 'had'} {was}"
    return "now requires grad" if new.requires_grad else "has lost its graph"


def _is_any(tensor: TensorSketch) -> bool:
    return bool(tensor.norm or tensor.non_finite)


def _other_values(both: Sequence[Sketches]) -> str | None:
    if not both or are_equal(*both):
        return None
    # Whatever its dtype, a model may compute some part in float32.
    return mismatch(*both, least_epsilon=FLOAT32_EPSILON)


def apparent_difference(before: Result, after: Result) -> str | None:
    """Describe how two results' values differ, even if the model may not repeat its own."""
    both = _on_the_same_data(before.fingerprint, after.fingerprint)
    if both and (found := _other_form(*both) or _other_values(both)):
        return found
    found = _other_values(_on_the_same_data(before.fine_fingerprint, after.fine_fingerprint))
    return found and f"{found}, in float64"


def difference(before: Result, after: Result) -> str | None:
    """Describe how two results' values differ.

    If only the after build fails to repeat its values, that is its fault and not the model's.
    """
    return (
        apparent_difference(before, after) if before.repeats and not after.case.baseline else None
    )


def is_repeated(result: Result, again: Fingerprint) -> bool:
    """Tell whether a case has its recorded data and values again, but for rounding."""
    return not may_differ(result, replace(result, fingerprint=again, fine_fingerprint=None))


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
        both = [[t for t in side if t.call == 1 and not _is_none(t)] for side in both]
        both = [[t for t in side if not t.is_a_change] or side for side in both]
        return Unchecked.MEANT if _other_values(both) else None
    if not both or apparent_difference(before, after):
        return Unchecked.OTHER_DATA if before.repeats else Unchecked.NOT_REPEATED
    if not both[0]:
        return Unchecked.NOT_RECORDED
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
