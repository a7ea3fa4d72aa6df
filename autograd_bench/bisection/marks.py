"""Whether the ends of a search differ, and which end a commit is like.

One wrong step ruins a search, so a step uses the intervals of the planned looks. It is wrong
with a chance of at most an eighth of a table's error rate, since only one of its sides can mislead.
"""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import replace

from autograd_bench.bisection.state import Mark, Symptom
from autograd_bench.comparison import from_turns
from autograd_bench.comparison.evidence import TurnsEvidence, may_be_timed
from autograd_bench.comparison.gate import Gate
from autograd_bench.plan.case import Allocator
from autograd_bench.results.records import Result, Run
from autograd_bench.stats import values
from autograd_bench.stats.intervals import Interval, at_look, at_one_look
from autograd_bench.stats.noise import FEWEST_PARENTS
from autograd_bench.stats.ratios import exact_speedup, log_ratios, shared_rounds
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, Reason, judge

# Of the ends' slowdown. A commit within this of an end must not be taken for the other end. Between
# the two either mark is true enough, or a commit with half of the slowdown could never be judged.
_LEEWAY = 0.25
# A failure that took some rounds to show may take longer the next time.
_PATIENCE = 3
_SHARE_OF_THE_ERROR_RATE = 0.25
# A search follows the time of typical calls, which these rows have not changed.
_OF_NO_TYPICAL_CALL = (Reason.STALLS, Reason.OTHER_THREADS, Reason.FEW_CALLS)
USUALLY_SOUGHT = Gate(["slower", "broken", "differs"])


def _interval_so_far(
    evidence: TurnsEvidence, before: Result, after: Result, error_rate: float
) -> Interval:
    if counted := exact_speedup(before, after):
        return counted
    if (location := evidence.location(before, after)).count < FEWEST_PARENTS:
        return Interval(location.centre, math.inf)
    return at_look(location, _SHARE_OF_THE_ERROR_RATE * error_rate)


def _size_of_change(evidence: TurnsEvidence, before: Result, after: Result) -> Interval:
    """Return the size of a row's change. A count is taken as it is, since it would not vary."""
    if counted := exact_speedup(before, after):
        return Interval(counted.estimate, 0)
    return at_one_look(evidence.location(before, after), TABLE_ERROR_RATE)


def _rounds_begun(run: Run) -> int:
    return len({reading.round for reading in run.before.readings})


def symptom_of(
    run: Run, sought: Gate = USUALLY_SOUGHT, is_last_chance: bool = False
) -> Symptom | None:
    """Return the plainest change for the worse, of those that are sought.

    A slowdown counts only once its size is known well enough, or when the budget has ended.
    """
    rows = from_turns.comparison(run, run.margin).rows
    for verdict in ("broken", "differs"):
        for compared, after in zip(rows, run.after.results, strict=True):
            if compared.verdict == verdict and verdict in sought.fail_on:
                failure = after.status, after.message
                return Symptom(after.case, verdict, None, *failure, _rounds_begun(run))
    for before, after in run.pairs if "memory" in sought.fail_on else ():
        if may_be_timed(before, after) and after.memory_beyond(before, sought.tolerance):
            return Symptom(after.case, "memory", tolerance=sought.tolerance)
    if "slower" not in sought.fail_on:
        return None
    evidence = TurnsEvidence(run, run.margin)
    slower = {row.row for row in rows if row.verdict == "slower"}
    slowdowns = []
    for before, after in (p for p in run.pairs if p[0].is_measured and may_be_timed(*p)):
        size = _size_of_change(evidence, before, after)
        so_far = _interval_so_far(evidence, before, after, evidence.criteria.error_rate)
        is_sized = judge(so_far, run.margin) == "slower" and size.radius <= _LEEWAY * -size.estimate
        if is_sized or (is_last_chance and after.case.row in slower):
            slowdowns.append((size.estimate, before, after))
    if not slowdowns:
        return None
    estimate, before, after = min(slowdowns, key=lambda slowdown: slowdown[0])
    calls = [before.operator_calls or 0, after.operator_calls or 0]
    tells_the_ends_apart = all(calls) and calls[0] != calls[1]
    symptom = Symptom(after.case, "slower", math.exp(estimate))
    return replace(symptom, operator_calls=calls) if tells_the_ends_apart else symptom


def is_no_worse(run: Run) -> bool:
    """Tell whether every row is known to be no slower, so that no symptom can show."""
    evidence = TurnsEvidence(run, run.margin)
    decisions = (evidence.decision(*pair) for pair in run.pairs if may_be_timed(*pair))
    return all(
        d.verdict in ("same", "faster") or d.reason in _OF_NO_TYPICAL_CALL for d in decisions
    )


