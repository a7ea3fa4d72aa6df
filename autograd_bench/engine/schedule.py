"""The one schedule: rounds of fresh processes over the matches that are still open.

A round has its own parents, one for each interpreter, and forks a worker from each for each model.
Forks share their parent's luck, of about half a percent, so only a new round is a new sample.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from autograd_bench.engine import turns
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.matches import Match, by_model, imports_of, interpreters_of
from autograd_bench.engine.pool import Lane, Pool
from autograd_bench.engine.turns import Pace
from autograd_bench.results.records import Reading, Result

# Hours of the quickest calls. Many more would not fit in a file that the readers accept.
_MOST_SAMPLES = 10_000_000
_SECONDS_A_CASE = 0.15


@dataclass(frozen=True)
class Step:
    """Reported before a piece of work, without results, and after it, with those it changed."""

    stage: str
    subject: str
    results: Sequence[Result] = ()
    share_done: float = 0.0

    def __str__(self) -> str:
        return f"{self.stage}: {self.subject}"


Listener = Callable[[Step], None]
"""Is called under the pool's lock."""
Probe = Callable[[Lane, Sequence[Match]], None]
"""Gets a model's live workers, with the matches that they have just played."""


@dataclass
class Stop:
    """When the rounds end, and how long a match's is. A subclass closes matches sooner."""

    rounds: int
    deadline: float = math.inf
    """On the launcher's clock. A match under way is finished."""
    fewest_rounds: int = 1
    """These are completed regardless of the deadline."""
    calls: int | None = field(default=None, kw_only=True)
    """For each contestant over all rounds, in place of a time."""
    renews_parents: bool = field(default=True, kw_only=True)
    """Contestants that share a worker share its parent's luck too, and need only fresh forks."""

    def is_open(self, match: Match) -> bool:
        return match.can_run

    def postpone(self, open_matches: Sequence[Match]) -> set[Match]:
        """Those that sit out the next rounds, and catch up later. Never all of them."""
        return set()

    def pace(self, match: Match, open_matches: int, seconds_left: float) -> Pace:
        """For the match's next round."""
        return Pace(_SECONDS_A_CASE)

    def observe(self, match: Match) -> None:
        """It has just got a round, or has failed."""


def measure(
    pool: Pool,
    matches: Sequence[Match],
    stop: Stop,
    listener: Listener,
    readings: Sequence[list[Reading]] = (),
    probe: Probe | None = None,
) -> None:
    """Add the rounds that the matches lack. Each list of `readings` gets the machine's load."""
    _Schedule(pool, matches, stop, listener, readings, probe).run()


