"""The logarithmic axes of the page's plots. A place is in percent, to fit any width."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autograd_bench.comparison.records import ComparedRow

_PADDING = 0.08
_FURTHEST_FOR_AN_INTERVAL = math.log(3.5)
# From each of these to the next, the ticks of an axis of speedups grow further apart.
_ROUND_RATIOS = (1.01, 1.02, 1.05, 1.1, 1.25, 1.5, 2, 4, 10, 100)


@dataclass(frozen=True)
class Axis:
    """A logarithmic axis, whose ends are natural logs."""

    low: float
    high: float

    def place(self, value: float) -> float:
        """Return a value's position along the axis, in percent."""
        share = (math.log(value) - self.low) / (self.high - self.low)
        return round(100 * min(max(share, 0.0), 1.0), 1)

    @property
    def ends(self) -> tuple[float, float]:
        return math.exp(self.low), math.exp(self.high)

    def holds(self, value: float) -> bool:
        return self.low <= math.log(value) <= self.high


def around(values: Iterable[float], least_span: float = 0.1) -> Axis:
    """Return an axis around some values, wide enough that noise does not look like a change."""
    logs = [math.log(value) for value in values] or [0.0]
    middle, span = (min(logs) + max(logs)) / 2, max(max(logs) - min(logs), least_span)
    return Axis(middle - span * (0.5 + _PADDING), middle + span * (0.5 + _PADDING))


def speedup_axis(rows: Sequence[ComparedRow], margin: float) -> Axis:
    """Return an axis centred on 1 that holds every estimate and a typical interval.

    A wider one is cut.
    """
    reaches = [max(abs(math.log(end)) for end in row.bounds) for row in rows if row.bounds]
    reach = (1 + 2 * _PADDING) * max(
        0.05,
        2 * math.log1p(margin),
        min(1.5 * statistics.median(reaches or [0]), _FURTHEST_FOR_AN_INTERVAL),
        *(abs(math.log(row.speedup)) for row in rows if row.speedup),
    )
    return Axis(-reach, reach)


def ratio_ticks(axis: Axis) -> list[float]:
    ratio = max(r for r in _ROUND_RATIOS if math.log(r) <= 0.85 * axis.high)
    return [1 / ratio, 1, ratio]


def decade_ticks(axis: Axis) -> list[float]:
    """Return round values on the axis. It spans a factor of ten, so there are at least two."""
    first, last = math.ceil(axis.low / math.log(10)), math.floor(axis.high / math.log(10))
    if last > first:
        return [10.0**power for power in range(first, last + 1, 1 + (last - first) // 4)]
    ticks = (step * 10.0**power for power in (first - 1, first) for step in (1, 3))
    return list(filter(axis.holds, ticks))
