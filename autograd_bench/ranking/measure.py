"""`rank`: for each function, the strategies' checks and then their rounds."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

from autograd_bench.engine import discovery, preflight
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.schedule import Policy
from autograd_bench.engine.setup import claim_machine
from autograd_bench.errors import CaseFailure, InputError, suggestion
from autograd_bench.output import progress
from autograd_bench.plan import validation
from autograd_bench.plan.remedies import REMEDIES
from autograd_bench.plan.request import ALLOCATORS, JudgingRequest, checked
from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.plan.wants import WANTS
from autograd_bench.plan.workloads import Workload
from autograd_bench.ranking import checks, timing
from autograd_bench.ranking.order import Ranked, rank
from autograd_bench.ranking.records import PLAIN, Contest, Entry
from autograd_bench.ranking.strategies import strategies
from autograd_bench.results.records import Side

FEWEST_ROUNDS, MOST_ROUNDS = 3, 9
DEFAULT_BUDGET = 20

Deliver = Callable[[list[Ranked], Side], None]


@dataclass(frozen=True, kw_only=True)
class RankRequest(JudgingRequest):
    want: str = checked(validation.one_of(WANTS), "gradient")
    strategy: list[str] = field(default_factory=list)
    """The strategies to rank, as names or globs, or all of them if there are none."""
    then_backward: bool = False
    no_check: bool = False
    sweep: tuple[str, Sequence[object]] | None = None
    # The winner is pasted into a process with the system's allocator, whose page faults count.
    allocator: str = checked(validation.one_of(ALLOCATORS), "system")

    def limits(self, now: float) -> Policy:
        """Return the policy with the fewest and most rounds, and the deadline counted from now."""
        most = self.rounds or (FEWEST_ROUNDS if self.quick else MOST_ROUNDS)
        fewest = 1 if self.budget else self.rounds or FEWEST_ROUNDS
        return Policy(most, now + (self.budget or DEFAULT_BUDGET), fewest)

    def variants(self) -> list[Selection]:
        """Return a selection for each value of the sweep, or the one without a sweep."""
        # A job needs some task, and it is the strategies that get compiled.
        plain = replace(self, task_filter="vjp", run_slow_tasks=True, compile=None)
        if not self.sweep:
            return [plain]
        name, values = self.sweep
        return [replace(plain, parameters={**self.parameters, name: value}) for value in values]


def rank_strategies(
    request: RankRequest, workloads: Sequence[Workload] = (), deliver: Deliver | None = None
) -> tuple[list[Ranked], Side]:
    """Check, time and rank the strategies.

    `deliver` gets the rankings also after an interruption, with what was found until then.
    """
    workloads = workloads or choose_workloads(request)
    if not all(workload.takes_any_task for workload in workloads):
        raise InputError("rank needs a function to differentiate; `ab` compares statements")
    if request.dtype.startswith("complex"):
        raise InputError("for rank, make the complex tensors in the getter, and leave out --dtype")
    if request.sweep and len(workloads) > 1:
        raise InputError(f"--sweep takes one model, and {len(workloads)} are selected")
    setup = claim_machine(request, on_all_cores=True)  # as in the process that takes the winner
    with Pool(setup, [PLAIN], request.apis) as pool:
        started = pool.launcher.now()
        (description,) = preflight.describe_builds(pool, with_digest=False)
        workloads = discovery.complete(pool, request, workloads)
        planned = [
            Contest(job, request.want, then_backward=request.then_backward)
            for variant in request.variants()
            for job in plan_jobs(variant, workloads, description.device.kind)
        ]
        settings = setup.settings(request.limits(0).rounds)
        (side,) = preflight.new_run(pool, [], settings, [description]).sides
        try:
            with progress.shown() as show:
                _check_and_time_all(pool, request, planned, started, show)
        finally:
            rankings = [rank(contest, request.margin) for contest in planned]
            if deliver and any(entry.status for c in planned for entry in c.entries):
                deliver(rankings, side)
    failures = [contest.failure for contest in planned if contest.failure]
    if len(failures) == len(planned):
        raise InputError(failures[0].message)
    return rankings, side


def _check_and_time_all(
    pool: Pool, request: RankRequest, planned: Sequence[Contest], started: float, show: Listener
) -> None:
    if request.compile:
        show(Activity("warming up", "the compiler"))
        pool.untimed(partial(checks.warm_the_compiler, request.compile))
    for index, contest in enumerate(planned):

        def tell(step: Activity, done: int = index) -> None:
            show(replace(step, share_done=(done + step.share_done) / len(planned)))

        _check_and_time(pool, request, contest, request.limits(started), tell)
        started = pool.launcher.now()


def _check_and_time(
    pool: Pool, request: RankRequest, contest: Contest, limits: Policy, tell: Listener
) -> None:
    name = contest.job.workload.name
    tell(Activity("loading", name))
    pool.imports = list(request.apis)
    try:
        pool.untimed(lambda lane: checks.pose(lane.worker(PLAIN), contest), name, alone=PLAIN)
        contest.entries = _selected_strategies(contest, request)
    except CaseFailure as failure:
        contest.failure = failure
    else:
        if request.no_check:
            contest.unchecked = "--no-check was given"
        checks.Checks(pool, contest, tell).run(request.compile)
        timing.time_strategies(pool, contest, limits, tell)
    contest.finished = True


def _selected_strategies(contest: Contest, request: RankRequest) -> list[Entry]:
    """Return an entry for each strategy that `--api` and `--strategy` leave; fail if none."""
    assert contest.form
    candidates = [s for s in strategies(contest.want, contest.form) if s.api in request.apis]
    names = [strategy.name for strategy in candidates]
    # A remedy is tried once the plain strategy has called for it.
    remedies = "|".join(remedy.name for remedy in REMEDIES)
    patterns = [re.sub(f" (with|and) ({remedies})", "", text) for text in request.strategy]
    # Neither ends a sweep: which strategies there are depends on the sizes.
    contest.unmatched = [
        f"no strategy matches {pattern!r}; {suggestion(pattern, names)}"
        for pattern in patterns
        if not any(fnmatchcase(name, pattern) for name in names)
    ]
    candidates = [s for s in candidates if any(fnmatchcase(s.name, p) for p in patterns or ["*"])]
    if not candidates:
        lack = f"--api {request.api} has no strategy for this; try the other API"
        raise CaseFailure("unsupported", contest.unmatched[0] if names else lack)
    return list(map(Entry, candidates))
