"""Times one commit's build against the good end's, until it is clear which end it is like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from autograd_bench.bisection import marks
from autograd_bench.bisection.state import Symptom
from autograd_bench.comparison import ab
from autograd_bench.comparison.evidence import Pair
from autograd_bench.comparison.gate import Gate
from autograd_bench.comparison.needs import Goal, Shortfall
from autograd_bench.comparison.request import GatedRequest, InstallingRequest
from autograd_bench.comparison.sampling import EveryRow, UntilDecided
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.schedule import Capacity, Order
from autograd_bench.engine.setup import Setup
from autograd_bench.engine.trials import Trial, between_builds
from autograd_bench.engine.turns import Pace
from autograd_bench.errors import InputError
from autograd_bench.explanation import profiling
from autograd_bench.explanation.profiling import Findings
from autograd_bench.output import progress
from autograd_bench.plan.metrics import METRICS
from autograd_bench.plan.request import checked
from autograd_bench.plan.selection import Job
from autograd_bench.plan.validation import MOST_ROUNDS, positive_number
from autograd_bench.plan.workloads import Workload
from autograd_bench.results.records import Run
from autograd_bench.stats.ratios import looks_slower
from autograd_bench.stats.verdicts import Decision

DEFAULT_BUDGET = 600


@dataclass(frozen=True, kw_only=True)
class BisectRequest(GatedRequest, InstallingRequest):
    good: str = ""
    bad: str = ""
    builds: list[str] = field(default_factory=list)
    repo: Path | None = None
    build_command: str = ""
    build: str | None = None
    budget: float = checked(positive_number, DEFAULT_BUDGET)

    @property
    def sought(self) -> Gate:
        """What makes a commit bad."""
        return self.gate if self.fail_on else marks.USUALLY_SOUGHT

    def __post_init__(self) -> None:
        super().__post_init__()
        if others := set(self.fail_on) - {*marks.USUALLY_SOUGHT.fail_on, "memory"}:
            raise InputError(
                f"a search is for slower, broken, differs or memory, not {min(others)}"
            )
        checkout_flags = self.repo or self.build_command or self.build
        if self.builds:
            if self.good or self.bad or checkout_flags:
                raise InputError("--builds takes the place of --good, --bad and a checkout")
            if len(self.builds) < 2:
                raise InputError("--builds takes two or more, from the good one to the bad one")
        elif not (self.good and self.bad):
            raise InputError("give the ends with --good and --bad, or a list with --builds")
        elif checkout_flags and not (self.repo and self.build_command):
            raise InputError("a search through a checkout needs --repo and --build-command")
        elif checkout_flags and self.packages:
            raise InputError("--with is for a search through releases; leave it out")


class _UntilASymptom(UntilDecided):
    """A policy that times the two ends until a symptom shows, or none can."""

    _has_ended = False

    def __init__(self, run: Run, deadline: float, timeout: float, sought: Gate) -> None:
        super().__init__(run, deadline, timeout)
        self._sought = sought

    def review(self) -> None:
        super().review()
        has_none = self._sought.needs_no_times or marks.is_no_worse(self.run)
        self._has_ended = has_none or bool(marks.symptom_of(self.run, self._sought))

    def shortfall(self, pair: Pair, decision: Decision) -> Shortfall | None:
        """Return what a row lacks. A slower one goes on until a symptom shows."""
        lacking = super().shortfall(pair, decision)
        if lacking and not lacking.needs_long_rounds:
            return lacking
        return Shortfall(Goal.VERDICT, 1) if looks_slower(*pair, margin=self.run.margin) else None

    def is_open(self, trial: Trial) -> bool:
        return super().is_open(trial) and not self._has_ended


class _UntilMarked(EveryRow):
    """A policy that times a commit until the followed row marks it good or bad.

    The other rows are for the culprit's table, so they are timed only while the commit looks bad.
    """

    def __init__(self, run: Run, deadline: float, symptom: Symptom, by_count: bool) -> None:
        super().__init__(run, deadline)
        self._symptom, self._by_count, self._is_marked = symptom, by_count, False

    def observe(self, trial: Trial) -> None:
        super().observe(trial)
        if self._is_followed(trial):
            by_count = self._by_count and marks.mark_by_count(self.run, self._symptom)
            self._is_marked = bool(by_count or marks.mark(self.run, self._symptom))

    def is_open(self, trial: Trial) -> bool:
        return super().is_open(trial) and not self._is_marked

    def plan(
        self, trials: Sequence[Trial], capacity: Capacity, seconds_left: float
    ) -> dict[Trial, Order]:
        looks_bad = marks.looks_bad(self.run, self._symptom)
        due = [trial for trial in trials if looks_bad or self._is_followed(trial)]
        # The followed row comes last under each parent, so that the others have had theirs.
        orders = super().plan(sorted(due, key=self._is_followed), capacity, seconds_left)
        return {trial: order._replace(parents=capacity.lanes) for trial, order in orders.items()}

    def _is_followed(self, trial: Trial) -> bool:
        return trial.results[0].case == self._symptom.case

    def pace(self, trial: Trial) -> Pace:
        """Start with short rounds, in which a large slowdown shows, and lengthen them."""
        return Pace(min(1.0, (1 + trial.rounds // 2) / 4) * super().pace(trial).seconds)


@dataclass(frozen=True)
class Judge:
    """Times a search's candidates against its good end, with the search's cases and setup."""

    request: BisectRequest
    workloads: list[Workload]
    setup: Setup

    def prepare(self, pool: Pool) -> tuple[list[Job], Run]:
        request, settings = self.request, pool.setup.settings(MOST_ROUNDS)
        return preflight.prepare(pool, request, self.workloads, settings, request.arguments)

    def time_against_the_good_end(
        self, interpreters: Sequence[Interpreter], symptom: Symptom | None, by_count: bool
    ) -> tuple[Run, list[Findings]]:
        """Time a candidate against the good build.

        It profiles as it goes, since building the culprit again could take an hour.
        """
        margin, findings = self.request.margin, [Findings() for _ in interpreters]
        is_counted = METRICS[self.request.metric].is_exact

        def probe(lane: Lane, trials: Sequence[Trial]) -> None:
            with lane.pool.lock:
                suspects = [
                    m for m in trials if is_counted or looks_slower(*m.results, margin=margin)
                ]
            profiling.probe(findings, lane, [] if self.request.compile else suspects)

        with Pool(self._setup_for(symptom), interpreters, self.request.imports) as pool:
            pool.launch_needed_lanes(len(self.workloads), MOST_ROUNDS)
            jobs, run = self.prepare(pool)
            # The other tests or operators would take minutes a step.
            if symptom and jobs[0].workload.is_listed_by_each_build:
                jobs = [job for job in jobs if job.workload.name == symptom.case.model]
                run = preflight.empty_run_for(run, jobs)
            if symptom and not any(symptom.case in job.cases for job in jobs):
                raise InputError(
                    f"the search began on {symptom.case.device}, and cannot go on on "
                    f"{run.after.device.kind}"
                )
            run.margin = margin
            deadline = pool.launcher.now() + self.request.budget
            policy = (
                _UntilMarked(run, deadline, symptom, by_count)
                if symptom
                else _UntilASymptom(run, deadline, pool.setup.timeout, self.request.sought)
            )
            trials = between_builds(jobs, pool.interpreters, run.sides)
            on_count = partial(profiling.store_instructions, findings)
            with progress.shown() as show:
                ab.check_and_time(pool, trials, policy, show, probe, on_count)
            run.finish(pool.launcher.now())
        return run, findings

    def _setup_for(self, symptom: Symptom | None) -> Setup:
        """Return a candidate's setup, which is the one that the two ends were timed with.

        Under other limits, or another allocator, a commit could seem mended.
        """
        if not symptom:
            return self.setup
        setup = replace(self.setup, allocator=symptom.allocator)
        if symptom.status == "timeout" and symptom.timeout:
            return replace(setup, timeout=symptom.timeout)
        if symptom.status == "out-of-memory" and symptom.memory_limit:
            return replace(setup, memory_limit=symptom.memory_limit)
        return setup
