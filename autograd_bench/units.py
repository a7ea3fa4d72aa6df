"""Times, byte counts and plurals as people write them."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
_BYTE_PREFIXES = "KMGT"


def time_unit(seconds: float) -> tuple[str, float]:
    """Return the name and the size of the unit that suits a time."""
    return next((unit for unit in _TIME_UNITS if seconds >= 0.9995 * unit[1]), _TIME_UNITS[-1])


def format_seconds(seconds: float, unit: tuple[str, float] | None = None) -> str:
    """Format a time with three digits, which is as many as a timing supports."""
    name, scale = unit or time_unit(seconds)
    value = seconds / scale
    decimals = 0 if value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:.{decimals}f} {name}"


def format_duration(seconds: float) -> str:
    """Format a wait, no more exactly than anyone plans one."""
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 100 * 60 else f"{seconds / 3600:.0f} h"


def format_bytes(count: float) -> str:
    unit = "B"
    for prefix in _BYTE_PREFIXES:
        if count < 1024:
            break
        count, unit = count / 1024, f"{prefix}iB"
    return f"{count:,.0f} {unit}" if unit == "B" or count >= 100 else f"{count:.3g} {unit}"


def parse_bytes(text: str) -> int:
    """Parse a size such as `4G`, `1.5GiB` or `500 MB`, where every prefix counts in 1024s."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.strip().upper(), re.ASCII)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 4G or 500M")
    number, prefix = match.groups()
    return int(float(number) * 1024 ** (_BYTE_PREFIXES.index(prefix) + 1 if prefix else 0))


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 row" and "2,060 rows"."""
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def counted_range(counts: Sequence[int], noun: str) -> str:
    fewest, most = min(counts), max(counts)
    return f"{fewest} to {counted(most, noun)}" if fewest < most else counted(most, noun)


def listed(names: Sequence[str], most: int = 12) -> str:
    """Join the first names with commas, and say how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def assignments(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
