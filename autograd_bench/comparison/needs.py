"""How many more parents each row needs, what they cost, and so how long a table will take."""

from __future__ import annotations

import enum
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from autograd_bench.comparison import hidden_costs
from autograd_bench.comparison.evidence import Pair, TurnsEvidence
from autograd_bench.engine.schedule import Capacity, Order
from autograd_bench.engine.turns import Pace
from autograd_bench.results.records import Result
from autograd_bench.stats import noise, ratios
from autograd_bench.stats.intervals import FIRST_LOOK, LOOKS, Location, at_look, next_look
from autograd_bench.stats.verdicts import OWN_ERROR_RATE, Criteria, Decision, Reason

# A changed row is sampled until its interval is within this, or this share of the change.
_PRECISION, _SHARE_OF_THE_CHANGE, _MOST_PARENTS_FOR_A_SIZE = 0.01, 0.1, 40
# Before a row's first round: the variance of one second of its calls, and what else a round costs.
_USUAL_SCATTER, _SECONDS_TO_FORK, _CALLS_TO_WARM_UP = 0.007**2, 0.08, 1.5
# Few rounds cannot tell these two apart, so a layout never assumes less than is usual.
_USUAL_PARENT, _USUAL_FORK = 0.003**2, 0.005**2
# Fewer calls cannot be trimmed. And calls need not be far more exact than a verdict has to be.
_LEAST_CALLS, _EXACT_SHARE_OF_THE_THRESHOLD = 4, 1 / 8
_MOST_FORKS, _SECONDS_OF_A_LONG_CALL = 6, 1.0
# The page faults of a process's first call were seen to move a call of one second by up to 25%.
_SECONDS_WITHOUT_A_WARM_UP = 3.0


class Goal(enum.IntEnum):
    """What further parents are for, the most urgent first."""

    INTERVAL = enum.auto()
    VERDICT = enum.auto()
    ROUGH_SIZE = enum.auto()
    DISTANT_VERDICT = enum.auto()
    """A verdict that needs more than twice the parents that the row has had."""
    PRECISE_SIZE = enum.auto()
    STALLS = enum.auto()


class Shortfall(NamedTuple):
    """The parents that a row still lacks for its next goal."""

    goal: Goal
    parents: int
    may_have_changed: bool = False
    needs_long_rounds: bool = False
    """Whether its rounds have to be long enough for a rare stall to show."""
    needs_the_system_allocator: bool = False


def shortfall(turns: TurnsEvidence, pair: Pair, decision: Decision) -> Shortfall | None:
    """Return what a row lacks, given its decision so far, or None if it is finished."""
    before, after = pair
    again = ratios.count_parents([round_ for round_ in after.rounds if round_.allocator])
    if decision.reason is Reason.ALLOCATOR:
        return Shortfall(Goal.VERDICT, FIRST_LOOK - again, True, needs_the_system_allocator=True)
    if (had := parents_of(pair)) < FIRST_LOOK:
        is_suspect = after.runs_an_edit or before.counts.differs_from(after.counts)
        return Shortfall(Goal.INTERVAL, FIRST_LOOK - had, is_suspect)
    lacking = _beyond_an_interval(turns.location(*pair), had, turns.criteria, decision)
    is_open_to_stalls = decision.verdict in ("same", "faster") or decision.reason in _WITHHELD
    if not lacking and is_open_to_stalls and not decision.suspected:
        is_withheld, calls = decision.verdict == "unsure", hidden_costs.calls_lacking(after)
        if is_withheld or calls:
            rounds = max(1, math.ceil(calls / hidden_costs.CALLS_IN_A_ROW))
            goal = Goal.DISTANT_VERDICT if is_withheld else Goal.STALLS
            lacking = Shortfall(goal, rounds, needs_long_rounds=True)
    return lacking and lacking._replace(needs_the_system_allocator=again >= FIRST_LOOK)


_WITHHELD = (Reason.STALLS, Reason.OTHER_THREADS, Reason.GPU_TIME, Reason.FEW_CALLS)


def parents_of(pair: Pair) -> int:
    """Return the number of parents that judge a row."""
    return ratios.count_parents([new for _, new in ratios.shared_rounds(*pair)])


