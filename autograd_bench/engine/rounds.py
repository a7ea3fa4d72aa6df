"""One round of one match: a warm-up, and then passes until the round is long enough."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from statistics import geometric_mean

from autograd_bench import protocol
from autograd_bench.engine import clocks, orders, turns
from autograd_bench.engine.matches import Match
from autograd_bench.engine.pool import Lane
from autograd_bench.engine.turns import Pace, Players, TurnTaking
from autograd_bench.protocol import Timed
from autograd_bench.results.records import Round

Pass = list[Timed]
"""A pass holds one slice for each contestant."""

_MOST_SECONDS_TO_WARM_UP = 0.02
# By then the noise between slices usually lies well below the processes' luck.
_MOST_PASSES, _MOST_PASSES_ALONE = 160, 4
# A round may repeat this many disturbed passes, and one more for each pass that it has kept.
_SPARE_PASSES = 2


def time_round(lane: Lane, match: Match, pace: Pace, index: int) -> list[Round]:
    """Return a round for each of the match's contestants."""
    if lane.one_at_a_time and len(match.interpreters) > 1:
        return _one_process_at_a_time(lane, match, pace, index)
    players = Players(lane, match)
    rounds = _Passes(players, pace).as_rounds(index)
    for player in range(len(rounds)):
        players.pause(player)
    return rounds


def _one_process_at_a_time(lane: Lane, match: Match, pace: Pace, index: int) -> list[Round]:
    """Time each contestant alone, for want of memory. Its round is then a single slice."""
    rounds = {}
    for contestant in random.sample(match.contestants, len(match.contestants)):
        (alone,) = time_round(lane, Match(match.job, [contestant]), pace, index)
        costs = {"mean_seconds": alone.mean_seconds, "cpu_seconds": alone.cpu_seconds}
        rounds[contestant] = Round(index, [alone.seconds], {}, "wall", **costs)
    return [rounds[contestant] for contestant in match.contestants]


def _warm_up(players: Players, pace: Pace) -> Pass:
    count, slices = len(players.workers), {}
    seconds = min(pace.seconds / 4, _MOST_SECONDS_TO_WARM_UP)
    for index in random.sample(range(count), count):
        with players.turn(index) as worker:
            if pace.spares_first_call:
                worker.ask(protocol.Time(1))
            slices[index] = worker.ask(protocol.WarmUp(seconds, worker.retains_memory))
        players.pause(index)
        players.cpu = slices[index].last_cpu
    return [slices[index] for index in range(count)]


class _Passes:
    """The passes of one round, which are played when this is made."""

    def __init__(self, players: Players, pace: Pace) -> None:
        self._players, self._pace = players, pace
        self._most_passes = _MOST_PASSES if len(players.workers) > 1 else _MOST_PASSES_ALONE
        self._kept: list[Pass] = []
        self._repeated: list[Pass] = []
        """The passes that a better attempt replaced. A stall in one of them still counts."""
        warm_up = _warm_up(players, pace)
        self._quickest = [min(timed.wall) for timed in warm_up]
        self._way: TurnTaking = turns.choose(players, pace, warm_up)
        each_order = orders.there_and_back(len(players.workers))
        self._play_first_pass(next(each_order))
        while not self._is_round_complete():
            self._play_pass(next(each_order))

    def _play_first_pass(self, order: Sequence[int]) -> None:
        """Play the first pass, and correct the plan by it.

        A warm-up can mislead, as when a first call imports a module or waits for the disk.
        """
        self._play_pass(order)
        better = turns.choose(self._players, self._pace, self._kept[0])
        if not self._way.serves_in_place_of(better):
            self._way, self._kept = better, []
            self._play_pass(order)
        self._repeated.clear()

    def _play_pass(self, order: Sequence[int]) -> None:
        """Make one pass, again while it is disturbed, and keep the least disturbed attempt."""
        calls = self._pace.calls
        if calls is not None:
            calls = (calls - self._calls_so_far) // (
                min(calls, self._most_passes) - len(self._kept)
            )
        spare = _SPARE_PASSES + len(self._kept) - len(self._repeated)
        attempts = [self._way.play(order, calls)]
        while self._seconds_lost(attempts[-1]) and len(attempts) <= spare:
            attempts.append(self._way.play(order, calls))
        best = min(reversed(attempts), key=self._seconds_lost)
        self._kept.append(best)
        self._repeated += [attempt for attempt in attempts if attempt is not best]

    def _seconds_lost(self, slices: Pass) -> float:
        """Return what a growing heap cost a pass, and other load where CPU time cannot hide it."""
        lost = 0.0
        if self._players.workers[0].retains_memory:
            lost += sum(map(clocks.seconds_in_page_faults, slices))
        is_computing = all(clocks.is_computing_alone([timed.usage]) for timed in slices)
        if len(slices) > 1 and not (self._way.shares_a_cpu or is_computing):
            for index, timed in enumerate(slices):
                self._quickest[index] = min(self._quickest[index], *timed.wall)
                lost += clocks.seconds_preempted(timed, self._quickest[index])
        return lost

    @property
    def _calls_so_far(self) -> int:
        return sum(min(len(timed.wall) for timed in slices) for slices in self._kept)

    def _is_round_complete(self) -> bool:
        pace = self._pace
        if pace.calls is not None:
            return self._calls_so_far >= pace.calls
        if len(self._kept) % self._way.passes_a_group:
            return False
        seconds = math.fsum(
            timed.block * sum(self._way.times(timed)) / len(slices)
            for slices in (*self._kept, *self._repeated)
            for timed in slices
        )
        if self._calls_so_far < pace.least_calls:
            return seconds >= pace.most_seconds
        return seconds >= pace.seconds or len(self._kept) >= self._most_passes

    def as_rounds(self, index: int) -> list[Round]:
        players, controls = self._players, self._way.controls or [{}]
        every_pass = [*self._kept, *self._repeated]
        usages = [[timed.usage for timed in own] for own in zip(*every_pass, strict=True)]
        is_computing = all(map(clocks.is_computing_alone, usages))
        players.match.needs_wall_clock |= not is_computing
        uses_cpu_time = self._way.shares_a_cpu or (is_computing and len(usages) > 1)
        is_threaded = any(worker.threads > 1 for worker in players.workers)
        control = {kind: geometric_mean(each[kind] for each in controls) for kind in controls[0]}
        return [
            clocks.as_round(index, slices, own_usages, control, uses_cpu_time, is_threaded)
            for slices, own_usages in zip(zip(*self._kept, strict=True), usages, strict=True)
        ]
