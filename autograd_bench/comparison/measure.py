"""`ab`: two builds, timed in turns until each row is decided."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from autograd_bench.comparison import paired, table, two_builds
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
from autograd_bench.results.records import PairedRun

DEFAULT_BUDGET, _QUICK_BUDGET = 600, 120
_ROUNDS_FOR_FIXED_CALLS = 8


@dataclass(frozen=True, kw_only=True)
class AbRequest(two_builds.TwoBuildsRequest):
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
    interpreters, workloads = request.interpreters(), console.chosen_workloads(request)
    setup = claim_machine(request, interpreters)
    with (
        writing.claimed(request.output) as output,
        Pool(setup, interpreters, request.imports) as pool,
    ):
        started = pool.launcher.now()
        settings = setup.settings(request.most_rounds, request.num_iters)
        pool.launch_every_lane(len(workloads), request.most_rounds)
        jobs, sides = preflight.prepare(pool, request, workloads, settings, request.arguments)
        run = PairedRun(sides[0], sides[1], request.margin)
        planned, run = run, _resumed(stored, run, request) if stored else run
        warned_of = two_builds.announce(planned) if is_shown else []
        if is_shown and paired.would_gain_from_one_thread(run):
            console.note(paired.ONE_THREAD_ADVICE)
        try:
            with saving.as_it_grows(run, output, "ab", is_shown) as saver:
                stop = UntilDecided(run, started + request.seconds, setup.timeout)
                two_builds.measure(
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
    run.before.finished = run.after.finished = False


def _tell(saver: saving.Saver, stop: UntilDecided, is_shown: bool, step: Step) -> None:
    """A decided row is saved and shown at once."""
    run = stop.run
    decided = [match for match in stop.take_newly_decided() if match.can_run]
    is_first = not run.before.readings
    saver.report(replace(step, stage=f"{step.stage}{_undecided(stop)}"), bool(decided) or is_first)
    if not is_shown:
        return
    for match in decided:
        before, after = match.results
        row = paired.compare_row(run, before, after, stop.error_rate, run.margin)
        outcome = f"{row.verdict}, {table.ratio_text(row.speedup, row.bounds)}"
        console.note(f"verdict on {row.row}: {outcome}" + (f"; {row.note}" if row.note else ""))
    for result in step.results:
        if result.status != "ok":
            side = "before" if any(result is other for other in run.before.results) else "after"
            console.note(f"{side}: {result.case.row}: {result.status}: {result.message}")


def _undecided(stop: UntilDecided) -> str:
    count = sum(stop.is_open(match) and not match.results[0].instructions for match in stop.open)
    return f", {count} undecided" if count else ""
