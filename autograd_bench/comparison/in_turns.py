"""Times builds against the first of them, for `ab`, `explain` and `bisect`."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from autograd_bench.builds import finding
from autograd_bench.builds.installing import Installer
from autograd_bench.comparison import changes
from autograd_bench.comparison.stopping import Paired
from autograd_bench.engine import checks, instructions, schedule
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match, between_builds
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.schedule import Probe
from autograd_bench.errors import InputError
from autograd_bench.output import conditions, console
from autograd_bench.output.environment import build_line, origin
from autograd_bench.plan.metrics import METRICS
from autograd_bench.plan.request import JudgingRequest
from autograd_bench.plan.selection import Job, choose_workloads
from autograd_bench.results.records import Run


@dataclass(frozen=True, kw_only=True)
class InstallingRequest(JudgingRequest):
    packages: list[str] = field(default_factory=list, metadata={"flag": "--with"})

    def installer(self, builds: Iterable[str | None], is_shown: bool = True) -> Installer:
        """Return an installer for this device, which adds `--with` and the models' needs."""
        if self.packages and not any(finding.is_installed_by_us(text or "") for text in builds):
            raise InputError("--with adds to a build named as torch==VERSION or a wheel; none is")
        has_a_gpu = self.gpu >= 0 or (self.gpu == -2 and bool(shutil.which("nvidia-smi")))
        is_for_the_cpu = not has_a_gpu or METRICS[self.metric].is_exact
        needed = [name for workload in choose_workloads(self) for name in workload.packages]
        packages = list(dict.fromkeys([*self.packages, *needed]))
        return Installer(is_for_the_cpu, packages, console.note if is_shown else lambda _: None)


@dataclass(frozen=True, kw_only=True)
class BuildsRequest(InstallingRequest):
    before: str | None = None
    after: list[str] = field(default_factory=list)
    before_env: list[tuple[str, str]] = field(default_factory=list)
    after_env: list[tuple[str, str]] = field(default_factory=list)

    @property
    def names_a_build(self) -> bool:
        return self.before is not None or bool(self.after or self.before_env or self.after_env)

    def interpreters(self, is_shown: bool = True) -> list[Interpreter]:
        """Find or install each side's build, with the baseline first."""
        later: list[str | None] = [*self.after] or [None]
        sides = [(self.before, dict(self.before_env)), *((b, dict(self.after_env)) for b in later)]
        installer = self.installer([self.before, *later], is_shown)
        before, *others = finding.find_builds(sides, installer)
        return [replace(before, runs_the_baseline=self.compares_statements), *others]


def announce(run: Run) -> list[str]:
    """Say what each side loaded, and return the warnings that were given."""
    for name, side in zip(
        run.labels if run.further else ("before", "after"), run.sides, strict=True
    ):
        console.note(f"{name}: {build_line(side)} {origin(side)}")
    warnings = list(conditions.paired_warnings(run))
    for warning in warnings:
        console.warning(warning)
    return warnings


def measure(
    pool: Pool,
    jobs: Sequence[Job],
    run: Run,
    policy: Paired,
    listener: Listener,
    started: float,
    probe: Probe | None = None,
    on_count: instructions.Receiver | None = None,
    proof: Probe | None = None,
) -> list[Match]:
    """Check the cases and time them. The checks and the first round are always completed.

    `probe` follows each model's checks and rounds, and `proof` follows its checks alone.
    """
    earlier_seconds = run.seconds

    def keep_time(step: Activity) -> None:
        run.seconds = earlier_seconds + pool.launcher.now() - started
        listener(step)

    matches = between_builds(jobs, pool.interpreters, run.sides)
    unequal = checks.check(pool, matches, keep_time, proof or probe)
    changes.note_what_ran(pool, run)
    run.unequal_data = list(dict.fromkeys([*run.unequal_data, *unequal]))
    readings = [side.readings for side in run.sides]
    policy.begin(matches)
    try:
        schedule.measure(pool, matches, policy, keep_time, readings, probe, on_count)
    finally:
        models = [job.name for job in jobs]
        run.by_process = [m for m in models if m in run.by_process or pool.is_too_large_for_two(m)]
        run.seconds = earlier_seconds + pool.launcher.now() - started
    for side in run.sides:
        side.finished = True
    return matches
