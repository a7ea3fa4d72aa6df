"""Lets similar rows share what they know of the noise between rounds.

This is the moderated t of Smyth (2004), Statistical Applications in Genetics and Molecular
Biology 3, article 3. The rows' variances are taken as draws from one distribution, which is fitted
to them. The less they differ, the more rounds that distribution is worth to each row.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autograd_bench.stats.intervals import Location

# With fewer rounds, a very noisy row too often looks like the others by chance.
FEWEST_ROUNDS = 4
_FEWEST_ROWS = 3
# Real noise has heavier tails than the normal, so no fit is trusted further than this.
_MOST_FREEDOM = 20


@dataclass(frozen=True)
class Prior:
    """What a group of rows knows of one round's variance. By default, it knows nothing."""

    variance: float = 0.0
    freedom: float = 0.0

    def applied_to(self, location: Location) -> Location:
        """Return the location with the group's knowledge, which never lowers its own variance."""
        if location.kept < FEWEST_ROUNDS:
            return location
        own, freedom = location.variance, location.kept - 1
        pooled = (self.freedom * self.variance / location.kept + freedom * own) / (
            self.freedom + freedom
        )
        return replace(location, variance=max(own, pooled), borrowed=self.freedom)


def fit(locations: Sequence[Location]) -> Prior:
    """Return the prior of rows that are alike, from the moments of their log variances."""
    from scipy.special import digamma, polygamma

    rows = [row for row in locations if row.kept >= FEWEST_ROUNDS and row.variance > 0]
    if len(rows) < _FEWEST_ROWS:
        return Prior()

    def bias(freedom: float) -> float:
        return float(digamma(freedom / 2)) - math.log(freedom / 2)

    freedoms = [row.kept - 1 for row in rows]
    logs = [math.log(row.variance * row.kept) - bias(row.kept - 1) for row in rows]
    by_chance = float(polygamma(1, [freedom / 2 for freedom in freedoms]).mean())
    excess = statistics.variance(logs) - by_chance
    # The trigamma function of x is close to 1 / (x - 0.5).
    fitted = 2 / excess + 1 if excess > 0 else math.inf
    freedom = min(fitted, _MOST_FREEDOM, sum(freedoms) - max(freedoms))
    return Prior(math.exp(statistics.fmean(logs) + bias(freedom)), freedom)
