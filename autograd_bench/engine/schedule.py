"""The one schedule: rounds of fresh processes over the trials that are still open.

A few sets of parent processes live through the timing. Each lane takes the most urgent trials that
some idle parents have not yet served, and forks fresh workers from those for each round of a model.
Forks share their parent's luck, so each round records its parent.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from autograd_bench.engine import instructions, rounds
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Lane, Parents, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.trials import Trial, group_by_model, imports_of, interpreters_of
from autograd_bench.engine.turns import Failed, Pace
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Allocator
from autograd_bench.results.records import Reading, Result

# Hours of the quickest calls. Many more would not fit in a file that the readers accept.
_MOST_SAMPLES = 10_000_000
_SECONDS_A_CASE = 0.15
_TRIALS_COUNTED_A_STEP = _MOST_TRIALS_A_TASK = 50
# A lane asks for more after about this long. A new plan costs time in proportion to the trials.
_SECONDS_A_TASK, _SHARE_OF_A_PLAN, _SECONDS_A_NAP = 2.0, 0.25, 0.5

Probe = Callable[[Lane, Sequence[Trial]], None]
"""A probe gets a model's live workers, with the trials that they have just timed."""


class Capacity(NamedTuple):
    """How quickly the machine gets through rounds."""

    lanes: int
    start_up_seconds: float
    """How long a lane waits for new parents to import torch."""
    can_fork: bool = True

    def seconds_for(self, work_seconds: float, new_parents: float) -> float:
        """Return the wall time of so much work, for which so many parents have to be started."""
        return work_seconds / self.lanes + -(-new_parents // self.lanes) * self.start_up_seconds


class Order(NamedTuple):
    """What a policy wants for one trial."""

    parents: int
    """The number of further parents."""
    pace: Pace = Pace(_SECONDS_A_CASE)
    forks: int = 1
    """The number of rounds under each of those parents."""
    seconds_a_round: float = 0.0
    """The expected wall time of one round, where that is known."""
    allocator: Allocator | None = None
    """The allocator's policy, where it is not the pool's."""

    @property
    def seconds_a_parent(self) -> float:
        return self.forks * self.seconds_a_round


@dataclass
class Policy:
    """A policy says which trials get further rounds, and how long those are.

    By default, every trial that can run gets all `rounds`, each under parents of its own.
    """

    rounds: int
    """The most rounds that one trial gets."""
    deadline: float = math.inf
    """The time on the launcher's clock after which no round is expected to end."""
    fewest_rounds: int = 0
    """The number of rounds that are completed regardless of the deadline."""
    calls: int | None = field(default=None, kw_only=True)
    """A fixed number of calls for each variant over all rounds, in place of a duration."""
    renews_parents: bool = field(default=True, kw_only=True)
    """Whether each round needs other parents, as variants in one worker do not."""

    def is_open(self, trial: Trial) -> bool:
        """Tell whether a trial should get further rounds."""
        return trial.can_run

    def review(self) -> None:
        """Reconsider all trials, before a new plan."""

    def plan(
        self, trials: Sequence[Trial], capacity: Capacity, seconds_left: float
    ) -> dict[Trial, Order]:
        """Return what each open trial should get from now on, the most urgent first."""
        return {trial: Order(self.rounds, self.pace(trial)) for trial in trials}

    def pace(self, trial: Trial) -> Pace:
        """Return the length of the trial's next round."""
        return Pace(_SECONDS_A_CASE)

    def observe(self, trial: Trial) -> None:
        """Take note that the trial has just had a round, or has failed."""


def run_rounds(
    pool: Pool,
    trials: Sequence[Trial],
    policy: Policy,
    listener: Listener,
    readings: Sequence[list[Reading]] = (),
    probe: Probe | None = None,
    on_count: instructions.Receiver | None = None,
) -> None:
    """Time the open trials in rounds, or count their instructions if that is the metric.

    Each list of `readings` gets the machine's load.
    """
    if pool.setup.metric.is_exact:
        instructions.count_missing(pool, list(filter(policy.is_open, trials)), listener, on_count)
    else:
        pool.end_workers()
        if any(result.uses_a_gpu for trial in trials for result in trial.results):
            pool.keep_to_one_lane()
        _Schedule(pool, trials, policy, listener, readings, probe).run()


@dataclass
class _Family:
    """The rounds that have been forked from one set of parents."""

    served: set[Trial] = field(default_factory=set)
    indices: list[int] = field(default_factory=list)
    """The number of each fork's round."""


@dataclass
class _Schedule:
    pool: Pool
    trials: Sequence[Trial]
    policy: Policy
    listener: Listener
    readings: Sequence[list[Reading]]
    probe: Probe | None

    def __post_init__(self) -> None:
        self._now = self.pool.launcher.now
        self._started, self._steps, self._share_done = self._now(), 0, 0.0
        self._builds: list[Interpreter] = []
        """The pool's builds that an open trial needs, whose parents stay alive."""
        self._last_timed: dict[Lane, list[Interpreter]] = {}
        timed = [r for trial in self.trials for result in trial.results for r in result.rounds]
        self._samples = sum(round_.samples for round_ in timed)
        self._indices = itertools.count(max((r.index for r in timed), default=-1) + 1)
        self._families: dict[Parents, _Family] = defaultdict(_Family)
        self._orders: dict[Trial, Order] = {}
        """What no lane has taken yet, the most urgent first."""
        self._under_way: dict[Lane, dict[Trial, Order]] = {}
        self._turns_until_a_plan, self._lanes = 0.0, 0
        self._has_changed = threading.Condition(self.pool.lock)

    def run(self) -> None:
        """Let the lanes run rounds until the policy wants no more, then end all processes."""
        while self._plan():
            lanes = self.pool.lanes_for(group_by_model(list(self._orders)), len(self.pool.lanes))
            self._lanes = len(lanes)
            self.pool.in_parallel(lanes, self._work)
        self.pool.close()
        self.pool.files.require_unchanged()

    def _plan(self) -> bool:
        """Ask the policy what each trial should get, and tell whether any lane may take some."""
        policy, pool = self.policy, self.pool
        policy.review()
        trials = [m for m in self.trials if m.rounds < policy.rounds and self._may_run(m, 0)]
        lanes = pool.count_lanes(group_by_model(trials))
        capacity = Capacity(lanes, pool.start_up_seconds, pool.can_fork)
        orders = policy.plan(trials, capacity, policy.deadline - self._now()) if trials else {}
        taken = Counter(trial for own in self._under_way.values() for trial in own)
        self._orders = {
            trial: order._replace(parents=parents)
            for trial, order in orders.items()
            if (parents := min(order.parents, policy.rounds - trial.rounds) - taken[trial]) > 0
            if self._may_run(trial, order.seconds_a_round + self._wait_for_parents(trial, order))
        }
        self._turns_until_a_plan = _SHARE_OF_A_PLAN * len(orders)
        # Once no open trial needs torch.func, new parents are spared its imports.
        pool.imports = imports_of(trials)
        self._builds = interpreters_of(trials) if len(pool.interpreters) > 1 else []
        if self._orders and pool.count_lanes(group_by_model(list(self._orders))) != self._lanes:
            self._lanes = 0  # so that the cores are dealt out anew
        return bool(self._orders)

    def _wait_for_parents(self, trial: Trial, order: Order) -> float:
        live = (*(lane.parents for lane in self.pool.lanes), *self.pool.idle_parents)
        is_ready = any(each.workers and self._can_serve(each, trial, order) for each in live)
        return 0.0 if is_ready else self.pool.start_up_seconds

    def _can_serve(self, parents: Parents, trial: Trial, order: Order) -> bool:
        allocator = order.allocator or self.pool.setup.allocator
        return parents.allocator == allocator and trial not in self._families[parents].served

    def _work(self, lane: Lane) -> None:
        """Run whatever is most urgent, until nothing is left or the lanes have to change."""
        try:
            while orders := self._next_task(lane):
                self._run_task(lane, orders)
        finally:
            with self._has_changed:
                self._under_way.pop(lane, None)
                self._lanes = 0
                self._has_changed.notify_all()

    def _next_task(self, lane: Lane) -> dict[Trial, Order] | None:
        with self._has_changed:
            self._turns_until_a_plan -= len(self._under_way.pop(lane, ()))
            if self._lanes and (self._turns_until_a_plan <= 0 or not self._orders):
                self._plan()
                self._has_changed.notify_all()
            # What another lane is running may call for more.
            while self._lanes and not self._orders and self._under_way:
                self._has_changed.wait(_SECONDS_A_NAP)
            if not (self._lanes and self._orders):
                return None
            earlier = lane.parents
            lane.parents = self._parents_for(lane)
            self._under_way[lane] = orders = self._take(lane.parents)
        if earlier is not lane.parents:
            self._put_by(earlier)
        return orders

    def _parents_for(self, lane: Lane) -> Parents:
        """Return the lane's own parents if they can serve a trial, or else idle or new ones."""
        for parents in (lane.parents, *self.pool.idle_parents):
            if any(self._can_serve(parents, *entry) for entry in self._orders.items()):
                if parents is not lane.parents:
                    self.pool.idle_parents.remove(parents)
                return parents
        if not self.policy.renews_parents:
            del self._families[lane.parents]
            return lane.parents
        return Parents(next(iter(self._orders.values())).allocator or self.pool.setup.allocator)

    def _put_by(self, parents: Parents) -> None:
        """Keep parents that a lane has left, as far as they may serve again and memory allows."""
        for worker in parents.workers.values():
            worker.retire()
        idle, spent = self.pool.idle_parents, []
        with self.pool.lock:
            open_ = set(filter(self.policy.is_open, self.trials))
            idle.append(parents)
            idle.sort(key=lambda each: len(open_ - self._families[each].served), reverse=True)
            while idle and (
                open_ <= self._families[idle[-1]].served or self.pool.has_too_many_idle_parents()
            ):
                spent.append(idle.pop())
        for each in spent:
            each.keep_only([])

    def _take(self, parents: Parents) -> dict[Trial, Order]:
        """Take the most urgent trial that these parents can serve, with some that share a fork."""
        work = sum(order.parents * (order.seconds_a_parent or 1) for order in self._orders.values())
        seconds = min(_SECONDS_A_TASK, work / (2 * self._lanes)) if self._lanes > 1 else math.inf
        task: dict[Trial, Order] = {}
        for trial, order in list(self._orders.items()):
            first = next(iter(task), trial)
            is_alike = trial.model == first.model or (
                first.job.shares_its_worker and len(task) < _MOST_TRIALS_A_TASK
            )
            if seconds > 0 and is_alike and self._can_serve(parents, trial, order):
                pace = replace(order.pace, calls=self._fixed_calls(trial))
                task[trial] = order._replace(pace=pace)
                seconds -= order.seconds_a_parent
                self._orders[trial] = order._replace(parents=order.parents - 1)
                if order.parents == 1:
                    del self._orders[trial]
        family = self._families[parents]
        family.served.update(task)
        while len(family.indices) < max(order.forks for order in task.values()):
            family.indices.append(next(self._indices))
        return task

    def _fixed_calls(self, trial: Trial) -> int | None:
        """Return one round's share of `--num-iters`, or None if that was not given."""
        if self.policy.calls is None:
            return None
        begun = trial.rounds + sum(trial in own for own in self._under_way.values())
        share, spare = divmod(self.policy.calls, self.policy.rounds)
        return max(1, share + (begun < spare))

    def _run_task(self, lane: Lane, orders: dict[Trial, Order]) -> None:
        """Run all of some trials' rounds under the lane's parents."""
        first, family = next(iter(orders)), self._families[lane.parents]
        if not self.policy.renews_parents:
            lane.end_workers()
        if not self.pool.is_too_large_for_two(first.model):
            self._start_up(lane, first, orders[first].parents)
        for fork in range(max(order.forks for order in orders.values())):
            if fork:
                lane.end_workers()
            trials = [trial for trial, order in orders.items() if order.forks > fork]
            for own in group_by_model(trials).values():
                self._run_model(lane, {trial: orders[trial] for trial in own}, family.indices[fork])

    def _start_up(self, lane: Lane, trial: Trial, parents_left: int) -> None:
        """Have the lane's parents ready, and note how long new ones took."""
        began, are_new = self._now(), not lane.parents.workers
        lane.launch(interpreters := self._builds or trial.interpreters)
        if are_new and self.policy.renews_parents:
            self.pool.start_ahead(interpreters, parents_left)
        lane.wait_for_start_ups()
        # A GPU's context and the collection of tests serve all rows, and so are start-up too.
        is_shared = trial.job.workload.shares_fixtures or trial.results[0].uses_a_gpu
        for interpreter in trial.interpreters if is_shared else ():
            with contextlib.suppress(CaseFailure):  # which its round will meet again
                lane.worker(interpreter).load(trial.job)
        if are_new:
            self.pool.start_up_seconds = self._now() - began

    def _may_run(self, trial: Trial, seconds: float) -> bool:
        """Tell whether a trial is open, and has time for something that takes so long."""
        has_time = self._now() + seconds < self.policy.deadline and self._samples < _MOST_SAMPLES
        return (has_time or trial.rounds < self.policy.fewest_rounds) and self.policy.is_open(trial)

    def _run_model(self, lane: Lane, orders: dict[Trial, Order], index: int) -> None:
        """Run one round of a model's trials in a lane, and record the machine's load."""
        job, model = (first := next(iter(orders))).job, first.model
        lane.one_at_a_time = self.pool.is_too_large_for_two(model)
        meter, timed = self.pool.launcher.load_meter(self.pool.cpu_seconds), []
        for trial, order in orders.items():
            with self.pool.lock:
                if not self._may_run(trial, order.seconds_a_round):
                    continue
                self._report_progress(index, model)
                running = replace(trial)  # another lane may take a variant out meanwhile
            self._run_trial(lane, trial, running, order, index)
            trial.needs_wall_clock |= running.needs_wall_clock
            timed.append(trial)
        if timed:
            start_up = round(self.pool.start_up_seconds, 3)
            reading = replace(
                meter.reading(index, model), lanes=self.pool.lanes_at_work, start_up=start_up
            )
            reading = replace(reading, gpu=self.pool.gpu_state())
            with self.pool.lock:
                for side_readings in self.readings:
                    side_readings.append(reading)
            if self.probe:
                self.probe(lane, timed)
        if self.probe or not job.shares_its_worker:
            lane.end_workers()

    def _run_trial(
        self, lane: Lane, trial: Trial, running: Trial, order: Order, index: int
    ) -> None:
        """Time one round of a trial, and store its samples or its failure."""
        interpreters = running.interpreters
        # A worker's past shows in its times, so all are fresh or none.
        has_several = len(interpreters) > 1
        if has_several and self._last_timed.setdefault(lane, interpreters) != interpreters:
            lane.end_workers()
            self._last_timed[lane] = interpreters
        kept = [*interpreters, *self._builds] if len(self._builds) > 2 else interpreters
        lane.parents.keep_only(kept)
        try:
            new_rounds = rounds.time_round(lane, running, order.pace, index)
        except Failed as failed:
            if has_several:
                lane.end_workers()
            self.pool.files.require_unchanged()  # a half-built torch is no case's fault
            with self.pool.lock:
                failed.variant.result.fail(failed.failure)
                failed.variant.result.failed_checks = 0
                self.pool.forget_shortage(trial.model)
                self._report_trial(trial, index, running.results)
            return
        self.pool.files.require_unchanged(may_skip=True)
        eldest = self._families[lane.parents].indices[0]
        parent, allocator = None if index == eldest else eldest, order.allocator
        with self.pool.lock:
            # Another lane may have decided it meanwhile, and a further round could undo that.
            if self.policy.is_open(trial):
                for variant, round_ in zip(running.variants, new_rounds, strict=True):
                    if variant in trial.variants:
                        round_ = replace(round_, parent=parent, allocator=allocator)
                        variant.result.rounds.append(round_)
                        self._samples += len(round_.seconds)
                self._report_trial(trial, index, trial.results)

    def _report_trial(self, trial: Trial, index: int, changed: Sequence[Result]) -> None:
        self.policy.observe(trial)
        self._report_progress(index, trial.model, changed)

    def _report_progress(self, index: int, model: str, results: Sequence[Result] = ()) -> None:
        policy, stage = self.policy, f"round {index + 1}"
        if policy.deadline == math.inf and index < policy.rounds:
            stage += f" of {policy.rounds}"
        self._steps += 1
        if not self._steps % (1 + len(self.trials) // _TRIALS_COUNTED_A_STEP):
            self._share_done = self._count_progress()
        self.listener(Activity(stage, model, results, self._share_done))

    def _count_progress(self) -> float:
        """Return the share of the budget or of the rounds, whichever is further on."""
        policy, count = self.policy, len(self.trials)
        open_rounds = [trial.rounds for trial in self.trials if policy.is_open(trial)]
        rounds = sum(open_rounds) / policy.rounds + count - len(open_rounds)
        spent = (self._now() - self._started) / max(1e-9, policy.deadline - self._started)
        owed = sum(timed < policy.fewest_rounds for timed in open_rounds)
        return max(min(spent, 1 - owed / count), min(1.0, rounds / count))
