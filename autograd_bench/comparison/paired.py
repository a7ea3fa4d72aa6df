"""Compares builds that were timed in turns. Each round gives one log ratio."""

from __future__ import annotations

from dataclasses import replace

from autograd_bench.comparison import hidden_costs, pairing
from autograd_bench.comparison.hidden_costs import Doubt, TimedRow
from autograd_bench.output import conditions
from autograd_bench.results.records import PairedRun, Result
from autograd_bench.stats.intervals import Interval, Location, at_any_look, at_one_look
from autograd_bench.stats.ratios import locate_ratio, looks_same
from autograd_bench.stats.summary import log_times
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, ComparedRow, Comparison, Verdict, judge
from autograd_bench.units import format_duration

# A row's error rate is split between stopping early, at any round, and one look at the very end.
# That last interval is about 40% narrower than one that has to hold at every round.
_SHARE_FOR_STOPPING_EARLY = 0.25
# With fewer rounds, their spread says too little to forecast from.
_FEWEST_ROUNDS_TO_FORECAST, _FEWEST_ROUNDS_FOR_A_VERDICT = 3, 5
_MOST_ROUNDS_TO_FORECAST = 2000
# Rounds that run side by side end together, so the pace shows only over several.
_RECENT_ROUNDS = 8
_TOO_FEW_CALLS = "too few calls to rule out a rare stall; raise --budget and --timeout"
ONE_THREAD_ADVICE = "Unless the change is about threads, --num-threads 1 decides much sooner."


def row_error_rate(run: PairedRun) -> float:
    return share_of_the_error_rate(run, sum(pairing.may_be_timed(*pair) for pair in run.pairs))


def share_of_the_error_rate(run: PairedRun, rows_in_play: int) -> float:
    elsewhere = run.before.rows_elsewhere * (len(run.sides) - 1)
    return TABLE_ERROR_RATE / max(1, rows_in_play + elsewhere)


def is_decided(location: Location, error_rate: float, margin: float) -> bool:
    """Whether sampling may stop. It is safe to ask after every round."""
    return judge(at_any_look(location, error_rate * _SHARE_FOR_STOPPING_EARLY), margin) != "unsure"


def interval(location: Location, error_rate: float, margin: float, is_last_look: bool) -> Interval:
    """The interval of a row that was sampled until `is_decided` at `margin`, or to the end."""
    if is_last_look and not is_decided(location, error_rate, margin):
        return at_one_look(location, error_rate * (1 - _SHARE_FOR_STOPPING_EARLY))
    return at_any_look(location, error_rate * _SHARE_FOR_STOPPING_EARLY)


def _has_its_last_look(run: PairedRun, result: Result) -> bool:
    """There is only one. The rounds that a resumed comparison adds have the sequence alone."""
    return run.finished if result.last_look is None else result.last_look == len(result.rounds)


def verdict_so_far(
    run: PairedRun, before: Result, after: Result, error_rate: float
) -> tuple[Verdict, Doubt | None]:
    """The verdict on typical calls, and why it cannot stand."""
    is_last_look = _has_its_last_look(run, before)
    found = interval(locate_ratio(before, after), error_rate, run.margin, is_last_look)
    verdict = judge(found, run.margin)
    if verdict == "unsure":
        return verdict, None
    return verdict, hidden_costs.doubt(
        verdict, _timed_row(run, before, after, error_rate, run.margin)
    )


def _timed_row(
    run: PairedRun, before: Result, after: Result, error_rate: float, margin: float
) -> TimedRow:
    logs = [log_times(before), log_times(after)]
    return TimedRow(before, after, run.after.settings, error_rate, margin, logs)


def compare(run: PairedRun, margin: float) -> Comparison:
    error_rate, rows = row_error_rate(run), []
    for side, label in zip(run.sides[1:], run.labels[1:], strict=True):
        of_side = [
            pairing.without_timing(old.case.row, old, new, margin)
            or compare_row(run, old, new, error_rate, margin)
            for old, new in run.pairs_of(side)
        ]
        rows += [replace(row, build=label) for row in pairing.without_bystanders(of_side, side)]
    warnings = list(conditions.paired_warnings(run))
    builds = dict(zip(run.labels, run.sides, strict=True)) if run.further else {}
    return Comparison(
        run.before, run.after, rows, margin, warnings, _advice(run, rows), run.seconds, builds
    )


