"""Verdicts, and the comparison that holds them."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import TIME, Metric
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Side, Table
from autograd_bench.stats.intervals import Interval, Location, at_any_look

Verdict = Literal["broken", "differs", "slower", "faster", "fixed", "unsure", "same", "unpaired"]

TABLE_ERROR_RATE = 0.05
"""The chance that any row of an unchanged build is called changed. The rows share it equally."""
SAME_ERROR_RATE = 0.01
"""The chance that a row which changed by the threshold or more is called the same."""

# An interval that spans a thousandfold says nothing, and its ends could overflow.
_WIDEST_RADIUS = math.log(1000)


def judge(interval: Interval, margin: float) -> Verdict:
    """Return the verdict on a log speedup. A margin of 0.02 reaches from 1/1.02 to 1.02."""
    edge = math.log1p(margin)
    if interval.low > 0 and interval.estimate > edge:
        return "faster"
    if interval.high < 0 and interval.estimate < -edge:
        return "slower"
    return "same" if -edge <= interval.low and interval.high <= edge else "unsure"


def deciding_interval(location: Location, error_rate: float, margin: float) -> Interval:
    """Return the interval that a row's verdict rests on. It holds however often it is taken.

    `same` has an error rate of its own. A row can lie beyond only one end of the threshold, so each
    end of that interval may use the whole rate.
    """
    for_a_change = at_any_look(location, error_rate)
    if judge(for_a_change, margin) in ("faster", "slower"):
        return for_a_change
    for_same = at_any_look(location, 2 * SAME_ERROR_RATE)
    if judge(for_same, margin) == "same":
        return for_same
    return max(for_a_change, for_same, key=lambda interval: interval.radius)


def bounds(interval: Interval) -> tuple[float, float] | None:
    """Convert an interval on a log speedup to two speedups, or None if it says nothing."""
    if interval.radius > _WIDEST_RADIUS:
        return None
    return math.exp(interval.low), math.exp(interval.high)


@dataclass(frozen=True)
class ComparedRow:
    row: Row
    verdict: Verdict
    before: float | None = None
    after: float | None = None
    """The candidate's figure for a call, in the comparison's metric."""
    speedup: float | None = None
    bounds: tuple[float, float] | None = None
    note: str | None = None
    counts: tuple[Counts, Counts] = field(default_factory=lambda: (Counts(), Counts()))
    may_yet_be_decided: bool = True
    """Whether more rounds could decide this row, if it is unsure."""
    joint_bounds: tuple[float, float] | None = None
    """The bounds that hold for all rows at once, where `bounds` are those of a `same`."""
    suspected: Verdict | None = None
    """The change that some of the evidence shows, for an unsure row."""
    has_few_calls: bool = False
    """Whether its verdict is from too few calls to rule out a rare stall."""
    values_agree: bool = False
    """Whether they were compared, and found the same."""
    is_unsupported: bool = False
    """Whether neither side supports it."""
    summary: str | None = None
    """What `explain` says of the change."""
    build: str | None = None
    """The label of the build that this row compares with the baseline."""


class Forecast(NamedTuple):
    """How many of the unsure rows a further time would decide."""

    seconds: float
    rows: int


@dataclass(frozen=True)
class Comparison:
    before: Side | Table
    after: Side | Table
    rows: list[ComparedRow]
    margin: float
    warnings: list[str]
    advice: str | None = None
    """What it would take to decide the unsure rows."""
    paired_seconds: float | None = None
    """How long the two sides took turns; None for runs that were made apart."""
    builds: dict[str, Side] = field(default_factory=dict)
    """All builds by their labels, where there are more than two."""
    forecast: Forecast | None = None

    @property
    def sides(self) -> dict[str, Side | Table]:
        return dict(self.builds) or {"before": self.before, "after": self.after}

    def name_of(self, compared: ComparedRow) -> str:
        return f"{compared.row} on {compared.build}" if self.builds else str(compared.row)

    def by_build(self) -> dict[str, Comparison]:
        """Split a comparison of more than two builds into one for each candidate."""
        return {
            label: replace(
                self, after=run, rows=[row for row in self.rows if row.build == label], builds={}
            )
            for label, run in list(self.builds.items())[1:]
        }

    @property
    def metric(self) -> Metric:
        return self.after.metric if isinstance(self.after, Side) else TIME

    @property
    def baseline(self) -> str | None:
        """The first statement, where the others of one build are compared with it."""
        results = self.after.results if isinstance(self.after, Side) else []
        return results[0].case.baseline if results and self.paired_seconds is not None else None

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(row.verdict for row in self.rows)

    @property
    def geometric_mean(self) -> float | None:
        """A mean over several builds would say nothing."""
        speedups = [row.speedup for row in self.rows if row.speedup and not self.builds]
        return statistics.geometric_mean(speedups) if speedups else None

    @property
    def mean_bounds(self) -> tuple[float, float] | None:
        return None if self.builds else mean_bounds(self.rows)


def mean_bounds(rows: Sequence[ComparedRow]) -> tuple[float, float] | None:
    """Return the bounds of the table's geometric mean.

    The rows' bounds hold together, so these do, with room to spare.
    """
    timed = [row.joint_bounds or row.bounds for row in rows if row.speedup]
    if not timed or None in timed:
        return None
    low, high = map(statistics.geometric_mean, zip(*filter(None, timed), strict=True))
    return low, high
