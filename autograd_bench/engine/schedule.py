"""The one schedule: rounds of fresh processes over the matches that are still open.

A round has its own parents, one for each interpreter, and forks a worker from each for each model.
Forks share their parent's luck, of about half a percent, so only a new round is a new sample.
Rounds run in batches, one round in each lane.
"""

from __future__ import annotations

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
    """What each batch of rounds spends on importing torch."""

    def seconds_for(self, work_seconds: float, most_rounds: float) -> float:
        """Return the wall time of so much work, in which some row has that many rounds."""
        return work_seconds / self.lanes + -(-most_rounds // self.lanes) * self.start_up_seconds


@dataclass
class Policy:
    """A policy says which matches get further rounds, and how long those are.

    By default, every match that can run gets all `rounds`.
    """

    rounds: int
    """The most rounds that one match gets."""
    deadline: float = math.inf
    """The time on the launcher's clock at which timing stops. A match under way is finished."""
    fewest_rounds: int = 1
    """The number of rounds that are completed regardless of the deadline."""
    calls: int | None = field(default=None, kw_only=True)
    """A fixed number of calls for each contestant over all rounds, in place of a duration."""
    renews_parents: bool = field(default=True, kw_only=True)
    """Whether each round needs fresh parents, as contestants in one worker do not."""

    def is_open(self, match: Match) -> bool:
        """Tell whether a match should get further rounds."""
        return match.can_run

    def last_moment(self, started: float) -> float:
        """Return when even the fewest rounds are given up, for rounds that began at `started`."""
        return math.inf

    def review(self) -> None:
        """Reconsider all matches, between two batches."""

    def rounds_to_play(
        self, matches: Sequence[Match], capacity: Capacity, seconds_left: float
    ) -> dict[Match, int]:
        """Return how many further rounds each open match is worth, the most urgent first."""
        return dict.fromkeys(matches, self.rounds)

    def pace(self, match: Match) -> Pace:
        """Return the length of the match's next round."""
        return Pace(_SECONDS_A_CASE)

    def observe(self, match: Match) -> None:
        """Take note that the match has just had a round, or has failed."""


def measure(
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
        instructions.measure(pool, list(filter(policy.is_open, matches)), listener, on_count)
    else:
        pool.end_workers()
        _Schedule(pool, matches, policy, listener, readings, probe).run()


@dataclass(frozen=True)
class _Agenda:
    """The work of one lane in one round."""

    index: int
    calls: dict[Match, int | None]
    """The matches to play, each with its number of calls where that is fixed."""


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
        self._capacity = Capacity(len(self.pool.lanes), 0.0)
        self._builds: list[Interpreter] = []
        """The pool's builds that an open match needs, and whose parents last the round."""
        self._last_played: dict[Lane, list[Interpreter]] = {}
        results = (result for match in self.matches for result in match.results)
        self._samples = sum(len(round_.seconds) for result in results for round_ in result.rounds)

    def run(self) -> None:
        """Play batches of rounds until the policy wants no more, then end all processes."""
        while wanted := self._wanted_rounds():
            models = group_by_model(list(wanted))
            depths = [max(wanted[match] for match in matches) for matches in models.values()]
            lanes = self.pool.lanes_for(models, sum(depths))
            self._start_parents(lanes, list(wanted), rounds_left=max(depths))
            agendas = dict(zip(lanes, self._assign_to_lanes(wanted, len(lanes)), strict=True))
            self.pool.in_parallel(lanes, partial(self._play_round, agendas))
        self.pool.close()
        self.pool.files.require_unchanged()

    def _wanted_rounds(self) -> dict[Match, int]:
        """Return how many more rounds each match should get; none once the timing is over."""
        policy, seconds_left = self.policy, self.policy.deadline - self._now()
        policy.review()
        matches = [m for m in self.matches if policy.is_open(m) and m.rounds < policy.rounds]
        wanted: dict[Match, int] = {}
        if matches and not self._is_out_of_budget(self._capacity.start_up_seconds):
            lanes = self.pool.count_lanes(group_by_model(matches))
            self._capacity = self._capacity._replace(lanes=lanes)
            wanted = policy.rounds_to_play(matches, self._capacity, seconds_left)
        for match in filter(self._is_owed_a_round, matches):
            if (lacking := policy.fewest_rounds - match.rounds) > wanted.get(match, 0):
                wanted[match] = lacking
        return {match: min(count, policy.rounds - match.rounds) for match, count in wanted.items()}

    def _assign_to_lanes(self, wanted: dict[Match, int], lanes: int) -> list[_Agenda]:
        """Give each of a model's rounds to the lane that has least to do."""
        indices = (round_.index for match in self.matches for round_ in match.results[0].rounds)
        first = max(indices, default=-1) + 1
        agendas = [_Agenda(first + lane, {}) for lane in range(lanes)]
        loads = [0.0] * lanes
        for matches in group_by_model(list(wanted)).values():
            for earlier, lane in enumerate(sorted(range(lanes), key=loads.__getitem__)):
                for match in (match for match in matches if wanted[match] > earlier):
                    agendas[lane].calls[match] = self._fixed_calls(match, earlier)
                    loads[lane] += match.results[0].seconds_a_round or 1.0
        return agendas

    def _fixed_calls(self, match: Match, earlier_in_the_batch: int) -> int | None:
        """Return one round's share of `--num-iters`, or None if that was not given."""
        if self.policy.calls is None:
            return None
        calls = self.policy.calls - sum(len(round_.seconds) for round_ in match.results[0].rounds)
        share, spare = divmod(calls, self.policy.rounds - match.rounds)
        return max(1, share + (earlier_in_the_batch < spare))

    def _is_out_of_budget(self, ahead: float = 0.0) -> bool:
        return self._now() + ahead >= self.policy.deadline or self._samples > _MOST_SAMPLES

    def _start_parents(self, lanes: Sequence[Lane], due: Sequence[Match], rounds_left: int) -> None:
        # Once no open match needs torch.func, the parents are spared its imports.
        self.pool.imports = imports_of(due)
        self._builds = interpreters_of(due) if len(self.pool.interpreters) > 1 else []
        interpreters = self._builds or due[0].interpreters
        ahead = self.pool.rounds_to_start(group_by_model(due), len(interpreters), rounds_left)
        for lane in lanes:
            if not self.policy.renews_parents:
                lane.end_workers()
                ahead = 1
            elif lane.is_used:
                lane.renew()
            if not self.pool.is_too_large_for_two(due[0].model):
                lane.launch(interpreters, ahead if len(lanes) == 1 else 1)

    def _play_round(self, agendas: dict[Lane, _Agenda], lane: Lane) -> None:
        agenda, lane.is_used, began = agendas[lane], True, self._now()
        lane.wait_for_start_ups()
        with self.pool.lock:
            # The first parents have started during the checks, so a short wait says little.
            waited = max(self._now() - began, self._capacity.start_up_seconds / 2)
            self._capacity = self._capacity._replace(start_up_seconds=waited)
        for model, matches in group_by_model(list(agenda.calls)).items():
            with self.pool.lock:
                due = [match for match in matches if self._may_play(match)]
                if due:
                    self._report_progress(agenda.index, model)
            if due:
                self._play_model(lane, due, agenda, len(agendas))

    def _may_play(self, match: Match) -> bool:
        has_time = self._is_owed_a_round(match) or not self._is_out_of_budget()
        return has_time and self.policy.is_open(match)

    def _is_owed_a_round(self, match: Match) -> bool:
        """Tell whether a match lacks the rounds that it gets whatever the budget."""
        policy = self.policy
        return match.rounds < policy.fewest_rounds and self._now() < policy.last_moment(
            self._started
        )

    def _play_model(
        self, lane: Lane, matches: Sequence[Match], agenda: _Agenda, lanes: int
    ) -> None:
        """Play one round of a model's matches in a lane, and record the machine's load."""
        job, model = matches[0].job, matches[0].model
        lane.one_at_a_time = self.pool.is_too_large_for_two(model)
        meter, played = self.pool.launcher.load_meter(self.pool.cpu_seconds), []
        for match in matches:
            with self.pool.lock:
                pace = self.policy.pace(match) if self._may_play(match) else None
                playing = replace(match)  # another lane may take a contestant out meanwhile
            if pace:
                self._play_match(
                    lane, match, playing, replace(pace, calls=agenda.calls[match]), agenda
                )
                match.needs_wall_clock |= playing.needs_wall_clock
                played.append(match)
        if played:
            start_up = round(self._capacity.start_up_seconds, 3)
            reading = replace(meter.reading(agenda.index, model), lanes=lanes, start_up=start_up)
            reading = replace(reading, gpu=self.pool.gpu_state())
            with self.pool.lock:
                for side_readings in self.readings:
                    side_readings.append(reading)
            if self.probe:
                self.probe(lane, played)
        if self.probe or not job.shares_its_worker:
            lane.end_workers()

    def _play_match(
        self, lane: Lane, match: Match, playing: Match, pace: Pace, agenda: _Agenda
    ) -> None:
        """Time one round of a match, and store its samples or its failure."""
        interpreters, index, began = playing.interpreters, agenda.index, self._now()
        # A worker's past shows in its times, so all are fresh or none.
        if (
            len(interpreters) > 1
            and self._last_played.setdefault(lane, interpreters) != interpreters
        ):
            lane.end_workers()
            self._last_played[lane] = interpreters
        lane.keep_only([*interpreters, *self._builds] if len(self._builds) > 2 else interpreters)
        lane.launch(interpreters)
        lane.wait_for_start_ups()
        try:
            new_rounds = rounds.time_round(lane, playing, pace, index)
        except Failed as failed:
            if len(interpreters) > 1:
                lane.end_workers()
            self.pool.files.require_unchanged()  # a half-built torch is no case's fault
            with self.pool.lock:
                failed.contestant.result.fail(failed.failure)
                self.pool.forget_shortage(match.model)
                self._report_match(match, index, playing.results)
            return
        elapsed = round(self._now() - began, 4) or None
        self.pool.files.require_unchanged(may_skip=True)
        with self.pool.lock:
            # Another lane may have decided it meanwhile, and a further round could undo that.
            if self.policy.is_open(match):
                for contestant, round_ in zip(playing.contestants, new_rounds, strict=True):
                    if contestant in match.contestants:
                        contestant.result.rounds.append(replace(round_, elapsed=elapsed))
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
