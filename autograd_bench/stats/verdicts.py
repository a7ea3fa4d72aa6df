"""Verdicts, and the comparison that holds them."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import TIME, Metric
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Run, Table
from autograd_bench.stats.intervals import Interval

Verdict = Literal["broken", "differs", "slower", "faster", "fixed", "unsure", "same", "unpaired"]

TABLE_ERROR_RATE = 0.05
"""The chance that any row of an unchanged build is called changed. The rows share it equally."""

# An interval that spans a thousandfold says nothing, and its ends could overflow.
_WIDEST_RADIUS = math.log(1000)


def judge(interval: Interval, margin: float) -> Verdict:
    """The verdict on a log speedup. A margin of 0.02 reaches from 1/1.02 to 1.02."""
    edge = math.log1p(margin)
    if interval.low > 0 and interval.estimate > edge:
        return "faster"
    if interval.high < 0 and interval.estimate < -edge:
        return "slower"
    return "same" if -edge <= interval.low and interval.high <= edge else "unsure"


def bounds(interval: Interval) -> tuple[float, float] | None:
    if interval.radius > _WIDEST_RADIUS:
        return None
    return math.exp(interval.low), math.exp(interval.high)


@dataclass(frozen=True)
class ComparedRow:
    row: Row
    verdict: Verdict
    before: float | None = None
    after: float | None = None
    """For a call, in the comparison's metric."""
    speedup: float | None = None
    bounds: tuple[float, float] | None = None
    note: str | None = None
    counts: tuple[Counts, Counts] = field(default_factory=lambda: (Counts(), Counts()))
    may_yet_be_decided: bool = True
    """False for an unsure row that more rounds would leave so."""
    is_forecast: bool = False
    """Whether the note only says what it would take to decide the row."""
    values_agree: bool = False
    """Whether they were compared, and found the same."""
    build: str | None = None
    """In a paired run, the label of the build that the row compares with the first."""


@dataclass(frozen=True)
class Comparison:
    before: Run | Table
    after: Run | Table
    rows: list[ComparedRow]
    margin: float
    warnings: list[str]
    advice: str | None = None
    """What it would take to decide the unsure rows."""
    paired_seconds: float | None = None
    """How long the two sides took turns; None for runs that were made apart."""
    builds: dict[str, Run] = field(default_factory=dict)
    """All of them by their labels, where there are more than two."""

    @property
    def sides(self) -> dict[str, Run | Table]:
        return dict(self.builds) or {"before": self.before, "after": self.after}

    def name_of(self, compared: ComparedRow) -> str:
        return f"{compared.row} on {compared.build}" if self.builds else str(compared.row)

    def by_build(self) -> dict[str, Comparison]:
        """Where there are more than two: each later one against the first."""
        return {
            label: replace(
                self, after=run, rows=[row for row in self.rows if row.build == label], builds={}
            )
            for label, run in list(self.builds.items())[1:]
        }

    @property
    def metric(self) -> Metric:
        return self.after.metric if isinstance(self.after, Run) else TIME

    @property
    def baseline(self) -> str | None:
        """The first statement, where the others of one build are compared with it."""
        results = self.after.results if isinstance(self.after, Run) else []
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
    """Of the geometric mean. The rows' bounds hold together, so these do, with room to spare."""
    timed = [row.bounds for row in rows if row.speedup]
    if not timed or None in timed:
        return None
    low, high = map(statistics.geometric_mean, zip(*filter(None, timed), strict=True))
    return low, high
