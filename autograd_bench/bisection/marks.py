"""Whether the ends of a search differ, and which end a commit is like.

One wrong step ruins a search, so a step uses the interval that holds at every look. It is wrong
with a chance of at most an eighth of a table's error rate, since only one of its sides can mislead.
"""

from __future__ import annotations

import math
import re

from autograd_bench.bisection.state import Mark, Symptom
from autograd_bench.comparison import paired, pairing
from autograd_bench.results.records import PairedRun, Result
from autograd_bench.stats import values
from autograd_bench.stats.intervals import Interval, at_any_look, at_one_look
from autograd_bench.stats.ratios import locate_ratio, of_instructions
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, judge

# Of the ends' slowdown. A commit within this of an end must not be taken for the other end. Between
# the two either mark is true enough, or a commit with half of the slowdown could never be judged.
_LEEWAY = 0.25
# A failure that took some rounds to show may take longer the next time.
_PATIENCE = 3
_SHARE_OF_THE_ERROR_RATE = 0.25
# A search is for a change of many times the spread between rounds. This saves one round of five.
_PRIOR_PRECISION = 0.02


def _so_far(run: PairedRun, before: Result, after: Result) -> Interval:
    if counted := of_instructions(before, after):
        return counted
    error_rate = paired.row_error_rate(run) * _SHARE_OF_THE_ERROR_RATE
    return at_any_look(locate_ratio(before, after), error_rate, _PRIOR_PRECISION)


def _size(before: Result, after: Result) -> Interval:
    """Counting again would give the same, so a count is taken as it is."""
    if counted := of_instructions(before, after):
        return Interval(counted.estimate, 0)
    return at_one_look(locate_ratio(before, after), TABLE_ERROR_RATE)


def _timed(run: PairedRun) -> list[tuple[Result, Result]]:
    return [pair for pair in run.pairs if pair[0].is_measured and pairing.may_be_timed(*pair)]


def _rounds_begun(run: PairedRun) -> int:
    return len({reading.round for reading in run.before.readings})


def symptom_of(run: PairedRun) -> Symptom | None:
    """The plainest change for the worse; a slowdown only once its size is known well enough."""
    rows = paired.compare(run, run.margin).rows
    for verdict in ("broken", "differs"):
        for compared, after in zip(rows, run.after.results, strict=True):
            if compared.verdict == verdict:
                failure = after.status, after.message
                return Symptom(after.case, verdict, None, *failure, _rounds_begun(run))
    slowdowns = {
        before.case: found.estimate
        for before, after in _timed(run)
        if judge(_so_far(run, before, after), run.margin) == "slower"
        for found in [_size(before, after)]
        if found.radius <= _LEEWAY * -found.estimate
    }
    if not slowdowns:
        return None
    worst = min(slowdowns, key=slowdowns.__getitem__)
    return Symptom(worst, "slower", math.exp(slowdowns[worst]))


def is_no_worse(run: PairedRun) -> bool:
    """Whether more rounds could show no symptom."""
    in_play = [pair for pair in run.pairs if pairing.may_be_timed(*pair)]
    return all(
        before.is_measured and judge(_so_far(run, before, after), run.margin) in ("same", "faster")
        for before, after in in_play
    )


def hidden_cost(run: PairedRun) -> str | None:
    """A row that typical calls show no worse, although something else does."""
    rows = (row for row in paired.compare(run, run.margin).rows if not row.may_yet_be_decided)
    return next((f"{row.row}: {row.note}" for row in rows), None)


def followed(run: PairedRun, symptom: Symptom) -> tuple[Result, Result]:
    return next(pair for pair in run.pairs if pair[0].case == symptom.case)


def mark(run: PairedRun, symptom: Symptom) -> Mark | None:
    """None while more rounds are needed. It is safe to ask after every round."""
    before, after = followed(run, symptom)
    if before.status != "ok":
        return "skip"
    if symptom.speedup:
        if not pairing.may_be_timed(before, after):
            return "skip"
        if before.instructions:
            return _by_time(_size(before, after), symptom.speedup)
        return _by_time(_so_far(run, before, after), symptom.speedup) if before.rounds else None
    if symptom.verdict == "differs":
        if values.difference(before, after):
            return "bad"
        if after.status != "ok" or values.doubt(before, after):
            return "skip"
    elif after.status != "ok":
        return "bad" if _fails_alike(after, symptom) else "skip"
    has_lasted = len(before.rounds) >= _PATIENCE * symptom.rounds
    return "good" if has_lasted else None if pairing.may_be_timed(before, after) else "skip"


def _fails_alike(result: Result, symptom: Symptom) -> bool:
    """But for numbers, such as a line's or an error's size, which move from commit to commit."""
    if result.status in ("timeout", "out-of-memory"):
        return result.status == symptom.status
    found, expected = (
        (failure.status, re.sub(r"0x[0-9a-f]+|\d[\d.e+-]*", "", failure.message or ""))
        for failure in (result, symptom)
    )
    return found == expected


def _by_time(found: Interval, speedup: float) -> Mark | None:
    whole = math.log(speedup)
    if found.estimate < whole / 2:
        return "bad" if found.high < _LEEWAY * whole else None
    return "good" if found.low > (1 - _LEEWAY) * whole else None
