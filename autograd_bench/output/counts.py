"""The figures without noise, and how they changed, in a few words each."""

from __future__ import annotations

import re
from collections.abc import Callable

from autograd_bench.results.counts import AMOUNTS, Counts
from autograd_bench.results.records import Result
from autograd_bench.units import format_bytes, format_seconds


def describe_fallbacks(fallbacks: list[str] | None) -> str:
    return f"vmap loops over {', '.join(fallbacks)}" if fallbacks else ""


def describe_compiling(result: Result) -> str | None:
    seconds = result.compile_seconds
    return f"compiling, which is not timed, took {format_seconds(seconds)}" if seconds else None


def describe_device(result: Result) -> str | None:
    """Say where a case ran, if that was not the run's device, or that this could not be seen."""
    if result.devices is None:
        is_unseen = result.uses_a_gpu and result.operator_calls is not None
        return "no GPU time, as torch's profiler sees no kernels here" if is_unseen else None
    is_as_given = len(result.devices) == 1 and result.device.partition(":")[0] == result.case.device
    return None if is_as_given else f"ran on {result.device}"


def note_on(result: Result) -> str | None:
    """Return all that a table of one run has to say of a case."""
    parts = result.message, result.remark, describe_device(result), describe_compiling(result)
    return "; ".join(filter(None, parts)) or None


def more_or_less(change: float, spell: Callable[[float], str]) -> str:
    return f"{spell(abs(change))} {'more' if change > 0 else 'less'}"


def bytes_before(old: int, new: int | None) -> str:
    """Return the old size, to print after the new one, unless both would read the same."""
    if new is None or format_bytes(old) != format_bytes(new):
        return f"was {format_bytes(old)}"
    return more_or_less(new - old, format_bytes)


def unchanged(before: Counts, after: Counts) -> str:
    """List the counts that are the same on both sides, with their values."""
    same = (a for a in AMOUNTS if a.of(before) == a.of(after) is not None)
    return ", ".join(f"{amount.label} {amount.text(after)}" for amount in same)


def describe_changes(before: Counts, after: Counts) -> str:
    """Return a note on the counts that changed, such as "96 operator calls, was 88"."""
    parts = []
    for amount in AMOUNTS:
        old, new = amount.of(before), amount.of(after)
        if old is not None and new is not None and old != new:
            if amount.in_bytes:
                parts.append(f"{amount.label} {format_bytes(new)}, {bytes_before(old, new)}")
            else:
                parts.append(f"{new:,} {amount.label}, was {old:,}")
    if before.devices and after.devices and before.devices != after.devices:
        parts.append(f"was on {' and '.join(before.devices)}")
    if added := after.fallbacks_beyond(before):
        parts.append(f"now {describe_fallbacks(added)}")
    if gone := before.fallbacks_beyond(after):
        parts.append(f"now vectorizes {', '.join(gone)}")
    return "; ".join(parts)


def native_name(symbol: str) -> str:
    """Shorten a C++ function's name by dropping its types and parameters."""
    name, replaced = symbol.replace("(anonymous namespace)::", ""), 1
    while replaced:
        name, replaced = re.subn(r"<[^<>]*>|\([^()]*\)", "", name)
    without_its_type = re.sub(r"^.* (?=\w+::\S+$)", "", name.removesuffix(" const").strip())
    return without_its_type or symbol
