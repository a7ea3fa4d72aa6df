"""The comparison of builds that were timed in turns."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Mapping
from dataclasses import replace

from autograd_bench.comparison import coverage, needs
from autograd_bench.comparison.evidence import Pair, TurnsEvidence
from autograd_bench.comparison.records import ComparedRow, Comparison, Forecast
from autograd_bench.comparison.rows import Case, decided, describe_unchecked
from autograd_bench.engine.schedule import Capacity
from autograd_bench.output import conditions
from autograd_bench.plan.case import Row
from autograd_bench.results.records import Run
from autograd_bench.stats.intervals import LOOKS, Interval
from autograd_bench.stats.verdicts import Reason
from autograd_bench.units import counted, format_duration

ONE_THREAD_ADVICE = "Unless the change is about threads, --num-threads 1 decides much sooner."
HOW_AB_GOES_ON = "ab --resume with a further --budget adds to a saved comparison"
# The rest of the unsure rows tend to lie at the threshold, and would make the forecast hours.
_SHARE_TO_FORECAST = 0.7
# About half of the rows miss their verdict at the look where they should get it.
_FOR_A_FURTHER_LOOK = 1.5
_FOR_WANT_OF_TIME = (Reason.NOT_TIMED, Reason.FEW_ROUNDS, Reason.WIDE_INTERVAL)


def comparison(
    run: Run,
    margin: float,
    how_to_go_on: str = HOW_AB_GOES_ON,
    only: Collection[Row] | None = None,
    saved_times: Mapping[Row, Interval] | None = None,
) -> Comparison:
    """Judge the rows of a paired run, and add the table's warnings and its forecast."""
    turns = TurnsEvidence(run, margin, only, saved_times)
    rows: list[ComparedRow] = []
    unsure: list[Pair] = []
    missed: list[str] = []
    for side, label in zip(run.sides[1:], run.labels[1:], strict=True):
        pairs = zip(run.before.results, side.results, strict=True)
        chosen = [pair for pair in pairs if only is None or pair[0].case.row in only]
        own = decided([Case(p[0].case.row, *p, turns.about(*p)) for p in chosen], turns.criteria)
        unsure += [p for p, row in zip(chosen, own, strict=True) if row.reason in _FOR_WANT_OF_TIME]
        missed += filter(None, [coverage.warning(side, own)])
        rows += [replace(row, build=label) for row in own]
    warnings = list(dict.fromkeys([*missed, *conditions.paired_warnings(run)]))
    warnings += describe_unchecked(rows, are_warnings=True)
    builds = dict(zip(run.labels, run.sides, strict=True)) if run.further else {}
    forecast = _forecast(turns, unsure)
    advice = _advice(run, unsure, forecast, how_to_go_on) if unsure else None
    whole = Comparison(run.before, run.after, rows, margin, warnings, advice, run.seconds, builds)
    return replace(
        whole,
        forecast=forecast,
        how_to_go_on=how_to_go_on,
        may_have_missed=bool(missed),
        samples=run,
    )


def would_gain_from_one_thread(run: Run) -> bool:
    """Tell whether one thread would let rounds run side by side, and in CPU time."""
    settings = run.after.settings
    return (
        settings.threads == run.before.settings.threads > 1
        and run.after.device.kind == "cpu"
        and settings.calls is None
        and not any(result.case.threads for result in run.after.results)
    )


def _forecast(turns: TurnsEvidence, unsure: list[Pair]) -> Forecast | None:
    """Return the time in which most of these rows would be decided, or None if few ever will."""
    lacking = ((pair, needs.shortfall(turns, pair, turns.decision(*pair))) for pair in unsure)
    rows = [(pair, own.parents) for pair, own in lacking if own and pair[1].status]
    hopeful = sorted((row for row in rows if row[1] < LOOKS[-2]), key=lambda row: row[1])
    if not hopeful:
        return None
    enough = hopeful[int(_SHARE_TO_FORECAST * len(hopeful))][1]
    work = [(pair, min(parents, enough)) for pair, parents in rows]
    readings = turns.run.before.readings
    lanes = max((reading.lanes for reading in readings), default=1)
    start_up = statistics.median([r.start_up for r in readings if r.start_up] or [0.0])
    seconds = needs.seconds_for(turns, work, Capacity(lanes, start_up))
    reached = sum(parents <= enough for _, parents in rows)
    return Forecast(_FOR_A_FURTHER_LOOK * seconds, math.ceil(_SHARE_TO_FORECAST * reached))


def _advice(run: Run, unsure: list[Pair], forecast: Forecast | None, how_to_go_on: str) -> str:
    """Say what it would take to decide the rows that are unsure for want of time."""
    if run.before.settings.calls is not None:
        return "Without --num-iters, sampling goes on until each row is decided."
    if untimed := sum(not after.rounds for _, after in unsure):
        return f"There was no time for {counted(untimed, 'row')}; {how_to_go_on}."
    if not forecast:
        return "The unsure rows lie too near the threshold for more time to decide them."
    which = f"the {counted(len(unsure), 'unsure row')}".replace("the 1 ", "the ")
    if forecast.rows < len(unsure):
        which = f"{forecast.rows} of {which}"
    advice = (
        f"About {format_duration(forecast.seconds)} more should decide {which}; {how_to_go_on}."
    )
    return f"{advice} {ONE_THREAD_ADVICE}" if would_gain_from_one_thread(run) else advice
