"""Gathers what the checks and the rounds in turns say of each row, for `decide` to judge."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from autograd_bench.comparison import hidden_costs
from autograd_bench.plan.case import Row
from autograd_bench.results import likeness
from autograd_bench.results.records import Result, Run
from autograd_bench.stats import noise, ratios, values
from autograd_bench.stats.intervals import Interval, Location
from autograd_bench.stats.verdicts import (
    TABLE_ERROR_RATE,
    Criteria,
    Decision,
    Evidence,
    Outcome,
    Reason,
    Timing,
    decide,
)

Pair = tuple[Result, Result]
"""The baseline's and a candidate's result for one case."""

# Rows share their noise if their calls' times lie within this factor of each other.
_ALIKE_IN_COST = 100


def from_checks(before: Result | None, after: Result | None) -> Evidence:
    """Return what is known of a row without any rounds, which includes an exact metric."""
    evidence = Evidence(_outcome(before), _outcome(after))
    if not (before and after):
        return evidence
    evidence = replace(evidence, failed_checks=before.failed_checks)
    if likeness.was_redefined(before, after):
        unknown = Timing(Interval(0.0, math.inf), obstacle=Reason.EDITED_BENCHMARK)
        return replace(evidence, timing=unknown)
    counted = ratios.exact_speedup(before, after)
    return replace(
        evidence,
        timing=Timing(counted, is_exact=True) if counted else None,
        are_unlike=bool(likeness.case_differences(before, after)),
        values_differ=bool(values.difference(before, after)),
    )


def _outcome(result: Result | None) -> Outcome:
    return "absent" if not result or result.is_absent else result.status or "untried"


def may_be_timed(before: Result, after: Result) -> bool:
    """Tell whether the row's verdict still depends on its times."""
    evidence = from_checks(before, after)
    may_both_run = {evidence.before, evidence.after} <= {"untried", "ok"}
    return may_both_run and not evidence.are_unlike and not evidence.values_differ


class TurnsEvidence:
    """The evidence about the rows of a paired run, with the noise as it was when this was made."""

    def __init__(
        self,
        run: Run,
        margin: float,
        rows: Collection[Row] | None = None,
        saved_times: Mapping[Row, Interval] | None = None,
    ) -> None:
        """Fit the noise to a run's rows, or to those that a filter has picked.

        A change that `saved_times` show, and the turns do not, may lie outside the kept builds.
        """
        self.run, self._saved_times = run, saved_times or {}
        pairs = (pair for pair in run.pairs if rows is None or pair[0].case.row in rows)
        in_play = [pair for pair in pairs if may_be_timed(*pair)]
        elsewhere = run.before.rows_elsewhere * (len(run.sides) - 1)
        self.criteria = Criteria(margin, TABLE_ERROR_RATE / max(1, len(in_play) + elsewhere))
        timed = [(before, after) for before, after in in_play if after.rounds]
        self._noise: dict[int, noise.Noise] = {}
        for group in _groups_of_alike_rows(timed):
            fitted = noise.fit([ratios.samples(*pair) for pair in group])
            self._noise |= {id(after): fitted for _, after in group}
        stalling = (p for p in timed if hidden_costs.shows_stalls(ratios.shared_rounds(*p), margin))
        self._stalling_shards = {after.shard for _, after in stalling}
        """Where a row stalls, no row with few calls is `same`."""

    def noise_of(self, after: Result) -> noise.Noise:
        """Return what parents and forks add to the rounds of the rows that are like this one."""
        return self._noise.get(id(after), noise.Noise())

    def location(self, before: Result, after: Result) -> Location:
        """Return the row's log speedup, with a variance that similar rows have helped to tell."""
        return noise.locate(ratios.samples(before, after), self.noise_of(after))

    def about(self, before: Result, after: Result) -> Evidence:
        """Return all that is known of one row."""
        settings, evidence = self.run.after.settings, from_checks(before, after)
        if not after.rounds:
            return replace(evidence, awaits_rounds=settings.calls != 0 or not after.status)
        rounds, location = ratios.shared_rounds(before, after), self.location(before, after)
        speedup_by = partial(
            hidden_costs.speedup_in_turns, rounds, location.centre, self.criteria.error_rate
        )
        retains = (rounds[0][1].allocator or settings.allocator) == "retain"
        timing = Timing(
            location,
            tuple(hidden_costs.other_costs(before, after, settings, speedup_by)),
            page_faults=hidden_costs.page_faults(before, after) if retains else 0.0,
            may_hide_stalls=after.shard in self._stalling_shards
            and bool(hidden_costs.calls_lacking(after)),
            saved_times=self._saved_times.get(after.case.row),
        )
        return replace(evidence, timing=timing)

    def decision(self, before: Result, after: Result) -> Decision:
        return decide(self.about(before, after), self.criteria)


def _groups_of_alike_rows(pairs: Sequence[Pair]) -> list[list[Pair]]:
    """Group the rows by their shard, clock, threads, allocator and cost in the first round."""

    def kind_and_cost(pair: Pair) -> tuple[tuple[object, ...], float]:
        first = ratios.shared_rounds(*pair)[0][0]
        kind = pair[1].shard or 0, first.clock, pair[0].case.threads or 0, first.allocator or ""
        return kind, statistics.median(first.slices[0])

    groups: list[list[Pair]] = []
    group_kind, least_cost = None, 0.0
    for (kind, cost), pair in sorted(((kind_and_cost(p), p) for p in pairs), key=lambda x: x[0]):
        if kind != group_kind or cost > _ALIKE_IN_COST * least_cost:
            groups.append([])
            group_kind, least_cost = kind, cost
        groups[-1].append(pair)
    return groups
