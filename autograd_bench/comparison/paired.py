"""The comparison of builds that were timed in turns."""

from __future__ import annotations

import statistics
from dataclasses import replace

from autograd_bench.comparison import coverage, needs, pairing
from autograd_bench.comparison.evidence import Evidence
from autograd_bench.engine.schedule import Capacity
from autograd_bench.output import conditions
from autograd_bench.results.records import Run
from autograd_bench.stats import pooling
from autograd_bench.stats.verdicts import ComparedRow, Comparison, Forecast
from autograd_bench.units import counted, format_duration

ONE_THREAD_ADVICE = "Unless the change is about threads, --num-threads 1 decides much sooner."
HOW_AB_GOES_ON = "`ab --resume` with a further --budget adds to a saved comparison."


def compare(run: Run, margin: float, how_to_go_on: str = HOW_AB_GOES_ON) -> Comparison:
    """Judge every row of a paired run, and add the table's warnings and its forecast."""
    evidence, rows = Evidence(run, margin), []
    missed: list[str] = []
    for side, label in zip(run.sides[1:], run.labels[1:], strict=True):
        per_side = [
            pairing.without_timing(old.case.row, old, new, margin) or evidence.row(old, new)
            for old, new in run.pairs_of(side)
        ]
        per_side = [
            _mark_if_not_timed_yet(row) if side.settings.calls is None else row for row in per_side
        ]
        missed += coverage.warnings(side, per_side)
        rows += [replace(row, build=label) for row in pairing.with_blame_on_one_api(per_side, side)]
    warnings = list(dict.fromkeys([*missed, *conditions.paired_warnings(run)]))
    builds = dict(zip(run.labels, run.sides, strict=True)) if run.further else {}
    forecast = _forecast_for_unsure_rows(evidence, rows)
    advice = _advice_on_unsure_rows(run, rows, forecast, how_to_go_on)
    return Comparison(
        run.before, run.after, rows, margin, warnings, advice, run.seconds, builds, forecast
    )


def _mark_if_not_timed_yet(row: ComparedRow) -> ComparedRow:
    is_untimed = row.note == pairing.NO_TIMED_CALLS
    return replace(row, verdict="unsure", note="not timed yet") if is_untimed else row


def would_gain_from_one_thread(run: Run) -> bool:
    """Tell whether one thread would let rounds run side by side, and in CPU time."""
    settings = run.after.settings
    is_like = settings.threads == run.before.settings.threads
    return (
        is_like
        and settings.threads > 1
        and run.after.device.kind == "cpu"
        and settings.calls is None
        and not any(result.case.threads for result in run.after.results)
    )


def _may_be_decided(row: ComparedRow) -> bool:
    return row.verdict == "unsure" and row.may_yet_be_decided


def _forecast_for_unsure_rows(evidence: Evidence, rows: list[ComparedRow]) -> Forecast | None:
    run = evidence.run
    unsure = [pair for pair, row in zip(run.pairs, rows, strict=True) if _may_be_decided(row)]
    wanted = [
        need
        for seed, (before, after) in enumerate(unsure)
        if after.rounds and (need := needs.next_need(evidence, before, after, seed))
    ]
    readings = run.before.readings
    lanes = max((reading.lanes for reading in readings), default=1)
    start_up = statistics.median([r.start_up for r in readings if r.start_up] or [0.0])
    return needs.table_forecast(wanted, Capacity(lanes, start_up))


def _advice_on_unsure_rows(
    run: Run, rows: list[ComparedRow], forecast: Forecast | None, how_to_go_on: str
) -> str | None:
    """Say what it would take to decide the unsure rows, or return None if there are none."""
    if not (unsure := sum(map(_may_be_decided, rows))):
        return None
    if run.before.settings.calls is not None:
        return "Without --num-iters, sampling goes on until each row is decided."
    if untimed := sum(_may_be_decided(row) and not row.speedup for row in rows):
        return f"There was no time for {counted(untimed, 'row')}; {how_to_go_on}"
    if not forecast:
        return "The unsure rows lie too near the threshold for more time to decide them."
    wait = format_duration(forecast.seconds)
    which = f"the {counted(unsure, 'unsure row')}".replace("the 1 ", "the ")
    if forecast.rows < unsure:
        which = f"{forecast.rows} of {which}"
    advice = f"About {wait} more should decide {which}; {how_to_go_on}"
    if min(len(after.rounds) for _, after in run.pairs if after.rounds) < pooling.FEWEST_ROUNDS:
        advice = f"A verdict takes four rounds or more. Allow at least {wait} more; {how_to_go_on}"
    return f"{advice} {ONE_THREAD_ADVICE}" if would_gain_from_one_thread(run) else advice
