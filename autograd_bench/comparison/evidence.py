"""What the rounds so far say of each row of a paired run. Each round gives one log ratio."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autograd_bench.comparison import hidden_costs, pairing
from autograd_bench.comparison.hidden_costs import Doubt, TimedRow
from autograd_bench.results.records import Result, Run
from autograd_bench.stats import pooling
from autograd_bench.stats.intervals import Location, at_any_look
from autograd_bench.stats.ratios import locate_ratio
from autograd_bench.stats.summary import log_times
from autograd_bench.stats.verdicts import (
    TABLE_ERROR_RATE,
    ComparedRow,
    Verdict,
    bounds,
    deciding_interval,
    judge,
)

Pair = tuple[Result, Result]

# Rows share their noise if their calls' times lie within this factor of each other.
_ALIKE_IN_COST = 30


class Evidence:
    """Gives each row's interval and verdict, with the noise pooled as it was when this was made."""

    def __init__(self, run: Run, margin: float) -> None:
        self.run, self.margin = run, margin
        in_play = [pair for pair in run.pairs if pairing.may_be_timed(*pair)]
        elsewhere = run.before.rows_elsewhere * (len(run.sides) - 1)
        self.error_rate = TABLE_ERROR_RATE / max(1, len(in_play) + elsewhere)
        """Each row's share of the table's error rate."""
        self.timed = [(before, after) for before, after in in_play if after.rounds]
        self._priors = {
            id(after): prior
            for group in _groups_of_alike_rows(self.timed)
            for prior in [pooling.fit([locate_ratio(*pair) for pair in group])]
            for _, after in group
        }
        stalling = (pair for pair in self.timed if hidden_costs.shows_stalls(*pair, margin))
        self.stalling_row = next((after.case.row for _, after in stalling), None)
        """The first row whose candidate stalls. With one, no row with few calls is `same`."""

    def location(self, before: Result, after: Result) -> Location:
        """Return the row's log speedup, with a variance that similar rows have helped to tell."""
        return self._priors.get(id(after), pooling.Prior()).applied_to(locate_ratio(before, after))

    def typical_verdict(self, before: Result, after: Result) -> tuple[Verdict, Doubt | None]:
        """Return the verdict on typical calls, and why it cannot stand."""
        interval = deciding_interval(self.location(before, after), self.error_rate, self.margin)
        verdict = judge(interval, self.margin)
        return verdict, hidden_costs.doubt(verdict, self._timed_row(before, after, []))

    def row(self, before: Result, after: Result) -> ComparedRow:
        """Return a timed row with its speedup, its interval and its verdict so far."""
        location = self.location(before, after)
        interval = deciding_interval(location, self.error_rate, self.margin)
        timed_row = self._timed_row(before, after, [log_times(before), log_times(after)])
        row = pairing.with_timing(interval, timed_row)
        if after.allocator and not row.note:
            change = hidden_costs.describe_allocation_change(
                hidden_costs.allocation_change(before, after)
            )
            row = replace(row, note=f"timed under the system's allocator, as {change}")
        if row.verdict == "same":
            row = replace(row, joint_bounds=bounds(at_any_look(location, self.error_rate)))
        if row.verdict not in ("same", "faster") or not hidden_costs.calls_lacking(after):
            return row
        if row.verdict == "same" and self.stalling_row:
            note = f"too few calls to rule out the stalls that {self.stalling_row} has"
            return replace(row, verdict="unsure", note=note)
        return replace(row, has_few_calls=True)

    def _timed_row(self, before: Result, after: Result, logs: list[list[float]]) -> TimedRow:
        return TimedRow(before, after, self.run.after.settings, self.error_rate, self.margin, logs)


def _groups_of_alike_rows(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """Group the rows by their clock, threads, allocator and cost, as the first round had them."""

    def kind(pair: Pair) -> tuple[str, int, str]:
        return pair[0].rounds[0].clock, pair[0].case.threads or 0, pair[0].allocator or ""

    costs = {id(after): statistics.median(before.rounds[0].seconds) for before, after in pairs}
    group: list[Pair] = []
    for pair in sorted(pairs, key=lambda pair: (kind(pair), costs[id(pair[1])])):
        if group and (
            kind(pair) != kind(group[0])
            or costs[id(pair[1])] > _ALIKE_IN_COST * costs[id(group[0][1])]
        ):
            yield group
            group = []
        group.append(pair)
    if group:
        yield group
