"""Compares two builds that were timed in turns. Each round gives one log ratio."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from autograd_bench.results.records import PairedRun, Result, Round
from autograd_bench.stats import conditions, pairing
from autograd_bench.stats.intervals import Interval, Location, at_any_look, at_one_look, locate
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, ComparedRow, Comparison, judge
from autograd_bench.units import format_duration

# A row's error rate is split between stopping early, at any round, and one look at the very end.
# That last interval is about 40% narrower than one that has to hold at every round.
_SHARE_FOR_STOPPING_EARLY = 0.25
# With fewer rounds, their spread says too little to forecast from.
_FEWEST_ROUNDS_TO_FORECAST = 3
_MOST_ROUNDS_TO_FORECAST = 2000


def round_log_ratio(before: Round, after: Round) -> float:
    """The log speedup in one pair of workers.

    Neighbouring slices meet the machine in the same state. Two such pairs, in opposite orders, make
    an ABBA group, which also cancels a trend and the cost of going first. The middle half of the
    groups is kept: the others met a burst of other work on one side.
    """
    ratios = [
        math.log(statistics.median(old) / statistics.median(new))
        for old, new in zip(before.slices, after.slices, strict=True)
    ]
    groups = sorted(statistics.fmean(ratios[i : i + 2]) for i in range(0, len(ratios), 2))
    cut = (len(groups) + 1) // 4
    return statistics.fmean(groups[cut : len(groups) - cut])


def locate_ratio(before: Result, after: Result) -> Location:
    """Untrimmed: pairing has dealt with bursts, and trimming would widen intervals by a fifth."""
    ratios = [round_log_ratio(*pair) for pair in zip(before.rounds, after.rounds, strict=True)]
    return locate(ratios, trimmed_share=0)


def row_error_rate(run: PairedRun) -> float:
    in_play = sum(pairing.may_be_timed(*pair) for pair in run.pairs)
    return TABLE_ERROR_RATE / max(1, in_play)


def is_decided(location: Location, error_rate: float, margin: float) -> bool:
    """Whether sampling may stop. It is safe to ask after every round."""
    return judge(at_any_look(location, error_rate * _SHARE_FOR_STOPPING_EARLY), margin) != "unsure"


def interval(location: Location, error_rate: float, margin: float, finished: bool) -> Interval:
    """The interval of a row that was sampled until `is_decided` at `margin`, or to the end."""
    if finished and not is_decided(location, error_rate, margin):
        return at_one_look(location, error_rate * (1 - _SHARE_FOR_STOPPING_EARLY))
    return at_any_look(location, error_rate * _SHARE_FOR_STOPPING_EARLY)


def compare(run: PairedRun, margin: float) -> Comparison:
    error_rate = row_error_rate(run)
    rows = [
        pairing.without_timing(old.case.row, old, new)
        or _by_rounds(run, old, new, error_rate, margin)
        for old, new in run.pairs
    ]
    unsure = any(row.verdict == "unsure" for row in rows)
    advice = "For the unsure rows, raise --budget or select fewer cases." if unsure else None
    warnings = list(conditions.paired_warnings(run))
    return Comparison(run.before, run.after, rows, margin, warnings, advice, run.seconds)


def _by_rounds(
    run: PairedRun, before: Result, after: Result, error_rate: float, margin: float
) -> ComparedRow:
    location = locate_ratio(before, after)
    found = interval(location, error_rate, run.margin, run.finished)
    compared = pairing.with_timing(before, after, found, margin)
    if compared.verdict != "unsure":
        return compared
    rounds = len(before.rounds)
    needed = _rounds_to_decide(location, rounds, error_rate, margin)
    if needed is None:
        return replace(compared, note="too near the threshold to decide")
    seconds_a_round = run.seconds / max(len(result.rounds) for result in run.before.results)
    amount = "about" if rounds >= _FEWEST_ROUNDS_TO_FORECAST else "at least"
    more = format_duration((needed - rounds) * seconds_a_round)
    return replace(compared, note=f"needs {amount} {more} more")


def _rounds_to_decide(
    location: Location, rounds: int, error_rate: float, margin: float
) -> int | None:
    """In all, if the estimate and the spread between rounds stay as they are."""
    if rounds < _FEWEST_ROUNDS_TO_FORECAST:
        return _FEWEST_ROUNDS_TO_FORECAST + 2
    total = rounds
    while total < _MOST_ROUNDS_TO_FORECAST:
        total += 1 + total // 10
        growth = total / rounds
        later = Location(location.centre, location.variance / growth, int(location.kept * growth))
        if judge(interval(later, error_rate, margin, finished=True), margin) != "unsure":
            return total
    return None
