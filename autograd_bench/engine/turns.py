"""One round of one match: the contestants take turns, share a CPU, or go one after the other."""

from __future__ import annotations

import contextlib
import math
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean, median_low
from typing import TypeVar

from autograd_bench import protocol
from autograd_bench.engine import clocks, orders, relay
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.matches import Contestant, Match
from autograd_bench.engine.pool import Lane
from autograd_bench.errors import CaseFailure
from autograd_bench.protocol import Timed, Usage
from autograd_bench.results.records import Round
from autograd_bench.stats import ratios

Slice = TypeVar("Slice")

_MOST_CALLS_A_SLICE = 50
# A quick statement is timed in blocks of this length, in which reading the clocks costs nothing.
_SECONDS_A_BLOCK = 0.0005
_MOST_SECONDS_TO_WARM_UP = 0.02
# Empty caches cost about this much, spread over the first calls. Of a long call that is 1%.
_SECONDS_TO_REWARM, _LONGEST_CALL_TO_REWARM = 0.0006, 0.06
# Sharing a CPU helps calls that span several of the kernel's time slices, of about 4 ms.
_SHORTEST_CALL_TO_SHARE_A_CPU = 0.02
# The slower call ends alone, and so with warmer caches. Within this factor that is negligible.
_LARGEST_GAP_TO_SHARE_A_CPU = 1.5
# On one CPU a worker waits for the others, which must not bring it near --timeout.
_MOST_OF_THE_TIMEOUT_TO_WAIT = 0.02
# When one of a call's threads loses its CPU, the others spin, and the call takes up to ten times as
# long. Such a pass is made again.
_MOST_ATTEMPTS = 4
_MOST_PASSES_TO_SETTLE = 2
_PASSES_BETWEEN_LOOKS = 8
_MORE_SLICES_IN_RELAYS = 3


@dataclass(frozen=True)
class Pace:
    """What each contestant gets of a round."""

    seconds: float
    least_calls: int = 0
    most_seconds: float = math.inf
    """The least calls are made even if they take longer than `seconds`, up to this."""
    calls: int | None = None
    """Exactly so many, in place of all the above."""
    slice_seconds: float = 0.003
    """Short enough that neighbouring slices meet the same machine."""
    most_slices: int = 160
    """By then the noise between slices usually lies well below the processes' luck."""
    precision: float = math.inf
    seconds_for_precision: float = 0.0
    """While the noise between slices is above `precision`, the round goes on for up to this."""
    spares_first_call: bool = False
    """Whether one call comes before the warm-up, since it may compile or import."""


class Failed(Exception):
    """A contestant failed, and took the match's round with it."""

    def __init__(self, contestant: Contestant, failure: CaseFailure) -> None:
        self.contestant, self.failure = contestant, failure


def take_turns(
    count: int,
    play: Callable[[Sequence[int]], list[Slice]],
    is_enough: Callable[[list[list[Slice]]], bool],
) -> list[list[Slice]]:
    """Each contestant's slices, from passes there and back (ABBA), in which a trend cancels.

    `play` gives a slice for each contestant, in the order that it is told. `is_enough` is told the
    slices so far.
    """
    # Not by --seed: with one order for every table, its luck would be a bias.
    groups = orders.beginning_with(random.sample(range(count), count))
    passes = (order for there in groups for order in (there, there[::-1]))
    slices: list[list[Slice]] = [[] for _ in range(count)]
    while not is_enough(slices):
        order = next(passes)
        for index, found in zip(order, play(order), strict=True):
            slices[index].append(found)
    return slices


def time_round(lane: Lane, match: Match, pace: Pace, index: int) -> list[Round]:
    """One for each contestant."""
    if lane.one_at_a_time and len(match.interpreters) > 1:
        return _one_after_the_other(lane, match, pace, index)
    return _Timing(lane, match, pace).rounds(index)


def _one_after_the_other(lane: Lane, match: Match, pace: Pace, index: int) -> list[Round]:
    """Each contestant's round is then a single slice."""
    rounds = {}
    for contestant in random.sample(match.contestants, len(match.contestants)):
        (alone,) = _Timing(lane, Match(match.job, [contestant]), pace).rounds(index)
        costs = {"mean_seconds": alone.mean_seconds, "cpu_seconds": alone.cpu_seconds}
        rounds[contestant] = Round(index, [alone.seconds], {}, "wall", **costs)
    return [rounds[contestant] for contestant in match.contestants]


