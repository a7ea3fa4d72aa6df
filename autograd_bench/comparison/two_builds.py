"""Times two builds against each other, for `ab`, `explain` and `bisect`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from autograd_bench.builds.finding import find_build
from autograd_bench.comparison.stopping import Paired
from autograd_bench.engine import checks, instructions, schedule
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match, between_builds
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.schedule import Listener, Probe, Step
from autograd_bench.output import conditions, console
from autograd_bench.output.environment import build_line, origin
from autograd_bench.plan.metrics import INSTRUCTIONS
from autograd_bench.plan.request import JudgingRequest
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import PairedRun


@dataclass(frozen=True, kw_only=True)
class TwoBuildsRequest(JudgingRequest):
    before: str | None = None
    after: str | None = None
    before_env: list[tuple[str, str]] = field(default_factory=list)
    after_env: list[tuple[str, str]] = field(default_factory=list)

    @property
    def names_a_build(self) -> bool:
        return (self.before, self.after) != (None, None) or bool(self.before_env or self.after_env)

    def interpreters(self) -> list[Interpreter]:
        sides = (self.before, self.before_env), (self.after, self.after_env)
        before, after = (find_build(build, dict(variables)) for build, variables in sides)
        return [replace(before, runs_the_baseline=self.compares_statements), after]


def announce(run: PairedRun) -> list[str]:
    """Say what each side loaded, and return the warnings that were given."""
    for name, side in (("before", run.before), ("after", run.after)):
        console.note(f"{name}: {build_line(side)} {origin(side)}")
    warnings = list(conditions.paired_warnings(run))
    for warning in warnings:
        console.warning(warning)
    return warnings


def measure(
    pool: Pool,
    jobs: Sequence[Job],
    run: PairedRun,
    stop: Paired,
    listener: Listener,
    started: float,
    probe: Probe | None = None,
    on_count: instructions.Receiver | None = None,
) -> list[Match]:
    """The untimed pass and the first round are always completed."""
    earlier_seconds = run.seconds

    def keep_time(step: Step) -> None:
        run.seconds = earlier_seconds + pool.launcher.now() - started
        listener(step)

    matches = between_builds(jobs, pool.interpreters, run.sides)
    unequal = checks.check(pool, matches, keep_time, probe)
    run.unequal_data = list(dict.fromkeys([*run.unequal_data, *unequal]))
    readings = [side.readings for side in run.sides]
    stop.begin(matches)
    try:
        if run.before.metric is INSTRUCTIONS:
            pool.close()
            instructions.measure(
                pool.setup, list(filter(stop.is_open, matches)), keep_time, on_count
            )
        else:
            schedule.measure(pool, matches, stop, keep_time, readings, probe)
    finally:
        models = [job.name for job in jobs]
        run.by_process = [m for m in models if m in run.by_process or pool.is_too_large_for_two(m)]
        run.seconds = earlier_seconds + pool.launcher.now() - started
    run.before.finished = run.after.finished = True
    return matches