def describe_hidden_cost(run: Run) -> str | None:
    """Describe a row that got worse in a way that its typical calls do not show, if any."""
    rows = (row for row in from_turns.comparison(run, run.margin).rows if row.suspected)
    return next((f"{row.row}: {row.note}" for row in rows), None)


def followed_pair(run: Run, symptom: Symptom) -> tuple[Result, Result]:
    """Return the baseline's and the candidate's results for the case that the search follows."""
    return next(pair for pair in run.pairs if pair[0].case == symptom.case)


def allocator_of(run: Run, symptom: Symptom) -> Allocator | None:
    """Return the allocator's policy under which a symptom showed, if that is not the run's."""
    rounds = shared_rounds(*followed_pair(run, symptom))
    return rounds[0][1].allocator if rounds else None


def looks_bad(run: Run, symptom: Symptom) -> bool:
    """Guess whether the commit has the followed slowdown."""
    before, after = followed_pair(run, symptom)
    if not (symptom.speedup and before.rounds):
        return False
    return statistics.fmean(log_ratios(before, after)) < math.log(symptom.speedup) / 2


def mark(run: Run, symptom: Symptom) -> Mark | None:
    """Mark a candidate as good or bad, or return None while more rounds are needed.

    It is safe to ask after every round.
    """
    before, after = followed_pair(run, symptom)
    if before.status != "ok":
        return "skip"
    if symptom.verdict == "memory":
        has_grown = after.memory_beyond(before, symptom.tolerance) if after.status == "ok" else None
        return "skip" if has_grown is None else "bad" if has_grown else "good"
    if symptom.speedup:
        return _mark_a_slowdown(run, before, after, symptom.speedup)
    if symptom.verdict == "differs":
        if values.difference(before, after):
            return "bad"
        unchecked = values.why_unchecked(before, after)
        if after.status != "ok" or (unchecked and unchecked.is_worth_a_warning):
            return "skip"
    elif after.status != "ok":
        return "bad" if _fails_alike(after, symptom) else "skip"
    has_lasted = len(before.rounds) >= _PATIENCE * symptom.rounds
    return "good" if has_lasted else None if may_be_timed(before, after) else "skip"


def _mark_a_slowdown(run: Run, before: Result, after: Result, speedup: float) -> Mark | None:
    if not may_be_timed(before, after):
        return "skip"
    if counted := exact_speedup(before, after):
        return _mark_by_time(Interval(counted.estimate, 0), speedup)
    if not before.rounds:
        return None
    # A step asks about one row, which so has the whole error rate.
    so_far = _interval_so_far(TurnsEvidence(run, run.margin), before, after, TABLE_ERROR_RATE)
    return _mark_by_time(so_far, speedup)


def mark_by_count(run: Run, symptom: Symptom) -> Mark | None:
    """Return the end whose operator calls the commit has, unless its times so far deny that."""
    before, after = followed_pair(run, symptom)
    if not (symptom.operator_calls and before.rounds and may_be_timed(before, after)):
        return None
    like_in_time: Mark = "bad" if looks_bad(run, symptom) else "good"
    is_like_in_count = after.operator_calls == symptom.operator_calls[like_in_time == "bad"]
    return like_in_time if is_like_in_count else None


def mark_when_time_is_up(run: Run, symptom: Symptom) -> Mark | None:
    """Return `bad` for a commit that is `slower` by the usual verdict, and nearer the bad end."""
    rows = {compared.row: compared for compared in from_turns.comparison(run, run.margin).rows}
    return "bad" if rows[symptom.case.row].verdict == "slower" and looks_bad(run, symptom) else None


def _fails_alike(result: Result, symptom: Symptom) -> bool:
    """Tell whether two failures are the same, ignoring numbers that move from commit to commit."""
    if result.status in ("timeout", "out-of-memory"):
        return result.status == symptom.status
    actual, expected = (
        (failure.status, re.sub(r"0x[0-9a-f]+|\d[\d.e+-]*", "", failure.message or ""))
        for failure in (result, symptom)
    )
    return actual == expected


def _mark_by_time(interval: Interval, speedup: float) -> Mark | None:
    """Return the end that a log speedup is like, or None while its interval allows both."""
    whole = math.log(speedup)
    if interval.estimate < whole / 2:
        return "bad" if interval.high < _LEEWAY * whole else None
    return "good" if interval.low > (1 - _LEEWAY) * whole else None
