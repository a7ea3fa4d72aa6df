"""Times one commit's build against the good end's, until it is clear which end it is like."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from autograd_bench.bisection import marks
from autograd_bench.bisection.state import Symptom
from autograd_bench.comparison import in_turns
from autograd_bench.comparison.stopping import Paired
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.engine.turns import Pace
from autograd_bench.errors import InputError
from autograd_bench.explanation import profiling
from autograd_bench.explanation.profiling import Findings
from autograd_bench.output import progress
from autograd_bench.plan.request import checked
from autograd_bench.plan.selection import Job
from autograd_bench.plan.validation import MOST_ROUNDS, positive_number
from autograd_bench.plan.workloads import Workload
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.stats.ratios import looks_slower

DEFAULT_BUDGET = 600


@dataclass(frozen=True, kw_only=True)
class BisectRequest(in_turns.InstallingRequest):
    good: str = ""
    bad: str = ""
    builds: list[str] = field(default_factory=list)
    repo: Path | None = None
    build_command: str = ""
    build: str | None = None
    budget: float = checked(positive_number, DEFAULT_BUDGET)

    def __post_init__(self) -> None:
        super().__post_init__()
        of_a_checkout = self.repo or self.build_command or self.build
        if self.builds:
            if self.good or self.bad or of_a_checkout:
                raise InputError("--builds takes the place of --good, --bad and a checkout")
            if len(self.builds) < 2:
                raise InputError("--builds takes two or more, from the good one to the bad one")
        elif not (self.good and self.bad):
            raise InputError("give the ends with --good and --bad, or a list with --builds")
        elif of_a_checkout and not (self.repo and self.build_command):
            raise InputError("a search through a checkout needs --repo and --build-command")
        elif of_a_checkout and self.packages:
            raise InputError("--with is for a search through releases; leave it out")


class _UntilMarked(Paired):
    """Without a symptom, until one shows or none can. All rows stay, for the culprit's table."""

    def __init__(self, run: PairedRun, deadline: float, symptom: Symptom | None) -> None:
        super().__init__(run, deadline)
        self._symptom = symptom
        self._answer: tuple[int, bool] | None = None

    def is_open(self, match: Match) -> bool:
        # The question is asked again after each model's round, since it takes in the whole table.
        readings = len(self.run.before.readings)
        if not self._answer or self._answer[0] != readings:
            self._answer = readings, self._is_enough()
        return super().is_open(match) and not self._answer[1]

    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        """A large slowdown shows in short rounds. They lengthen for as long as it does not."""
        usual = super().pace(match, open_matches, seconds_left)
        share = min(1.0, (1 + len(match.results[0].rounds) // 2) / 4)
        return replace(usual, seconds=share * usual.seconds)

    def _is_enough(self) -> bool:
        if self._symptom:
            return marks.mark(self.run, self._symptom) is not None
        return bool(marks.symptom_of(self.run)) or marks.is_no_worse(self.run)


@dataclass(frozen=True)
class Judge:
    request: BisectRequest
    workloads: list[Workload]
    setup: Setup

    def prepare(self, pool: Pool) -> tuple[list[Job], list[Run]]:
        request, settings = self.request, pool.setup.settings(MOST_ROUNDS)
        return preflight.prepare(pool, request, self.workloads, settings, request.arguments)

    def measure(
        self, interpreters: Sequence[Interpreter], symptom: Symptom | None
    ) -> tuple[PairedRun, list[Findings]]:
        """It profiles as it goes, since building the culprit again could take an hour."""
        margin, findings = self.request.margin, [Findings() for _ in interpreters]
        is_counted = self.request.metric == "instructions"

        def probe(lane: Lane, matches: Sequence[Match]) -> None:
            with lane.pool.lock:
                suspects = [
                    m for m in matches if is_counted or looks_slower(*m.results, margin=margin)
                ]
            profiling.probe(findings, lane, [] if self.request.compile else suspects)

        with Pool(self._setup_for(symptom), interpreters, self.request.imports) as pool:
            started = pool.launcher.now()
            pool.launch_every_lane(len(self.workloads), MOST_ROUNDS)
            jobs, (before, after) = self.prepare(pool)
            if symptom and not any(symptom.case in job.cases for job in jobs):
                raise InputError(
                    f"the search began on {symptom.case.device}, and cannot go on on "
                    f"{after.device.kind}"
                )
            run = PairedRun(before, after, margin)
            stop = _UntilMarked(run, started + self.request.budget, symptom)
            with progress.shown() as show:
                in_turns.measure(
                    pool, jobs, run, stop, show, started, probe, partial(profiling.keep, findings)
                )
        return run, findings

    def _setup_for(self, symptom: Symptom | None) -> Setup:
        """As at the ends. Under other limits, or another allocator, a commit could seem mended."""
        if not symptom:
            return self.setup
        setup = replace(self.setup, allocator=symptom.allocator)
        if symptom.status == "timeout" and symptom.timeout:
            return replace(setup, timeout=symptom.timeout)
        if symptom.status == "out-of-memory" and symptom.memory_limit:
            return replace(setup, memory_limit=symptom.memory_limit)
        return setup
