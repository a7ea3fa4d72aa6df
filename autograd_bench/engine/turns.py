"""The ways in which a match's workers make one pass, which gives each of them one slice of calls.

A new way is a subclass of `TurnTaking`, and a branch in `choose`.
"""

from __future__ import annotations

import abc
import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_bench import protocol
from autograd_bench.engine import clocks
from autograd_bench.engine.handle import Worker
from autograd_bench.engine.matches import Contestant, Match
from autograd_bench.engine.pool import Lane
from autograd_bench.errors import CaseFailure
from autograd_bench.protocol import Timed

# A quick statement is timed in blocks of this length, in which reading the clocks costs nothing.
_SECONDS_A_BLOCK = 0.0005
# Taking turns, short slices meet the same machine. On one CPU the kernel switches every few
# milliseconds, so a slice has to span many of those. A lone build needs control work close by.
_SECONDS_A_TURN, _SECONDS_ON_ONE_CPU, _SLICES_ALONE = 0.003, 0.012, 4
_MOST_CALLS_A_TURN, _MOST_CALLS_ON_ONE_CPU = 50, 100
# Empty caches cost about this much, spread over the first calls. Of a long call that is 1%.
_SECONDS_TO_REWARM, _LONGEST_CALL_TO_REWARM = 0.0006, 0.06
# On one CPU a worker waits for the others, which must not bring it near --timeout.
_MOST_OF_THE_TIMEOUT_A_CALL = 0.02
# A first pass is made again if its calls were this many times quicker than planned.
_BADLY_PLANNED = 4


@dataclass(frozen=True)
class Pace:
    """How long each contestant is timed in a round."""

    seconds: float
    least_calls: int = 0
    most_seconds: float = math.inf
    """The least calls are made even if they take longer than `seconds`, up to this."""
    calls: int | None = None
    """An exact number of calls, in place of all the above."""
    spares_first_call: bool = False
    """Whether one call comes before the warm-up, since it may compile or import."""


class Failed(Exception):
    """A contestant failed, and took the match's round with it."""

    def __init__(self, contestant: Contestant, failure: CaseFailure) -> None:
        self.contestant, self.failure = contestant, failure


class Players:
    """The workers that play one match in one lane."""

    def __init__(self, lane: Lane, match: Match) -> None:
        self.match, self.setup = match, lane.pool.setup
        self.workers = [lane.worker(contestant.interpreter) for contestant in match.contestants]
        self.cpu: int | None = None
        """The CPU on which the last call ran.

        The next one goes there too, since CPUs differ in speed.
        """

    @contextlib.contextmanager
    def turn(self, index: int) -> Iterator[Worker]:
        """Give a contestant's worker, ready for its call, and charge any failure to it."""
        worker, contestant = self.workers[index], self.match.contestants[index]
        try:
            if worker.call is not contestant.call:
                worker.choose(self.match.job, contestant.call)
            yield worker
        except CaseFailure as failure:
            raise Failed(contestant, failure) from None

    def need_single_calls(self) -> bool:
        return any(worker.load(self.match.job).needs_single_calls for worker in self.workers)

    def pause(self, index: int) -> None:
        """Freeze a contestant's worker, unless all contestants share that worker."""
        if len(self.match.interpreters) > 1:
            self.workers[index].pause()


