"""`ab`: builds, timed in turns until each row is decided."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from autograd_bench.builds import unstored_flags
from autograd_bench.comparison import changes, gate, in_turns, paired, table
from autograd_bench.comparison.stopping import UntilDecided
from autograd_bench.engine import preflight
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.progress import Activity
from autograd_bench.engine.schedule import Probe
from autograd_bench.engine.setup import claim_machine
from autograd_bench.errors import InputError
from autograd_bench.output import console, saving
from autograd_bench.plan import validation
from autograd_bench.plan.request import checked
from autograd_bench.plan.selection import Job
from autograd_bench.results import likeness, writing
from autograd_bench.results.records import Result, Run
from autograd_bench.stats.verdicts import Verdict

DEFAULT_BUDGET, _QUICK_BUDGET = 600, 120
_ROUNDS_FOR_FIXED_CALLS = 8


@dataclass(frozen=True, kw_only=True)
class AbRequest(in_turns.BuildsRequest):
    num_iters: int | None = checked(validation.whole_number(0))
    output: Path | None = None
    fail_on: list[Verdict] = field(default_factory=list)
    explain: bool = False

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
    stored: Run | None = None,
    deliver: Callable[[Run, list[str]], None] | None = None,
    is_shown: bool = True,
    afterwards: Callable[[Pool, Sequence[Job], Run], None] | None = None,
) -> Run:
    """Time the request's builds, or add to the stored run.

    `deliver` gets the run and the warnings given so far, also after an interruption, since the
    intervals hold whenever the sampling stops. `afterwards` may add to the run before it is saved.
    """
    workloads = console.chosen_workloads(request)
    if request.output:
        writing.Output(request.output)  # a bad one is refused before any install
    interpreters = request.interpreters(is_shown)
    setup = claim_machine(request, interpreters)
    with (
        writing.claimed(request.output, None if stored else console.note) as output,
        Pool(setup, interpreters, request.imports) as pool,
    ):
        settings = setup.settings(request.most_rounds, request.num_iters)
        pool.launch_needed_lanes(len(workloads), request.most_rounds)
        descriptions = preflight.describe_builds(pool)
        # Only now, since a new build's first import compiles it, which belongs to its install.
        started = pool.launcher.now()
        jobs, planned = preflight.prepare(
            pool, request, workloads, settings, request.arguments, descriptions
        )
        planned.margin = request.margin
        run = _require_resumable(stored, planned, request) if stored else planned
        if output:
            unstored_flags.remember(planned.before, request.arguments)
        changes.record(pool, jobs, planned)
        warned_of = in_turns.announce(planned) if is_shown else []
        if is_shown and paired.would_gain_from_one_thread(run):
            console.note(paired.ONE_THREAD_ADVICE)
        try:
            with saving.as_it_grows(run, output, "ab", is_shown) as saver:
                until_decided(
                    pool,
                    jobs,
                    run,
                    started,
                    request.seconds,
                    saver,
                    is_shown,
                    gate.needs_intervals(request.fail_on),
                )
                if afterwards:
                    afterwards(pool, jobs, run)
        finally:
            if deliver and (run.finished or any(r.is_measured for r in run.before.results)):
                deliver(run, warned_of)
    return run


def _require_resumable(stored: Run, planned: Run, request: AbRequest) -> Run:
    """Return the stored run, ready to go on, or refuse if it is unlike the planned one."""
    if len(stored.sides) != len(planned.sides):
        raise InputError(f"cannot resume {request.output}: it compares {len(stored.sides)} builds")
    for old, new in zip(stored.sides, planned.sides, strict=True):
        if old.settings.calls is None:  # or the rounds say how the calls are dealt out
            old.settings = replace(old.settings, rounds=new.settings.rounds)
        if obstacle := likeness.obstacle_to_resuming(old, new):
            raise InputError(f"cannot resume {request.output}: {obstacle}")
    for side in stored.sides:
        side.finished = False
    stored.margin = planned.margin
    return stored


def until_decided(
    pool: Pool,
    jobs: Sequence[Job],
    run: Run,
    started: float,
    seconds: float,
    saver: saving.Saver,
    is_shown: bool,
    is_for_a_gate: bool,
    proof: Probe | None = None,
) -> None:
    """Time the rows for so many seconds from `started`, and save and show each verdict at once."""
    policy = UntilDecided(run, started + seconds, pool.setup.timeout, is_for_a_gate)
    in_turns.measure(
        pool,
        jobs,
        run,
        policy,
        partial(_save_and_announce_verdicts, saver, policy, is_shown),
        started,
        proof=proof,
    )


def _save_and_announce_verdicts(
    saver: saving.Saver, policy: UntilDecided, is_shown: bool, step: Activity
) -> None:
    """Save the run when due, show its progress, and print each new change or failure."""
    run, decided = policy.run, policy.take_newly_decided()
    if policy.undecided and run.before.readings:
        step = replace(step, stage=f"{step.stage}, {policy.undecided} undecided")
    rows = [(after, policy.evidence.row(before, after)) for before, after in decided]
    changed = [(after, row) for after, row in rows if row.verdict != "same"]
    saver.report(step, is_urgent=bool(changed) or not run.before.readings)
    if not is_shown:
        return
    for after, row in changed:
        name = f"{row.row} on {_label_of_side(run, after)}" if run.further else row.row
        outcome = f"{row.verdict}, {table.ratio_text(row.speedup, row.bounds)}"
        console.note(f"verdict on {name}: {outcome}" + (f"; {row.note}" if row.note else ""))
    for result in step.results:
        if result.status not in ("ok", "unsupported"):
            side = _label_of_side(run, result)
            console.note(f"{side}: {result.case.row}: {result.status}: {result.message}")


def _label_of_side(run: Run, result: Result) -> str:
    sides = zip(run.labels if run.further else ("before", "after"), run.sides, strict=True)
    return next(name for name, side in sides if any(result is own for own in side.results))