def _beyond_an_interval(
    location: Location, had: int, criteria: Criteria, decision: Decision
) -> Shortfall | None:
    """Return what a row lacks for a verdict, or for the size of its change."""
    size, edge = abs(location.centre), math.log1p(criteria.margin)

    def has_a_verdict_at(look: int) -> bool:
        then = replace(location, variance=location.variance * location.count / look, count=look)
        # An estimate within a standard error or two of no change is most likely noise, and fades.
        real = max(0.0, size - 2 * math.sqrt(location.variance))
        expected = real + (size - real) * location.count / then.count
        is_same = expected + at_look(then, OWN_ERROR_RATE).radius <= edge
        return is_same or size > max(edge, at_look(then, criteria.error_rate).radius)

    if decision.reason in (Reason.FEW_ROUNDS, Reason.WIDE_INTERVAL):
        enough = (look for look in LOOKS if look > had and has_a_verdict_at(look))
        parents = next(enough, max(LOOKS[-1], next_look(had))) - had
        return Shortfall(
            Goal.VERDICT if parents <= 2 * had else Goal.DISTANT_VERDICT, parents, size > edge
        )
    if decision.verdict in ("faster", "slower") and decision.interval:
        precise = math.log1p(
            max(_PRECISION, _SHARE_OF_THE_CHANGE * abs(math.expm1(location.centre)))
        )
        for goal, radius in ((Goal.ROUGH_SIZE, 2 * precise), (Goal.PRECISE_SIZE, precise)):
            if decision.interval.radius > radius and had < _MOST_PARENTS_FOR_A_SIZE:
                return Shortfall(goal, next_look(had) - had, True)
    return None


class Costs:
    """What a row's rounds cost for all sides together, and how noisy they are."""

    def __init__(self, turns: TurnsEvidence, before: Result, after: Result) -> None:
        """Take the costs that a row's rounds have had, or else guess them from its checks."""
        rounds = ratios.shared_rounds(before, after)
        if rounds:
            self.call = sum(statistics.median(round_.slices[-1]) for round_ in rounds[-1])
            self.preparing = max(statistics.median_low(new.preparing for _, new in rounds), 1e-3)
            """The seconds that a round spends on forking, loading and warming up."""
        else:
            self.call = max((before.call_seconds or 0) + (after.call_seconds or 0), 1e-9)
            warm_up = _CALLS_TO_WARM_UP * self.call * (self.call < 2 * _SECONDS_WITHOUT_A_WARM_UP)
            self.preparing = _SECONDS_TO_FORK + warm_up
        self.scatter = noise.scatter_of_calls(ratios.samples(before, after)) or _USUAL_SCATTER
        """The variance that the calls give to one second of timing."""
        self.noise = turns.noise_of(after)
        self.starts_warm = not after.uses_a_gpu
        """Whether a long first call is like the others. On a GPU it loads and tunes its kernels."""

    def order(
        self,
        lacking: Shortfall,
        start_up: float,
        margin: float,
        most_seconds: float,
        may_fork: bool,
    ) -> Order:
        """Return the forks and the calls under each parent that give least variance for the time.

        This is the optimum of Kalibera and Jones (2013), where `start_up` is the row's share of a
        parent's cost. Its timed calls take at most `most_seconds`, but each side makes one or two.
        """
        parent, fork = self.noise.parent, self.noise.fork
        if not self.noise.has_seen_forks:  # blaming the parents would never try a second fork
            parent, fork = fork, parent
        parent, fork = max(parent, _USUAL_PARENT), max(fork, _USUAL_FORK)
        is_long = self.call >= 2 * _SECONDS_OF_A_LONG_CALL
        least = hidden_costs.CALLS_IN_A_ROW if lacking.needs_long_rounds else 1 if is_long else 2
        forks = (
            math.sqrt(start_up / self.preparing * fork / parent) if may_fork and least == 2 else 1
        )
        forks = max(1, round(min(forks, _MOST_FORKS, most_seconds / (4 * self.preparing))))
        overhead = self.preparing + start_up / forks
        best = math.sqrt(overhead * self.scatter / (fork + forks * parent))
        enough = self.scatter / forks / max(_EXACT_SHARE_OF_THE_THRESHOLD * margin, 1e-6) ** 2
        seconds = min(
            max(min(best, enough), _LEAST_CALLS * self.call * (not is_long)), most_seconds / forks
        )
        is_warm = self.starts_warm and self.call >= 2 * _SECONDS_WITHOUT_A_WARM_UP
        pace = Pace(seconds / 2, least, known_seconds=self.call / 2 if is_warm else None)
        allocator = "system" if lacking.needs_the_system_allocator else None
        seconds = self.preparing + max(seconds, least * self.call)
        return Order(lacking.parents, pace, forks, seconds, allocator)  # type: ignore[arg-type]


def seconds_for(
    turns: TurnsEvidence, rows: Sequence[tuple[Pair, int]], capacity: Capacity
) -> float:
    """Return how long it takes to give each of some rows so many further parents."""

    def seconds_a_parent(pair: Pair) -> float:
        if spent := sum(round_.elapsed or 0 for round_ in pair[1].rounds):
            return spent / ratios.count_parents(pair[1].rounds)
        shortest = Costs(turns, *pair).order(Shortfall(Goal.INTERVAL, 1), 0, 0, 0, False)
        return shortest.seconds_a_round

    work = sum(parents * seconds_a_parent(pair) for pair, parents in rows)
    return capacity.seconds_for(work, max(parents for _, parents in rows))