class TurnTaking(abc.ABC):
    passes_a_group = 1
    """A round ends only after a whole group of passes."""
    shares_a_cpu = False
    """Whether the contestants run at once, so that only their CPU times mean anything."""

    def __init__(self, players: Players, pace: Pace, latest: Sequence[Timed]) -> None:
        self.players, self._pace = players, pace
        self.controls: list[dict[str, float]] = []
        """The times of the control work, where this way does any."""
        seconds = self._planned_seconds([statistics.median_low(self.times(t)) for t in latest])
        self._planned = seconds
        in_blocks = players.match.job.workload.statement and not players.need_single_calls()
        self._blocks = [math.ceil(_SECONDS_A_BLOCK / call) if in_blocks else 1 for call in seconds]
        self._seconds = [block * call for block, call in zip(self._blocks, seconds, strict=True)]
        """Each contestant's time for one sample, which is a call or a block of calls."""

    @abc.abstractmethod
    def play(self, order: Sequence[int], calls: int | None) -> list[Timed]:
        """Play the contestants in this order, and return their slices in the match's order.

        `calls` overrides the slices' own length.
        """

    def times(self, timed: Timed) -> list[float]:
        """Return the times of a slice's calls, on the clock that suits this way."""
        return timed.cpu if self.shares_a_cpu else timed.wall

    def serves_in_place_of(self, other: TurnTaking) -> bool:
        """Tell whether a pass that was made this way is as good as one made the other way."""
        plans = zip(self._planned, other._planned, strict=True)
        is_well_planned = all(own < _BADLY_PLANNED * theirs for own, theirs in plans)
        return type(self) is type(other) and is_well_planned

    def _planned_seconds(self, measured: list[float]) -> list[float]:
        """Plan alike for builds that make the same call: a slice's first calls are its slowest."""
        match = self.players.match
        if match.job.cases[0].baseline:
            return measured
        calls = [contestant.call for contestant in match.contestants]
        return [
            max(seconds for seconds, other in zip(measured, calls, strict=True) if other == call)
            for call in calls
        ]

    def _time_slice(
        self, index: int, slice_seconds: float, calls: int | None, is_cold: bool
    ) -> Timed:
        """Time one contestant's slice, after untimed calls if its caches are cold."""
        seconds, players = self._seconds[index], self.players
        calls = calls or min(max(1, round(slice_seconds / seconds)), _MOST_CALLS_A_TURN)
        needs_rewarming = is_cold and seconds <= _LONGEST_CALL_TO_REWARM
        untimed = min(math.ceil(_SECONDS_TO_REWARM / seconds), _MOST_CALLS_A_TURN) * needs_rewarming
        with players.turn(index) as worker:
            timed = worker.ask(
                protocol.Time(calls, None, untimed, players.cpu, block=self._blocks[index])
            )
        players.cpu = timed.last_cpu
        return timed


class Together(TurnTaking):
    """The contestants all run at once on one CPU.

    The kernel interleaves them, so they meet the same machine.
    """

    shares_a_cpu = True

    def play(self, order: Sequence[int], calls: int | None) -> list[Timed]:
        # A quicker contestant makes more calls, so that none ends alone, with warmer caches.
        longest = max(self._seconds)
        calls = round(min(_SECONDS_ON_ONE_CPU, self._pace.seconds) / longest)
        seconds = longest * min(max(1, calls), _MOST_CALLS_ON_ONE_CPU)
        for index in order:
            count, block = round(seconds / self._seconds[index]), self._blocks[index]
            request = protocol.Time(count, cpu=self.players.cpu, stay=True, block=block)
            self.players.workers[index].send(request)
        received = {}
        for index in order:
            with self.players.turn(index) as worker:
                received[index] = worker.receive(protocol.Time)
        slices = [received[index] for index in range(len(order))]
        self._seconds = [timed.block * statistics.median_low(timed.cpu) for timed in slices]
        return slices


class Alternating(TurnTaking):
    """The contestants take turns, each running while the others are paused.

    This suits threads, waits and GPUs.
    """

    passes_a_group = 2
    _last_turn: int | None = None

    def play(self, order: Sequence[int], calls: int | None) -> list[Timed]:
        slices = {}
        for index in order:
            is_cold = index != self._last_turn
            if is_cold and self._last_turn is not None:
                self.players.pause(self._last_turn)
            slices[index] = self._time_slice(index, _SECONDS_A_TURN, calls, is_cold)
            self._last_turn = index
        return [slices[index] for index in range(len(order))]


class Alone(TurnTaking):
    """A lone contestant has nobody to cancel the machine's drift, so control work stands in."""

    def play(self, order: Sequence[int], calls: int | None) -> list[Timed]:
        if not self.controls:
            self._time_control()
        timed = self._time_slice(0, self._pace.seconds / _SLICES_ALONE, calls, is_cold=True)
        self._time_control()
        return [timed]

    def _time_control(self) -> None:
        with self.players.turn(0) as worker:
            self.controls.append(worker.ask(protocol.TimeControl(self.players.cpu)))


def choose(players: Players, pace: Pace, latest: Sequence[Timed]) -> TurnTaking:
    """Return the way that suits contestants whose latest slices were these."""
    if len(players.workers) == 1:
        return Alone(players, pace, latest)
    longest_call = max(statistics.median_low(timed.cpu) for timed in latest)
    can_share_a_cpu = (
        pace.calls is None
        and len(players.match.interpreters) == len(players.workers)
        and not players.match.needs_wall_clock
        and all(worker.threads == 1 for worker in players.workers)
        and all(clocks.is_computing_alone([timed.usage]) for timed in latest)
        and longest_call <= _MOST_OF_THE_TIMEOUT_A_CALL * players.setup.timeout
    )
    return (Together if can_share_a_cpu else Alternating)(players, pace, latest)