def would_gain_from_one_thread(run: PairedRun) -> bool:
    """Rounds then run side by side, and in CPU time, which other load hardly moves."""
    settings = run.after.settings
    is_like = settings.threads == run.before.settings.threads
    return (
        is_like
        and settings.threads > 1
        and run.after.device.kind == "cpu"
        and settings.calls is None
        and not any(result.case.threads for result in run.after.results)
    )


def _advice(run: PairedRun, rows: list[ComparedRow]) -> str | None:
    if not any(row.verdict == "unsure" and row.may_yet_be_decided for row in rows):
        return None
    settings = run.before.settings
    if settings.calls is not None:
        return "Without --num-iters, sampling goes on until each row is decided."
    rounds = max(len(result.rounds) for result in run.before.results)
    limit = "--rounds" if rounds >= settings.rounds else "--budget"
    fewer = " or select fewer cases" if len(rows) > 1 else ""
    advice = f"For the unsure rows, raise {limit}{fewer}; `ab --resume` adds to a saved comparison."
    if rounds < _FEWEST_ROUNDS_FOR_A_VERDICT:
        advice = f"A verdict usually takes five rounds or more. {advice}"
    return f"{advice} {ONE_THREAD_ADVICE}" if would_gain_from_one_thread(run) else advice


def compare_row(
    run: PairedRun, before: Result, after: Result, error_rate: float, margin: float
) -> ComparedRow:
    location = locate_ratio(before, after)
    found = interval(location, error_rate, run.margin, _has_its_last_look(run, before))
    compared = pairing.with_timing(found, _timed_row(run, before, after, error_rate, margin))
    if compared.verdict in ("same", "faster") and hidden_costs.could_miss_a_stall(after):
        compared = replace(compared, note=_TOO_FEW_CALLS)
        # A rare stall can undo 2%, but seldom a gain. And --num-iters asks for so few calls.
        if compared.verdict == "same" and run.after.settings.calls is None:
            return replace(compared, verdict="unsure")
    if compared.verdict != "unsure" or compared.note:
        return compared
    rounds = len(before.rounds)
    needed = _rounds_to_decide(location, rounds, error_rate, margin, before.last_look is None)
    if needed is None:
        return replace(compared, note="too near the threshold to decide", is_forecast=True)
    seconds = (needed - rounds) * _seconds_a_round(run, before.shard)
    if rounds >= _FEWEST_ROUNDS_TO_FORECAST and looks_same(before, after, margin=margin):
        seconds = max(seconds, hidden_costs.seconds_to_rule_out_a_stall(after))
    more = format_duration(seconds)
    purpose = "" if rounds >= _FEWEST_ROUNDS_TO_FORECAST else " for a useful interval"
    return replace(compared, note=f"needs about {more} more{purpose}", is_forecast=True)


def _seconds_a_round(run: PairedRun, shard: int | None) -> float:
    """Lately: the first round also checks the cases, and the later ones have fewer rows."""
    overall = run.seconds / max(len(result.rounds) for result in run.before.results)
    ends = {r.round: r.began + r.seconds for r in run.before.readings if r.shard == shard}
    recent = sorted(ends.values())[-_RECENT_ROUNDS - 1 :]
    # A pause before --resume would count too, which the overall pace leaves out.
    return (
        min((recent[-1] - recent[0]) / max(1, len(recent) - 1) or overall, overall)
        if ends
        else overall
    )


def _rounds_to_decide(
    location: Location, rounds: int, error_rate: float, margin: float, has_last_look: bool
) -> int | None:
    """In all, if the estimate and the spread between rounds stay as they are."""
    if rounds < _FEWEST_ROUNDS_TO_FORECAST:
        return _FEWEST_ROUNDS_FOR_A_VERDICT
    total = rounds
    while total < _MOST_ROUNDS_TO_FORECAST:
        total += 1 + total // 10
        growth = total / rounds
        later = Location(location.centre, location.variance / growth, int(location.kept * growth))
        if judge(interval(later, error_rate, margin, has_last_look), margin) != "unsure":
            return total
    return None
