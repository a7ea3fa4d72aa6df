"""What each row still needs, what that costs and gains, and the forecast for a whole table."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from autograd_bench.comparison import hidden_costs
from autograd_bench.comparison.evidence import Evidence
from autograd_bench.engine.schedule import Capacity
from autograd_bench.results.records import Result
from autograd_bench.stats import forecast, pooling
from autograd_bench.stats.verdicts import Forecast

# A verdict can come sooner, but its interval is then too wide to say by how much.
_LEAST_FREEDOM = 5
# Finding a change is what the table is for, so it is worth this many verdicts of `same`.
_GAIN_OF_A_CHANGE = 10
# The rest of the unsure rows tend to lie at the threshold, and would make the forecast hours.
_SHARE_TO_FORECAST = 0.7


@dataclass(frozen=True)
class Need:
    futures: Sequence[float]
    """The further rounds that would meet it, in each of some equally likely futures."""
    seconds_a_round: float
    gain: float
    """The expected gain, as a number of verdicts.

    It is zero where the row has its verdict, and would only make it firmer.
    """
    is_for_stalls: bool = False
    """Whether its rounds have to be long enough for a rare stall to show."""
    is_for_the_system_allocator: bool = False
    """Whether the row has to start again under that policy."""

    @property
    def rounds(self) -> float:
        return statistics.median_high(self.futures)


def next_need(evidence: Evidence, before: Result, after: Result, seed: int = 0) -> Need | None:
    """Return what the row needs next, or None if it is finished."""
    rounds, seconds = len(after.rounds), after.seconds_a_round or 0.0
    has_changed_counts = before.counts != after.counts
    if rounds < pooling.FEWEST_ROUNDS:
        estimate = evidence.location(before, after).centre if rounds else 0.0
        looks_changed = has_changed_counts or abs(estimate) > math.log1p(evidence.margin)
        return Need([pooling.FEWEST_ROUNDS - rounds], seconds, _gain(looks_changed))
    location = evidence.location(before, after)
    verdict, doubt = evidence.typical_verdict(before, after)
    if verdict == "unsure":
        outlook = forecast.outlook(location, evidence.error_rate, evidence.margin, seed)
        return Need(
            outlook.rounds, seconds, _gain(has_changed_counts or outlook.chance_of_a_change)
        )
    if doubt and doubt.is_of_the_allocator:
        return Need([pooling.FEWEST_ROUNDS], seconds, _gain(1), is_for_the_system_allocator=True)
    if doubt and doubt.is_final:
        return None
    if location.freedom < _LEAST_FREEDOM:
        return Need([math.ceil(_LEAST_FREEDOM - location.freedom)], seconds, gain=0)
    lacking = 0 if verdict == "slower" else hidden_costs.calls_lacking(after)
    if not (lacking or doubt):
        return None
    is_withheld = bool(doubt or (verdict == "same" and evidence.stalling_row))
    calls = hidden_costs.CALLS_IN_A_ROW
    seconds += calls * sum(statistics.fmean(side.rounds[-1].seconds) for side in (before, after))
    return Need([max(1, math.ceil(lacking / calls))], seconds, is_withheld, is_for_stalls=True)


def _gain(chance_of_a_change: float) -> float:
    """Return what a verdict is worth, which is more the likelier it is to be a change."""
    return 1 + (_GAIN_OF_A_CHANGE - 1) * chance_of_a_change


def table_forecast(needs: Sequence[Need], capacity: Capacity) -> Forecast | None:
    """Return the time in which most of these rows would be decided, or None if few ever will."""
    hopeful = sum(each.rounds < forecast.MOST_ROUNDS for each in needs)
    if not hopeful:
        return None
    rows, seconds = math.ceil(_SHARE_TO_FORECAST * hopeful), []
    for future in range(forecast.FUTURES):
        rounds = [each.futures[future % len(each.futures)] for each in needs]
        last = sorted(rounds)[rows - 1]
        work = sum(min(own, last) * n.seconds_a_round for own, n in zip(rounds, needs, strict=True))
        seconds.append(capacity.seconds_for(work, last))
    return Forecast(statistics.median(seconds), rows)
