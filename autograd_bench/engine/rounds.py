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
from autograd_bench.engine.turns import Pace, Players
from autograd_bench.protocol import Timed
from autograd_bench.results.records import Round

Pass = list[Timed]
"""A pass holds one slice for each contestant."""

_MOST_SECONDS_TO_WARM_UP = 0.02
# By then the noise between slices usually lies well below the processes' luck.
_MOST_PASSES, _MOST_PASSES_ALONE = 160, 4
# A round may repeat this many passes, and one more for each pass that it has kept.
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
        self._passes: list[Pass] = []
        self._discarded: list[Pass] = []
        """The passes that were made again. A stall in one of them still counts."""
        self._way = turns.choose(players, pace, _warm_up(players, pace))
        each_order = orders.there_and_back(len(players.workers))
        self._play_first_pass(next(each_order))
        while not self._is_round_complete():
            self._play_pass(next(each_order))

    def _play_first_pass(self, order: Sequence[int]) -> None:
        """Play the first pass, and correct the plan by it.

        A warm-up can mislead, as when a first call imports a module or waits for the disk.
        """
        self._play_pass(order)
        better = turns.choose(self._players, self._pace, self._passes[0])
        if not self._way.serves_in_place_of(better):
            self._way, self._passes = better, []
            self._play_pass(order)
        self._discarded.clear()

    def _play_pass(self, order: Sequence[int]) -> None:
        """Make one pass, and again while the heap grows in it. Keep the one with least growth."""
        calls = self._pace.calls
        if calls is not None:
            passes_left = min(calls, self._most_passes) - len(self._passes)
            calls = (calls - self._calls_so_far) // passes_left
        spare = _SPARE_PASSES + len(self._passes) - len(self._discarded)
        attempts = [self._way.play(order, calls)]
        while self._heap_growth(attempts[-1]) and len(attempts) <= spare:
            attempts.append(self._way.play(order, calls))
        best = min(reversed(attempts), key=self._heap_growth)
        self._passes.append(best)
        self._discarded += [attempt for attempt in attempts if attempt is not best]

    def _heap_growth(self, slices: Pass) -> int:
        """Return the page faults of a pass, unless the allocator makes them part of every call."""
        if not self._players.workers[0].retains_memory:
            return 0
        return sum(clocks.notable_page_faults(timed.usage) for timed in slices)

    @property
    def _calls_so_far(self) -> int:
        return sum(min(len(timed.wall) for timed in slices) for slices in self._passes)

    def _is_round_complete(self) -> bool:
        pace = self._pace
        if pace.calls is not None:
            return self._calls_so_far >= pace.calls
        if len(self._passes) % self._way.passes_a_group:
            return False
        seconds = math.fsum(
            timed.block * sum(self._way.times(timed)) / len(slices)
            for slices in (*self._passes, *self._discarded)
            for timed in slices
        )
        if self._calls_so_far < pace.least_calls:
            return seconds >= pace.most_seconds
        return seconds >= pace.seconds or len(self._passes) >= self._most_passes

    def as_rounds(self, index: int) -> list[Round]:
        """Return each contestant's round, in CPU time where that misses nothing."""
        players, controls = self._players, self._way.controls or [{}]
        every_slice = zip(*self._passes, *self._discarded, strict=True)
        usages = [[timed.usage for timed in slices] for slices in every_slice]
        is_computing = all(map(clocks.is_computing_alone, usages))
        players.match.needs_wall_clock |= not is_computing
        uses_cpu_time = self._way.shares_a_cpu or (is_computing and len(usages) > 1)
        is_threaded = any(worker.threads > 1 for worker in players.workers)
        control = {kind: geometric_mean(each[kind] for each in controls) for kind in controls[0]}
        return [
            clocks.as_round(index, slices, own_usages, control, uses_cpu_time, is_threaded)
            for slices, own_usages in zip(zip(*self._passes, strict=True), usages, strict=True)
        ]
