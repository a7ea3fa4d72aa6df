"""What each row still needs, how its rounds are best laid out, and the forecast for a table."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_bench.comparison import hidden_costs
from autograd_bench.comparison.evidence import Pair, TurnsEvidence
from autograd_bench.comparison.records import Forecast
from autograd_bench.engine.schedule import Capacity, Order
from autograd_bench.engine.turns import Pace
from autograd_bench.results.records import Result
from autograd_bench.stats import forecast, noise, ratios
from autograd_bench.stats.noise import FEWEST_PARENTS
from autograd_bench.stats.verdicts import Decision, Reason

# A changed row is sampled until its interval is within this, or this share of the change.
_PRECISION, _SHARE_OF_THE_CHANGE = 0.01, 0.1
# In verdicts of `same`. Finding a change is what the table is for, and its size comes next.
GAIN_OF_A_CHANGE, _GAIN_OF_A_ROUGH_SIZE, _GAIN_OF_A_PRECISE_SIZE = 10, 5, 0.5
# The rest of the unsure rows tend to lie at the threshold, and would make the forecast hours.
_SHARE_TO_FORECAST = 0.7
# Before a row's first round: the variance of one second of its calls, and what else a round costs.
_USUAL_SCATTER, _SECONDS_TO_FORK, _CALLS_TO_WARM_UP = 0.007**2, 0.08, 1.5
# Few rounds cannot tell these two apart, so a layout never assumes less than is usual.
_USUAL_PARENT, _USUAL_FORK = 0.003**2, 0.005**2
# Fewer calls cannot be trimmed. And calls need not be far more exact than a verdict has to be.
_LEAST_CALLS, _EXACT_SHARE_OF_THE_THRESHOLD = 4, 1 / 8
_MOST_FORKS, _VAGUE_IN_THRESHOLDS = 6, 2


@dataclass(frozen=True)
class Need:
    futures: Sequence[float]
    """The further parents that would meet it, in each of some equally likely futures."""
    gain: float
    """The expected gain as a number of verdicts; zero where it would only make one firmer."""
    is_for_an_interval: bool = False
    """Whether the row has too few parents for any interval."""
    is_for_stalls: bool = False
    """Whether its rounds have to be long enough for a rare stall to show."""
    is_for_a_size: bool = False
    """Whether it narrows the interval of a change, which gains from every parent."""
    is_for_the_system_allocator: bool = False
    is_vague: bool = False
    """Whether its interval is so wide that a narrower one is a gain, even without a verdict."""

    @property
    def parents(self) -> float:
        return statistics.median_high(self.futures)

    @property
    def is_about_a_change(self) -> bool:
        """Whether the row has probably changed, and not even the rough size of that is known."""
        return self.gain >= _GAIN_OF_A_ROUGH_SIZE


def next_need(turns: TurnsEvidence, pair: Pair, decision: Decision, seed: int = 0) -> Need | None:
    """Return what a row needs next, given its decision so far, or None if it is finished."""
    (before, after), (margin, error_rate), reason = pair, turns.criteria, decision.reason
    again = ratios.count_parents([round_ for round_ in after.rounds if round_.allocator])
    if reason is Reason.ALLOCATOR:
        return Need([FEWEST_PARENTS - again], GAIN_OF_A_CHANGE, is_for_the_system_allocator=True)
    if (lacking := FEWEST_PARENTS - ratios.count_parents(after.rounds)) > 0:
        is_suspect = after.runs_an_edit or before.counts.differs_from(after.counts)
        is_suspect |= bool(decision.speedup and abs(decision.speedup.estimate) > margin)
        return Need([lacking], _gain(is_suspect), is_for_an_interval=True)
    location, speedup = turns.location(*pair), decision.speedup
    under_system = {"is_for_the_system_allocator": again >= FEWEST_PARENTS}
    if reason in (Reason.FEW_ROUNDS, Reason.WIDE_INTERVAL):
        outlook = forecast.outlook(location, error_rate, margin, seed)
        is_vague = not speedup or speedup.radius > _VAGUE_IN_THRESHOLDS * margin
        gain = _gain(outlook.chance_of_a_change)
        return Need(outlook.parents, gain, is_vague=is_vague, **under_system)
    if decision.verdict in ("faster", "slower") and speedup:
        goal = max(_PRECISION, _SHARE_OF_THE_CHANGE * abs(math.expm1(speedup.estimate)))
        for radius, gain in ((2 * goal, _GAIN_OF_A_ROUGH_SIZE), (goal, _GAIN_OF_A_PRECISE_SIZE)):
            if speedup.radius > math.log1p(radius):
                parents = forecast.parents_until(location, error_rate, math.log1p(radius))
                return Need([parents], gain, is_for_a_size=True, **under_system)
    if decision.suspected or decision.verdict == "slower" or reason is Reason.NEAR_THRESHOLD:
        return None
    is_withheld, calls = decision.verdict == "unsure", hidden_costs.calls_lacking(after)
    if not (is_withheld or calls):
        return None
    long_rounds = max(1, math.ceil(calls / hidden_costs.CALLS_IN_A_ROW))
    return Need([long_rounds], is_withheld, is_for_stalls=True, **under_system)


def _gain(chance_of_a_change: float) -> float:
    """Return what a verdict is worth, which is more the likelier it is to be a change."""
    return 1 + (GAIN_OF_A_CHANGE - 1) * chance_of_a_change


@dataclass(frozen=True)
class Costs:
    """What a row's rounds cost for all sides together, and how noisy they are."""

    call: float
    preparing: float
    """The seconds that a round spends on forking, loading and warming up."""
    scatter: float
    """The variance that the calls give to one second of timing."""
    noise: noise.Noise

    @classmethod
    def guessed(cls, seconds_a_call: float) -> Costs:
        """Return the costs of a row that has had no round, from the length of one call."""
        call = 2 * seconds_a_call
        return cls(call, _SECONDS_TO_FORK + _CALLS_TO_WARM_UP * call, _USUAL_SCATTER, noise.Noise())

    @classmethod
    def measured(cls, turns: TurnsEvidence, before: Result, after: Result) -> Costs:
        """Return the costs that a row's rounds have had."""
        rounds = ratios.shared_rounds(before, after)
        call = sum(statistics.median(round_.slices[-1]) for round_ in rounds[-1])
        preparing = max(statistics.median_low(new.preparing for _, new in rounds), 1e-3)
        scatter = noise.scatter_of_calls(ratios.samples(before, after))
        return cls(call, preparing, scatter or _USUAL_SCATTER, turns.noise_of(after))

    def order(
        self, parents: int, start_up: float, margin: float, most_seconds: float, may_fork: bool
    ) -> Order:
        """Return the forks and the calls under each parent that give least variance for the time.

        This is the optimum of Kalibera and Jones (2013), where `start_up` is the row's share of a
        parent's cost. Its timed calls take at most `most_seconds`, but each side makes two.
        """
        parent, fork = self.noise.parent, self.noise.fork
        if not self.noise.has_seen_forks:  # blaming the parents would never try a second fork
            parent, fork = fork, parent
        parent, fork = max(parent, _USUAL_PARENT), max(fork, _USUAL_FORK)
        forks = math.sqrt(start_up / self.preparing * fork / parent) if may_fork else 1
        forks = max(1, round(min(forks, _MOST_FORKS, most_seconds / (4 * self.preparing))))
        overhead = self.preparing + start_up / forks
        best = math.sqrt(overhead * self.scatter / (fork + forks * parent))
        enough = self.scatter / forks / max(_EXACT_SHARE_OF_THE_THRESHOLD * margin, 1e-6) ** 2
        seconds = min(max(min(best, enough), _LEAST_CALLS * self.call), most_seconds / forks)
        return Order(
            parents, Pace(seconds / 2), forks, self.preparing + max(seconds, 2 * self.call)
        )

    def order_for_stalls(self, usual: Order) -> Order:
        """Return an order for one round a parent, which is long enough for a rare stall to show."""
        calls = hidden_costs.CALLS_IN_A_ROW
        seconds = max(usual.seconds_a_round, self.preparing + calls * self.call)
        return Order(usual.parents, Pace(usual.pace.seconds, calls), 1, seconds)


def table_forecast(
    turns: TurnsEvidence, unsure: Sequence[Pair], capacity: Capacity
) -> Forecast | None:
    """Return the time in which most of these rows would be decided, or None if few ever will."""
    margin, error_rate = turns.criteria
    futures, costs = [], []
    for seed, pair in enumerate(unsure):
        futures.append(forecast.outlook(turns.location(*pair), error_rate, margin, seed).parents)
        spent = sum(round_.elapsed or 0 for round_ in pair[1].rounds)
        costs.append(spent / ratios.count_parents(pair[1].rounds))
    hopeful = sum(statistics.median_high(own) < forecast.MOST_PARENTS for own in futures)
    if not hopeful:
        return None
    rows, seconds = math.ceil(_SHARE_TO_FORECAST * hopeful), []
    for parents in zip(*futures, strict=True):
        last = sorted(parents)[rows - 1]
        work = sum(min(own, last) * cost for own, cost in zip(parents, costs, strict=True))
        seconds.append(capacity.seconds_for(work, last))
    return Forecast(statistics.median(seconds), rows)
