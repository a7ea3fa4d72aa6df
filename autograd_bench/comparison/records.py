"""A comparison as its readers get it: a row for each case, with what holds for the whole table."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autograd_bench.plan.case import AGAINST_POINT, Row
from autograd_bench.plan.metrics import TIME, Metric
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Run, Side, Table
from autograd_bench.stats import noise, verdicts
from autograd_bench.stats.intervals import Location
from autograd_bench.stats.values import Unchecked
from autograd_bench.stats.verdicts import Decision, Reason

NOT_TIMED = "not timed"


@dataclass(frozen=True, kw_only=True)
class ComparedRow(Decision):
    row: Row
    before: float | None = None
    after: float | None = None
    """The candidate's figure for a call, in the comparison's metric."""
    note: str | None = None
    counts: tuple[Counts, Counts] = field(default_factory=lambda: (Counts(), Counts()))
    gpu_seconds: tuple[float | None, float | None] = (None, None)
    """The time for which a call keeps the GPU busy, before and after."""
    location: Location | None = None
    """Its log speedup with each parent's part in the error, where the builds took turns."""
    has_run: bool = False
    """Whether it passed its checks on both sides, and has not failed since."""
    has_few_calls: bool = False
    """Whether its verdict is from too few calls to rule out a rare stall."""
    unchecked: Unchecked | None = None
    """Why its values were not compared, for a row that ran on both sides."""
    modes: str | None = None
    """The global modes of torch in which the sides differ, such as anomaly detection."""
    remark: str | None = None
    """What else a reader of its times has to know, such as that a count is missing."""
    summary: str | None = None
    """What `explain` says of the change."""
    build: str | None = None
    """The label of the build that this row compares with the baseline."""

    @property
    def size(self) -> float:
        """How large its change is. Other values count for most, and an undecided time for none."""
        if self.verdict in ("differs", "broken"):
            return math.inf
        return abs(math.log(self.speedup or 1)) if self.verdict in ("faster", "slower") else 0.0

    @property
    def label(self) -> str:
        """Its verdict as a table shows it. A row without any times is no `unsure` one."""
        return NOT_TIMED if self.reason is Reason.NOT_TIMED else self.verdict

    @property
    def notes(self) -> str:
        return "; ".join(filter(None, [self.note, self.modes, self.remark]))

    @property
    def has_changed_counts(self) -> bool:
        return self.counts[0].differs_from(self.counts[1])

    @property
    def has_changed_memory(self) -> bool:
        """Whether its peak, or what it leaves allocated, moved by more than a few scalars."""
        old, new = self.counts
        return bool(new.memory_beyond(old, 0) or old.memory_beyond(new, 0))

    @property
    def has_changed(self) -> bool:
        """Whether its verdict, a suspicion or an exact count shows any change."""
        is_quiet = self.verdict in ("same", "unsure", "unpaired") and not self.suspected
        return not is_quiet or self.has_changed_counts


class Forecast(NamedTuple):
    """How many of the unsure rows a further time would decide."""

    seconds: float
    rows: int


class Mean(NamedTuple):
    """The geometric mean of some rows' speedups."""

    speedup: float
    bounds: tuple[float, float] | None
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
    how_to_go_on: str | None = None
    """The way to add samples, where there is one."""
    may_have_missed: bool = False
    """Whether no case is known to have run the code in which the builds differ."""
    samples: Run | None = None
    """The paired run that it is about, where the builds took turns."""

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
    def has_two_clocks(self) -> bool:
        """Whether the table of two sides has the GPU's time beside the wall clock's."""
        return isinstance(self.after, Side) and self.after.has_two_clocks and not self.builds

    @property
    def metric(self) -> Metric:
        return self.after.metric if isinstance(self.after, Side) else TIME

    @property
    def baseline(self) -> str | None:
        """The first statement, where the others of one build are compared with it."""
        results = self.after.results if isinstance(self.after, Side) else []
        return results[0].case.baseline if results and self.paired_seconds is not None else None

    @property
    def what_is_ranked(self) -> str:
        """What the rows of one build are: each a "statement", or each a "point" of a grid."""
        is_a_point = (
            isinstance(self.after, Side) and AGAINST_POINT in self.after.results[0].case.parameters
        )
        return "point" if is_a_point else "statement"

    @property
    def counts(self) -> Counter[str]:
        return Counter(row.label for row in self.rows)

    @property
    def mean(self) -> Mean | None:
        """The geometric mean of the table. One over several builds would say nothing."""
        return None if self.builds else mean_of(self.rows)


def mean_of(rows: Sequence[ComparedRow]) -> Mean | None:
    """Return the geometric mean of the rows that have an interval, or else of all timed ones."""
    bounded = [row for row in rows if row.bounds]
    if not (speedups := [row.speedup for row in bounded or rows if row.speedup]):
        return None
    bounds = None
    if locations := [row.location for row in bounded if row.location]:
        bounds = verdicts.bounds(noise.mean_of_rows(locations, verdicts.TABLE_ERROR_RATE))
    elif ends := [row.bounds for row in bounded if row.bounds]:
        # These rows' bounds hold together, so their means do, with room to spare.
        low, high = map(statistics.geometric_mean, zip(*ends, strict=True))
        bounds = low, high
    return Mean(statistics.geometric_mean(speedups), bounds, len(speedups))
