"""The one schedule: rounds of fresh processes over the matches that are still open.

The work comes in batches. In a batch, each lane starts a parent process for each build, and forks
fresh workers from those for each round of a model. Forks share their parent's luck, so each round
records its parent.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from autograd_bench.engine import instructions, rounds
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match, group_by_model, imports_of, interpreters_of
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.engine.turns import Failed, Pace
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Allocator
from autograd_bench.results.records import Reading, Result

# Hours of the quickest calls. Many more would not fit in a file that the readers accept.
_MOST_SAMPLES = 10_000_000
_SECONDS_A_CASE = 0.15
_MATCHES_COUNTED_A_STEP = 50

Probe = Callable[[Lane, Sequence[Match]], None]
"""A probe gets a model's live workers, with the matches that they have just played."""


class Capacity(NamedTuple):
    """How quickly the machine gets through rounds."""

    lanes: int
    start_up_seconds: float
    """What each batch spends on importing torch."""
    can_fork: bool = True

    def seconds_for(self, work_seconds: float, most_parents: float) -> float:
        """Return the wall time of so much work, in which some row needs that many parents."""
        return work_seconds / self.lanes + -(-most_parents // self.lanes) * self.start_up_seconds


class Order(NamedTuple):
    """What a policy wants for one match. A batch gives it at most one parent in each lane."""

    parents: int
    pace: Pace = Pace(_SECONDS_A_CASE)
    forks: int = 1
    """The number of rounds under each of those parents."""
    seconds_a_round: float = 0.0
    """The expected wall time of one round, where that is known."""


@dataclass
class Policy:
    """A policy says which matches get further rounds, and how long those are.

    By default, every match that can run gets all `rounds`, each under parents of its own.
    """

    rounds: int
    """The most rounds that one match gets."""
    deadline: float = math.inf
    """The time on the launcher's clock after which no round is expected to end."""
    fewest_rounds: int = 0
    """The number of rounds that are completed regardless of the deadline."""
    calls: int | None = field(default=None, kw_only=True)
    """A fixed number of calls for each contestant over all rounds, in place of a duration."""
    renews_parents: bool = field(default=True, kw_only=True)
    """Whether each batch needs fresh parents, as contestants in one worker do not."""
    allocator: Allocator | None = field(default=None, kw_only=True)
    """The allocator's policy for the batch that was last planned, where it is not the pool's."""

    def is_open(self, match: Match) -> bool:
        """Tell whether a match should get further rounds."""
        return match.can_run

    def review(self) -> None:
        """Reconsider all matches, between two batches."""

    def plan(
        self, matches: Sequence[Match], capacity: Capacity, seconds_left: float
    ) -> dict[Match, Order]:
        """Return what each open match should get from now on, the most urgent first."""
        return {match: Order(self.rounds, self.pace(match)) for match in matches}

    def pace(self, match: Match) -> Pace:
        """Return the length of the match's next round."""
        return Pace(_SECONDS_A_CASE)

    def observe(self, match: Match) -> None:
        """Take note that the match has just had a round, or has failed."""


def play(
    pool: Pool,
    matches: Sequence[Match],
    policy: Policy,
    listener: Listener,
    readings: Sequence[list[Reading]] = (),
    probe: Probe | None = None,
    on_count: instructions.Receiver | None = None,
) -> None:
    """Time the open matches in rounds, or count their instructions if that is the metric.

    Each list of `readings` gets the machine's load.
    """
    if pool.setup.metric.is_exact:
        instructions.count_missing(pool, list(filter(policy.is_open, matches)), listener, on_count)
    else:
        pool.end_workers()
        _Schedule(pool, matches, policy, listener, readings, probe).run()


@dataclass(frozen=True)
class _Agenda:
    """The work of one lane in one batch."""

    index: int
    """The number of its first round."""
    orders: dict[Match, Order]


@dataclass
class _Schedule:
    pool: Pool
    matches: Sequence[Match]
    policy: Policy
    listener: Listener
    readings: Sequence[list[Reading]]
    probe: Probe | None

    def __post_init__(self) -> None:
        self._now = self.pool.launcher.now
        self._started, self._steps, self._share_done = self._now(), 0, 0.0
        self._builds: list[Interpreter] = []
        """The pool's builds that an open match needs, and whose parents last the batch."""
        self._last_played: dict[Lane, list[Interpreter]] = {}
        results = (result for match in self.matches for result in match.results)
        self._samples = sum(len(round_.seconds) for result in results for round_ in result.rounds)

    def run(self) -> None:
        """Play batches of rounds until the policy wants no more, then end all processes."""
        while orders := self._next_orders():
            models = group_by_model(list(orders))
            depths = [max(orders[match].parents for match in own) for own in models.values()]
            lanes = self.pool.lanes_for(models, sum(depths))
            self._start_parents(lanes, list(orders), parents_left=max(depths))
            agendas = dict(zip(lanes, self._assign_to_lanes(orders, len(lanes)), strict=True))
            self.pool.in_parallel(lanes, partial(self._play_agenda, agendas))
        self.pool.close()
        self.pool.files.require_unchanged()

    def _next_orders(self) -> dict[Match, Order]:
        """Return what each match should get next, which is nothing once the timing is over."""
        policy, pool = self.policy, self.pool
        policy.review()
        matches = [m for m in self.matches if policy.is_open(m) and m.rounds < policy.rounds]
        start_up = pool.start_up_seconds * all(lane.is_used for lane in pool.lanes)
        if not (matches := [match for match in matches if self._may_play(match, start_up)]):
            return {}
        lanes = pool.count_lanes(group_by_model(matches))
        capacity = Capacity(lanes, pool.start_up_seconds, pool.can_fork)
        orders = policy.plan(matches, capacity, policy.deadline - self._now())
        return {
            match: order._replace(parents=min(order.parents, policy.rounds - match.rounds))
            for match, order in orders.items()
            if self._may_play(match, start_up + order.seconds_a_round)
        }

    def _assign_to_lanes(self, orders: dict[Match, Order], lanes: int) -> list[_Agenda]:
        """Give each of a model's parents to the lane that has least to do."""
        indices = (round_.index for match in self.matches for round_ in match.results[0].rounds)
        first, forks = max(indices, default=-1) + 1, max(order.forks for order in orders.values())
        agendas = [_Agenda(first + lane * forks, {}) for lane in range(lanes)]
        loads = [0.0] * lanes
        for matches in group_by_model(list(orders)).values():
            for earlier, lane in enumerate(sorted(range(lanes), key=loads.__getitem__)):
                for match in (match for match in matches if orders[match].parents > earlier):
                    order = orders[match]
                    pace = replace(order.pace, calls=self._fixed_calls(match, earlier))
                    agendas[lane].orders[match] = order._replace(pace=pace)
                    loads[lane] += order.forks * order.seconds_a_round or 1.0
        return agendas

    def _fixed_calls(self, match: Match, earlier_in_the_batch: int) -> int | None:
        """Return one round's share of `--num-iters`, or None if that was not given."""
        if self.policy.calls is None:
            return None
        calls = self.policy.calls - sum(len(round_.seconds) for round_ in match.results[0].rounds)
        share, spare = divmod(calls, self.policy.rounds - match.rounds)
        return max(1, share + (earlier_in_the_batch < spare))

    def _start_parents(
        self, lanes: Sequence[Lane], due: Sequence[Match], parents_left: int
    ) -> None:
        # Once no open match needs torch.func, the parents are spared its imports.
        self.pool.imports = imports_of(due)
        if self.pool.allocator != (allocator := self.policy.allocator or self.pool.setup.allocator):
            self.pool.close()
            self.pool.allocator = allocator
        self._builds = interpreters_of(due) if len(self.pool.interpreters) > 1 else []
        interpreters = self._builds or due[0].interpreters
        ahead = self.pool.rounds_to_start(group_by_model(due), len(interpreters), parents_left)
        for lane in lanes:
            if not self.policy.renews_parents:
                lane.end_workers()
                ahead = 1
            elif lane.is_used:
                lane.renew()
            if not self.pool.is_too_large_for_two(due[0].model):
                lane.launch(interpreters, ahead if len(lanes) == 1 else 1)

    def _play_agenda(self, agendas: dict[Lane, _Agenda], lane: Lane) -> None:
        agenda, lane.is_used, began = agendas[lane], True, self._now()
        lane.wait_for_start_ups()
        if (first := next(iter(agenda.orders), None)) and first.job.workload.shares_fixtures:
            self._load_ahead(lane, first)  # its collection is for all rows, and so is start-up
        # The first parents have started during the checks, so a short wait says little.
        self.pool.start_up_seconds = max(self._now() - began, self.pool.start_up_seconds * 0.8)
        for fork in range(max((order.forks for order in agenda.orders.values()), default=0)):
            matches = [match for match, order in agenda.orders.items() if order.forks > fork]
            for model_matches in group_by_model(matches).values():
                self._play_model(lane, model_matches, agenda, agenda.index + fork, len(agendas))
            lane.end_workers()

    def _load_ahead(self, lane: Lane, match: Match) -> None:
        for interpreter in (
            () if self.pool.is_too_large_for_two(match.model) else match.interpreters
        ):
            with contextlib.suppress(CaseFailure):  # which its round will meet again
                lane.worker(interpreter).load(match.job)

    def _may_play(self, match: Match, seconds: float) -> bool:
        """Tell whether a match is open, and has time for something that takes so long."""
        has_time = self._now() + seconds < self.policy.deadline and self._samples < _MOST_SAMPLES
        return (has_time or match.rounds < self.policy.fewest_rounds) and self.policy.is_open(match)

    def _play_model(
        self, lane: Lane, matches: Sequence[Match], agenda: _Agenda, index: int, lanes: int
    ) -> None:
        """Play one round of a model's matches in a lane, and record the machine's load."""
        job, model = matches[0].job, matches[0].model
        lane.one_at_a_time = self.pool.is_too_large_for_two(model)
        meter, played = self.pool.launcher.load_meter(self.pool.cpu_seconds), []
        for match in matches:
            with self.pool.lock:
                if not self._may_play(match, agenda.orders[match].seconds_a_round):
                    continue
                self._report_progress(index, model)
                playing = replace(match)  # another lane may take a contestant out meanwhile
            self._play_match(lane, match, playing, agenda, index)
            match.needs_wall_clock |= playing.needs_wall_clock
            played.append(match)
        if played:
            start_up = round(self.pool.start_up_seconds, 3)
            reading = replace(meter.reading(index, model), lanes=lanes, start_up=start_up)
            reading = replace(reading, gpu=self.pool.gpu_state())
            with self.pool.lock:
                for side_readings in self.readings:
                    side_readings.append(reading)
            if self.probe:
                self.probe(lane, played)
        if self.probe or not job.shares_its_worker:
            lane.end_workers()

    def _play_match(
        self, lane: Lane, match: Match, playing: Match, agenda: _Agenda, index: int
    ) -> None:
        """Time one round of a match, and store its samples or its failure."""
        interpreters = playing.interpreters
        # A worker's past shows in its times, so all are fresh or none.
        if (
            len(interpreters) > 1
            and self._last_played.setdefault(lane, interpreters) != interpreters
        ):
            lane.end_workers()
            self._last_played[lane] = interpreters
        lane.keep_only([*interpreters, *self._builds] if len(self._builds) > 2 else interpreters)
        try:
            new_rounds = rounds.time_round(lane, playing, agenda.orders[match].pace, index)
        except Failed as failed:
            if len(interpreters) > 1:
                lane.end_workers()
            self.pool.files.require_unchanged()  # a half-built torch is no case's fault
            with self.pool.lock:
                failed.contestant.result.fail(failed.failure)
                self.pool.forget_shortage(match.model)
                self._report_match(match, index, playing.results)
            return
        self.pool.files.require_unchanged(may_skip=True)
        parent, allocator = None if index == agenda.index else agenda.index, self.policy.allocator
        with self.pool.lock:
            # Another lane may have decided it meanwhile, and a further round could undo that.
            if self.policy.is_open(match):
                for contestant, round_ in zip(playing.contestants, new_rounds, strict=True):
                    if contestant in match.contestants:
                        round_ = replace(round_, parent=parent, allocator=allocator)
                        contestant.result.rounds.append(round_)
                        self._samples += len(round_.seconds)
                self._report_match(match, index, match.results)

    def _report_match(self, match: Match, index: int, changed: Sequence[Result]) -> None:
        self.policy.observe(match)
        self._report_progress(index, match.model, changed)

    def _report_progress(self, index: int, model: str, results: Sequence[Result] = ()) -> None:
        policy, stage = self.policy, f"round {index + 1}"
        if policy.deadline == math.inf and index < policy.rounds:
            stage += f" of {policy.rounds}"
        self._steps += 1
        if not self._steps % (1 + len(self.matches) // _MATCHES_COUNTED_A_STEP):
            self._share_done = self._count_progress()
        self.listener(Activity(stage, model, results, self._share_done))

    def _count_progress(self) -> float:
        """Return the share of the budget or of the rounds, whichever is further on."""
        policy, count = self.policy, len(self.matches)
        open_rounds = [match.rounds for match in self.matches if policy.is_open(match)]
        rounds = sum(open_rounds) / policy.rounds + count - len(open_rounds)
        spent = (self._now() - self._started) / max(1e-9, policy.deadline - self._started)
        owed = sum(played < policy.fewest_rounds for played in open_rounds)
        return max(min(spent, 1 - owed / count), min(1.0, rounds / count))