class _Timing:
    def __init__(self, lane: Lane, match: Match, pace: Pace) -> None:
        self._match, self._pace, self._setup = match, pace, lane.pool.setup
        self._workers = [lane.worker(contestant.interpreter) for contestant in match.contestants]
        self._count, self._launcher = len(self._workers), lane.pool.launcher
        # A lone contestant has nobody to cancel the machine's drift, so control work stands in.
        self._controls: list[dict[str, float]] | None = [] if self._count == 1 else None
        self._last_turn: int | None = None
        self._cpu: int | None = None
        self._relayed: deque[Sequence[Timed]] = deque()
        """Passes that a relay has made ahead of time, each with a slice for every contestant."""
        self._has_relayed = False
        self._passes = self._passes_at_last_look = self._calls_done = 0
        self._spare_passes = _MOST_PASSES_TO_SETTLE
        """To make again a pass in which the heap grew, as it can at any call."""
        self._seconds_done, self._shares_a_cpu = 0.0, False
        self._usages: list[list[Usage]] = [[] for _ in self._workers]
        """Of the repeated passes too."""
        self._may_repeat = self._count > 1 and pace.calls is None

        warm_ups = {i: self._warm_up(i) for i in random.sample(range(self._count), self._count)}
        self._plan([warm_ups[index] for index in range(self._count)], is_first=True)
        if self._controls is not None:
            self._time_control()

    def rounds(self, index: int) -> list[Round]:
        slices = take_turns(self._count, self._play, self._is_enough)
        for worker in self._workers:
            self._rest(worker)
        is_computing = all(map(clocks.is_computing_alone, self._usages))
        self._match.needs_wall_clock |= not is_computing
        uses_cpu_time = self._shares_a_cpu or (is_computing and self._count > 1)
        controls = self._controls or [{}]
        control = {kind: geometric_mean(each[kind] for each in controls) for kind in controls[0]}
        is_threaded = any(worker.threads > 1 for worker in self._workers)
        return [
            clocks.as_round(index, of_one, usages, control, uses_cpu_time, is_threaded)
            for of_one, usages in zip(slices, self._usages, strict=True)
        ]

    @contextlib.contextmanager
    def _turn(self, index: int) -> Iterator[Worker]:
        worker, contestant = self._workers[index], self._match.contestants[index]
        try:
            if worker.call is not contestant.call:
                worker.choose(self._match.job, contestant.call)
            yield worker
        except CaseFailure as failure:
            raise Failed(contestant, failure) from None

    def _rest(self, worker: Worker) -> None:
        if len(self._match.interpreters) > 1:
            worker.pause()

    def _warm_up(self, index: int) -> Timed:
        with self._turn(index) as worker:
            if self._pace.spares_first_call:
                worker.ask(protocol.Time(1))
            seconds = min(self._pace.seconds / 4, _MOST_SECONDS_TO_WARM_UP)
            timed = worker.ask(protocol.WarmUp(seconds, self._setup.allocator == "retain"))
        self._rest(worker)
        self._cpu = timed.last_cpu
        return timed

    def _plan(self, latest: list[Timed], is_first: bool = False) -> None:
        calls = [timed.cpu if self._shares_a_cpu else timed.wall for timed in latest]
        self._estimates, self._quickest = list(map(median_low, calls)), list(map(min, calls))
        self._shares_a_cpu = self._may_share_a_cpu(latest, is_first)

    def _may_share_a_cpu(self, latest: list[Timed], is_first: bool = False) -> bool:
        """The kernel then interleaves them finely, and they meet the very same machine."""
        # Page faults can double one side's first call, so the first pass has to tell.
        is_gap_unknown = is_first and any(map(clocks.is_faulting, latest))
        seconds = [median_low(timed.cpu) for timed in latest]
        return (
            self._can_use_one_cpu(max(seconds))
            and not self._match.needs_wall_clock
            and all(clocks.is_computing_alone([timed.usage]) for timed in latest)
            and min(seconds) >= _SHORTEST_CALL_TO_SHARE_A_CPU
            and (is_gap_unknown or _are_close(seconds))
        )

    def _can_use_one_cpu(self, longest_wait: float) -> bool:
        return (
            len(self._match.interpreters) == self._count > 1
            and all(worker.threads == 1 for worker in self._workers)
            and longest_wait <= _MOST_OF_THE_TIMEOUT_TO_WAIT * self._setup.timeout
        )

    def _is_enough(self, slices: list[list[Timed]]) -> bool:
        pace, passes = self._pace, len(slices[0])
        if pace.calls is not None:
            return self._calls_done >= pace.calls
        if self._relayed or not passes or (self._count > 1 and passes % 2):
            return False
        seconds = self._seconds_done / self._count
        if self._calls_done < pace.least_calls:
            return seconds >= pace.most_seconds
        most_slices = pace.most_slices * (_MORE_SLICES_IN_RELAYS if self._has_relayed else 1)
        if seconds < pace.seconds and passes < most_slices:
            return False
        return seconds >= pace.seconds_for_precision or self._is_precise(slices)

    def _is_precise(self, slices: list[list[Timed]]) -> bool:
        """It depends on the scatter alone, so stopping on it favours neither side."""
        if self._passes < self._passes_at_last_look + _PASSES_BETWEEN_LOOKS:
            return False
        self._passes_at_last_look = self._passes
        is_computing = all(map(clocks.is_computing_alone, self._usages))
        first, *others = ([t.cpu if is_computing else t.wall for t in own] for own in slices)
        return all(ratios.slice_noise(first, other) <= self._pace.precision for other in others)

    def _calls_a_slice(self, index: int) -> int:
        pace = self._pace
        if pace.calls is not None:
            slices_left = min(pace.calls, pace.most_slices) - self._passes
            return (pace.calls - self._calls_done) // slices_left
        return min(max(1, round(pace.slice_seconds / self._a_sample(index))), _MOST_CALLS_A_SLICE)

    def _calls_to_rewarm(self, index: int) -> int:
        seconds = self._a_sample(index)
        return 0 if seconds > _LONGEST_CALL_TO_REWARM else math.ceil(_SECONDS_TO_REWARM / seconds)

    def _block(self, index: int) -> int:
        """The calls that make one sample."""
        is_statement = self._match.job.workload.statement
        return math.ceil(_SECONDS_A_BLOCK / self._estimate(index)) if is_statement else 1

    def _a_sample(self, index: int) -> float:
        return self._block(index) * self._estimate(index)

    def _estimate(self, index: int) -> float:
        """A slice's first calls are its slowest, so builds that make one call are treated alike."""
        if self._match.job.cases[0].baseline:
            return self._estimates[index]
        calls = [contestant.call for contestant in self._match.contestants]
        alike = zip(self._estimates, calls, strict=True)
        return max(seconds for seconds, call in alike if call == calls[index])

    def _pass(self, order: Sequence[int]) -> list[Timed]:
        if self._shares_a_cpu:
            return self._all_at_once(order)
        if not self._relayed and self._may_relay():
            self._relay(order)
        if not self._relayed:
            return self._one_by_one(order)
        of_each = self._relayed.popleft()
        return [of_each[index] for index in order]

    def _may_relay(self) -> bool:
        """Nobody is paused in a relay, so the first passes must have shown no other threads."""
        return (
            self._may_repeat
            and self._passes > 0
            and self._passes % 2 == 0
            and self._can_use_one_cpu(relay.SECONDS_TO_WAIT)
            and max(self._estimates) < _SHORTEST_CALL_TO_SHARE_A_CPU
            and all(map(clocks.is_computing_alone, self._usages))
        )

    def _relay(self, order: Sequence[int]) -> None:
        # A warm-up's single calls are slower than calls in a row.
        self._estimates = [own[-1].cpu_seconds / own[-1].calls for own in self._usages]
        seconds = [self._estimate(index) for index in range(self._count)]
        is_statement, found = bool(self._match.job.workload.statement), []
        with self._launcher.named_pipes(self._count) as pipes:
            if not pipes:
                return
            requests = relay.plan(order, seconds, is_statement, self._cpu, pipes)
            for index in reversed(order):  # so that the others are waiting when the first begins
                self._workers[index].send(requests[index])
            for index in range(self._count):
                with self._turn(index) as worker:
                    found.append(worker.receive(protocol.Relay))
                self._rest(worker)
        self._relayed += zip(*found, strict=False)
        self._last_turn, self._has_relayed = None, True
        # The stall that made the others give up must not be lost with its unpaired slice.
        for usages, slices in zip(self._usages, found, strict=True):
            usages += (timed.usage for timed in slices[len(self._relayed) :])

    def _play(self, order: Sequence[int]) -> list[Timed]:
        found = self._pass(order) if self._passes else self._first_pass(order)
        attempts, lost = [found], partial(self._seconds_lost, order)
        if self._may_repeat and self._spare_passes and self._is_heap_growing(found):
            self._spare_passes -= 1
            attempts.append(found := self._pass(order))
        while self._may_repeat and lost(found) and len(attempts) < _MOST_ATTEMPTS:
            attempts.append(found := self._pass(order))
        found = min(reversed(attempts), key=lost)
        for attempt in attempts:
            for index, timed in zip(order, attempt, strict=True):
                self._usages[index].append(timed.usage)
                self._seconds_done += timed.block * sum(
                    timed.cpu if self._shares_a_cpu else timed.wall
                )
        if self._controls is not None:
            self._time_control()
        self._passes += 1
        self._calls_done += min(len(timed.wall) for timed in found)
        return found

    def _seconds_lost(self, order: Sequence[int], found: Sequence[Timed]) -> float:
        """To other load, where CPU time cannot leave that out."""
        if self._shares_a_cpu or all(clocks.is_computing_alone([timed.usage]) for timed in found):
            return 0.0
        lost = 0.0
        for index, timed in zip(order, found, strict=True):
            self._quickest[index] = min(self._quickest[index], *timed.wall)
            lost += clocks.seconds_lost(timed, self._quickest[index])
        return lost

    def _first_pass(self, order: Sequence[int]) -> list[Timed]:
        """It counts as warm-up if the heap still grows, or if the warm-up misled the plan."""
        found = self._pass(order)
        for left in reversed(range(_MOST_PASSES_TO_SETTLE)):
            latest = [found[order.index(index)] for index in range(self._count)]
            is_uneven = self._shares_a_cpu and not _are_close([min(t.cpu) for t in latest])
            is_growing = self._is_heap_growing(latest)
            if (
                any(map(_is_far_quicker, latest, self._estimates))
                or (is_uneven and not (is_growing and left))
                # A first call may wait for the disk, or meet a slow moment on one side.
                or (not self._shares_a_cpu and self._may_share_a_cpu(latest))
            ):
                self._plan(latest)
            elif not is_growing:
                break
            found = self._pass(order)
        return found

    def _is_heap_growing(self, found: Sequence[Timed]) -> bool:
        return self._setup.allocator == "retain" and any(map(clocks.is_faulting, found))

    def _one_by_one(self, order: Sequence[int]) -> list[Timed]:
        found = []
        for index in order:
            untimed = 0 if index == self._last_turn else self._calls_to_rewarm(index)
            if self._last_turn is not None and self._last_turn != index:
                self._rest(self._workers[self._last_turn])
            with self._turn(index) as worker:
                calls, block = self._calls_a_slice(index), self._block(index)
                found.append(
                    worker.ask(protocol.Time(calls, None, untimed, self._cpu, block=block))
                )
            self._last_turn, self._cpu = index, found[-1].last_cpu
        return found

    def _all_at_once(self, order: Sequence[int]) -> list[Timed]:
        for index in order:
            calls = self._calls_a_slice(index)
            self._workers[index].send(protocol.Time(calls, cpu=self._cpu, stay=True))
        found = []
        for index in order:
            with self._turn(index) as worker:
                found.append(worker.receive(protocol.Time))
        return found

    def _time_control(self) -> None:
        assert self._controls is not None
        with self._turn(0) as worker:
            self._controls.append(worker.ask(protocol.TimeControl(self._cpu)))
        self._last_turn = None


def _are_close(seconds: Sequence[float]) -> bool:
    return max(seconds) <= _LARGEST_GAP_TO_SHARE_A_CPU * min(seconds)


def _is_far_quicker(timed: Timed, estimate: float) -> bool:
    """A first call that sets off imports makes a short call seem long."""
    return timed.usage.seconds / timed.usage.calls < min(estimate / 4, _LONGEST_CALL_TO_REWARM)