@dataclass
class _Schedule:
    pool: Pool
    matches: Sequence[Match]
    stop: Stop
    listener: Listener
    readings: Sequence[list[Reading]]
    probe: Probe | None

    def __post_init__(self) -> None:
        self._now = self.pool.launcher.now
        self._started, self._start_up_seconds = self._now(), 0.0
        self._played = {m: {round_.index for round_ in m.results[0].rounds} for m in self.matches}
        self._builds: list[Interpreter] = []
        """Those of the pool that an open match needs, and whose parents last the round."""
        self._postponed: set[Match] = set()
        self._last_played: dict[Lane, list[Interpreter]] = {}
        self._samples = sum(
            len(round_.seconds) for m in self.matches for r in m.results for round_ in r.rounds
        )

    def run(self) -> None:
        while indices := self._next_rounds():
            due = [match for match in self.matches if self._is_due(match, *indices)]
            models = by_model(due)
            # Nothing cancels what a neighbouring lane does to a lone contestant's time.
            lanes = self.pool.lanes_for(models, len(indices) if len(due[0].contestants) > 1 else 1)
            self._launch(lanes, due, rounds_left=len(indices))
            rounds = dict(zip(lanes, indices, strict=False))
            self.pool.in_parallel(lanes, partial(self._round, rounds))
        self.pool.close()

    def _next_rounds(self) -> list[int]:
        """Some of those that an open match lacks, and that there is time for."""
        is_late = self._is_spent(self._start_up_seconds)
        open_matches = list(filter(self.stop.is_open, self.matches))
        self._postponed = self.stop.postpone(open_matches)
        played = [self._played[match] for match in open_matches if match not in self._postponed]
        indices = range(
            min(self.stop.fewest_rounds, self.stop.rounds) if is_late else self.stop.rounds
        )
        lacking = (i for i in indices if any(i not in of_match for of_match in played))
        return list(islice(lacking, 16)) if played else []

    def _is_due(self, match: Match, *indices: int) -> bool:
        lacks_one = not self._played[match].issuperset(indices)
        return lacks_one and match not in self._postponed and self.stop.is_open(match)

    def _is_spent(self, ahead: float = 0.0) -> bool:
        return self._now() + ahead >= self.stop.deadline or self._samples > _MOST_SAMPLES

    def _launch(self, lanes: Sequence[Lane], due: Sequence[Match], rounds_left: int) -> None:
        """Once no open match needs torch.func, the parents are spared its imports."""
        self.pool.apis = imports_of(due)
        self._builds = [each for each in interpreters_of(due) if each in self.pool.interpreters]
        is_between_builds = len(self.pool.interpreters) > 1
        models, interpreters = (
            by_model(due),
            self._builds if is_between_builds else due[0].interpreters,
        )
        ahead = self.pool.rounds_to_start(models, len(interpreters), rounds_left)
        for lane in lanes:
            if not self.stop.renews_parents:
                lane.end_workers()
                ahead = 1
            elif lane.is_used:
                lane.renew()
            if not self.pool.is_too_large_for_two(due[0].model):
                lane.launch(interpreters, ahead if len(lanes) == 1 else 1)

    def _round(self, rounds: dict[Lane, int], lane: Lane) -> None:
        index, lane.is_used, began = rounds[lane], True, self._now()
        lane.wait_for_start_ups()
        self._start_up_seconds = max(self._now() - began, self._start_up_seconds / 2)
        for model, matches in by_model(self.matches).items():
            with self.pool.lock:
                due = [match for match in matches if self._may_play(match, index)]
                if due:
                    self._tell(index, model)
            if due:
                self._model(lane, due, index)

    def _may_play(self, match: Match, index: int) -> bool:
        is_in_time = index < self.stop.fewest_rounds or not self._is_spent()
        return is_in_time and self._is_due(match, index)

    def _model(self, lane: Lane, matches: Sequence[Match], index: int) -> None:
        job, model = matches[0].job, matches[0].model
        lane.one_at_a_time = self.pool.is_too_large_for_two(model)
        meter, played = self.pool.launcher.load_meter(self.pool.cpu_seconds), []
        for match in matches:
            with self.pool.lock:
                pace = self._pace(match, index) if self._may_play(match, index) else None
                playing = replace(match)  # another lane may take a contestant out meanwhile
            if pace:
                self._play(lane, match, playing, pace, index)
                match.needs_wall_clock |= playing.needs_wall_clock
                played.append(match)
        if played:
            reading = meter.reading(index, model)
            with self.pool.lock:
                for of_run in self.readings:
                    of_run.append(reading)
            if self.probe:
                self.probe(lane, played)
        if self.probe or not job.shares_its_worker:
            lane.end_workers()

    def _pace(self, match: Match, index: int) -> Pace:
        stop = self.stop
        open_matches = sum(map(stop.is_open, self.matches))
        pace = stop.pace(match, open_matches, stop.deadline - self._now())
        if stop.calls is None:
            return pace
        calls = stop.calls // stop.rounds + (index < stop.calls % stop.rounds)
        return replace(pace, calls=calls)

    def _play(self, lane: Lane, match: Match, playing: Match, pace: Pace, index: int) -> None:
        interpreters = playing.interpreters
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
            rounds = turns.time_round(lane, playing, pace, index)
        except turns.Failed as failed:
            if len(interpreters) > 1:
                lane.end_workers()
            with self.pool.lock:
                failed.contestant.result.fail(failed.failure)
                self.pool.forget_shortage(match.model)
                self._conclude(match, index, playing.results)
            return
        with self.pool.lock:
            # Another lane may have closed it meanwhile, and a verdict once shown has to stand.
            if self.stop.is_open(match):
                for contestant, round_ in zip(playing.contestants, rounds, strict=True):
                    if contestant in match.contestants:
                        contestant.result.rounds.append(round_)
                        self._samples += len(round_.seconds)
                self._played[match].add(index)
                self._conclude(match, index, match.results)

    def _conclude(self, match: Match, index: int, changed: Sequence[Result]) -> None:
        self.stop.observe(match)
        self._tell(index, match.model, changed)

    def _tell(self, index: int, model: str, results: Sequence[Result] = ()) -> None:
        """Done is the budget's share or the rounds', whichever is ahead. Verdicts end it sooner."""
        stop = self.stop
        stage = f"round {index + 1}"
        if stop.deadline == math.inf:
            stage += f" of {stop.rounds}"
        rounds = sum(
            len(self._played[match]) / stop.rounds if stop.is_open(match) else 1
            for match in self.matches
        )
        spent = (self._now() - self._started) / max(1e-9, stop.deadline - self._started)
        self.listener(Step(stage, model, results, min(1.0, max(spent, rounds / len(self.matches)))))
