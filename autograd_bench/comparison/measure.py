"""`ab`: builds, timed in turns until each row is decided."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from autograd_bench.comparison import changes, in_turns, paired, table
from autograd_bench.comparison.stopping import UntilDecided
from autograd_bench.engine import preflight
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.schedule import Step
from autograd_bench.engine.setup import claim_machine
from autograd_bench.errors import InputError
from autograd_bench.output import console, saving
from autograd_bench.plan import validation
from autograd_bench.plan.request import checked
from autograd_bench.results import likeness, writing
from autograd_bench.results.records import PairedRun, Result

DEFAULT_BUDGET, _QUICK_BUDGET = 600, 120
_ROUNDS_FOR_FIXED_CALLS = 8


@dataclass(frozen=True, kw_only=True)
class AbRequest(in_turns.BuildsRequest):
    num_iters: int | None = checked(validation.whole_number(0))
    output: Path | None = None

    @property
    def compares_statements(self) -> bool:
        return len(set(self.stmt)) > 1 and not self.names_a_build

    @property
    def seconds(self) -> float:
        if self.budget or self.num_iters is not None:
            return self.budget or math.inf
        return _QUICK_BUDGET if self.quick else DEFAULT_BUDGET

    @property
    def most_rounds(self) -> int:
        if self.num_iters is None:
            return self.rounds or validation.MOST_ROUNDS
        return min(self.rounds or _ROUNDS_FOR_FIXED_CALLS, self.num_iters)


def measure(
    request: AbRequest,
    stored: PairedRun | None = None,
    deliver: Callable[[PairedRun, list[str]], None] | None = None,
    is_shown: bool = True,
) -> PairedRun:
    """`deliver` gets the run, and the warnings given so far. It does so after an interruption too,
    since the intervals hold whenever the sampling stops.
    """
    workloads = console.chosen_workloads(request)
    if request.output:
        writing.Output(request.output)  # a bad one is refused before any install
    interpreters = request.interpreters(is_shown)
    setup = claim_machine(request, interpreters)
    with (
        writing.claimed(request.output) as output,
        Pool(setup, interpreters, request.imports) as pool,
    ):
        started = pool.launcher.now()
        settings = setup.settings(request.most_rounds, request.num_iters)
        pool.launch_every_lane(len(workloads), request.most_rounds)
        found = preflight.identify(pool)
        jobs, (before, after, *further) = preflight.prepare(
            pool, request, workloads, settings, request.arguments, found
        )
        planned = PairedRun(before, after, request.margin, further=further)
        run = _resumed(stored, planned, request) if stored else planned
        changes.record(pool, jobs, planned, found)
        warned_of = in_turns.announce(planned) if is_shown else []
        if is_shown and paired.would_gain_from_one_thread(run):
            console.note(paired.ONE_THREAD_ADVICE)
        try:
            with saving.as_it_grows(run, output, "ab", is_shown) as saver:
                stop = UntilDecided(run, started + request.seconds, setup.timeout)
                in_turns.measure(
                    pool, jobs, run, stop, partial(_tell, saver, stop, is_shown), started
                )
        finally:
            if deliver and (run.finished or any(r.is_measured for r in run.before.results)):
                deliver(run, warned_of)
    return run


def _resumed(stored: PairedRun, planned: PairedRun, request: AbRequest) -> PairedRun:
    if stored.margin != planned.margin:
        raise InputError(
            f"cannot resume {request.output}: its rows were sampled for --threshold "
            f"{100 * stored.margin:g}; `compare --threshold` shows them at another"
        )
    if len(stored.sides) != len(planned.sides):
        raise InputError(f"cannot resume {request.output}: it compares {len(stored.sides)} builds")
    for old, new in zip(stored.sides, planned.sides, strict=True):
        if old.settings.calls is None:  # or the rounds say how the calls are dealt out
            old.settings = replace(old.settings, rounds=new.settings.rounds)
        if obstacle := likeness.obstacle_to_resuming(old, new):
            raise InputError(f"cannot resume {request.output}: {obstacle}")
    reopen(stored)
    return stored


def reopen(run: PairedRun) -> None:
    """A comparison that has ended has spent its last look, on the rounds that it had then."""
    for result in (result for side in run.sides for result in side.results):
        if run.finished and result.last_look is None:
            result.last_look = len(result.rounds)
    for side in run.sides:
        side.finished = False


def _tell(saver: saving.Saver, stop: UntilDecided, is_shown: bool, step: Step) -> None:
    """A decided row is saved and shown at once."""
    run = stop.run
    decided = stop.take_newly_decided()
    is_first = not run.before.readings
    saver.report(replace(step, stage=f"{step.stage}{_undecided(stop)}"), bool(decided) or is_first)
    if not is_shown:
        return
    for before, after in decided:
        row = paired.compare_row(run, before, after, stop.error_rate, run.margin)
        name = f"{row.row} on {_side_of(run, after)}" if run.further else row.row
        outcome = f"{row.verdict}, {table.ratio_text(row.speedup, row.bounds)}"
        console.note(f"verdict on {name}: {outcome}" + (f"; {row.note}" if row.note else ""))
    for result in step.results:
        if result.status != "ok":
            side = _side_of(run, result)
            console.note(f"{side}: {result.case.row}: {result.status}: {result.message}")


def _side_of(run: PairedRun, result: Result) -> str:
    sides = zip(run.labels if run.further else ("before", "after"), run.sides, strict=True)
    return next(name for name, side in sides if any(result is own for own in side.results))


def _undecided(stop: UntilDecided) -> str:
    timed = (match for match in stop.open if match.can_run and not match.results[0].instructions)
    count = sum(len(match.contestants) - 1 for match in timed)
    return f", {count} undecided" if count else ""
