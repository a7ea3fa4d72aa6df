"""Estimates a row's speedup, and its error, from rounds that are nested in parent processes.

A round's log speedup has three errors: that of its parents, that of its forks, and that of its
calls. The calls' error is read from the round itself. The other two are fitted to a group of
similar rows. A row's estimate is then the weighted mean over its parents, which are its samples.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from autograd_bench.stats.intervals import (
    FIRST_LOOK,
    Interval,
    Location,
    at_look,
    at_one_look,
    last_look,
    share_of_look,
)

FEWEST_PARENTS = FIRST_LOOK
_FEWEST_ROWS, _MOST_QUARTILES = 3, 3
# The least that was measured between two real builds, for parents and for forks alike.
_LEAST_VARIANCE = 0.002**2
# Real noise has heavier tails than the normal, so no fit is trusted further than this. And where
# the rows share their parents' luck, they know no more about it than the parents do.
_FREEDOMS_TO_TRY, _FREEDOM_A_PARENT = (1, 2, 3, 5, 8, 12, 20, 30), 3
_FREEDOM_OF_THE_ROW = 10
# Neighbouring slices err in opposite directions, so they can overstate their round's variance.
_LEAST_FACTOR = 0.6


class Sample(NamedTuple):
    """What one round says about a row."""

    parent: Hashable
    log_speedup: float
    seconds: float
    """For how long its calls were timed."""
    variance: float
    """The variance that its pairs of slices show for its log speedup."""
    freedom: int
    """The degrees of freedom of that variance, which are none where it had a single pair."""


@dataclass(frozen=True)
class Noise:
    """The variances that parents and forks add to the log speedups of a group of rows."""

    parent: float = _LEAST_VARIANCE
    fork: float = _LEAST_VARIANCE
    factor: float = 1.0
    """How many times more a typical row's parents differ than those two and its calls explain."""
    freedom: float = 1.0
    """The degrees of freedom that the group's knowledge of that factor is worth to each row."""
    has_seen_forks: bool = False
    """Whether any parent had several rounds. Otherwise `parent` has the forks' variance too."""


class _Mean(NamedTuple):
    value: float
    variance: float


def scatter_of_calls(row: Sequence[Sample]) -> float:
    """Return the variance that a row's calls give to one second of timing, over all its rounds."""
    freedom = sum(sample.freedom for sample in row)
    return sum(s.variance * s.seconds * s.freedom for s in row) / max(1, freedom)


def _rounds_by_parent(row: Sequence[Sample], fork: float) -> dict[Hashable, list[_Mean]]:
    """Give each round the variance of its forks and its calls, and group them by their parents."""
    scatter, families = scatter_of_calls(row), dict[Hashable, list[_Mean]]()
    for sample in row:
        # The machine is noisier at some times, which a round's own few pairs tell only roughly.
        own = sample.freedom / (sample.freedom + _FREEDOM_OF_THE_ROW)
        calls = own * sample.variance + (1 - own) * scatter / sample.seconds
        families.setdefault(sample.parent, []).append(_Mean(sample.log_speedup, fork + calls))
    return families


def _weighted(means: Sequence[_Mean]) -> _Mean:
    weight = sum(1 / mean.variance for mean in means)
    return _Mean(sum(mean.value / mean.variance for mean in means) / weight, 1 / weight)


def _parents(row: Sequence[Sample], noise: Noise) -> dict[Hashable, _Mean]:
    """Reduce a row to one mean for each parent, with the variance that the noise gives it."""
    families = _rounds_by_parent(row, noise.fork)
    means = {parent: _weighted(rounds) for parent, rounds in families.items()}
    return {parent: _Mean(m.value, m.variance + noise.parent) for parent, m in means.items()}


def _misfit(means: Sequence[_Mean]) -> float:
    """Return how many times more the means differ than their variances explain."""
    centre = _weighted(means).value
    return sum((m.value - centre) ** 2 / m.variance for m in means) / max(1, len(means) - 1)


def _further_variance(families: Sequence[Sequence[_Mean]]) -> float:
    """Return the variance within families that their own variances leave unexplained.

    None counts for more than a few times the upper quartile, or one wild row would set the noise
    of all.
    """
    excesses = sorted(
        (_misfit(means) - 1) * len(means) * _weighted(means).variance
        for means in families
        if len(means) > 1
    )
    quartile = excesses[3 * (len(excesses) - 1) // 4] if excesses else 0.0
    most = _MOST_QUARTILES * max(quartile, _LEAST_VARIANCE)
    return max(0.0, sum(min(excess, most) for excess in excesses) / max(1, len(excesses)))


def fit(rows: Sequence[Sequence[Sample]]) -> Noise:
    """Fit the noise of forks, and then that of parents, to rows that are alike."""
    noise = Noise()
    families = [own for row in rows for own in _rounds_by_parent(row, noise.fork).values()]
    has_seen_forks = any(len(rounds) > 1 for rounds in families)
    noise = Noise(fork=noise.fork + _further_variance(families), has_seen_forks=has_seen_forks)
    parents = [list(_parents(row, noise).values()) for row in rows]
    noise = replace(noise, parent=noise.parent + _further_variance(parents))
    return _with_what_rows_lend(noise, [_parents(row, noise) for row in rows])


def _with_what_rows_lend(noise: Noise, rows: Sequence[dict[Hashable, _Mean]]) -> Noise:
    """Add what the rows know of each other's misfits, by the moderated t of Smyth (2004).

    The misfits are taken as draws from one distribution, which is fitted to them. The less they
    differ, the more degrees of freedom that distribution is worth to each row.
    """
    rows = [row for row in rows if len(row) > 1]
    if len(rows) < _FEWEST_ROWS:
        return noise
    misfits = [(len(row) - 1, _misfit([*row.values()]) + 1e-9) for row in rows]
    _, freedom, factor = max(_likeliest(misfits, freedom) for freedom in _FREEDOMS_TO_TRY)
    of_the_others = sum(own for own, _ in misfits) - max(misfits)[0]
    most = min(of_the_others, _FREEDOM_A_PARENT * (len(set().union(*rows)) - 1))
    return replace(noise, factor=factor, freedom=min(freedom, most))


def _likeliest(misfits: Sequence[tuple[int, float]], lent: int) -> tuple[float, int, float]:
    """Fit a scaled F distribution to misfits, each given after its own degrees of freedom.

    Return the log likelihood, the degrees of freedom that were given, and the best scale.
    """
    scale = statistics.fmean(misfit for _, misfit in misfits)
    for _ in range(12):
        weights = [(lent + own) / (lent * scale + own * misfit) for own, misfit in misfits]
        shares = (own * misfit * w for (own, misfit), w in zip(misfits, weights, strict=True))
        scale *= sum(shares) / sum(own for own, _ in misfits)
    likelihood = sum(
        math.lgamma((lent + own) / 2)
        - math.lgamma(lent / 2)
        + lent / 2 * math.log(lent * scale)
        - (lent + own) / 2 * math.log(lent * scale + own * misfit)
        for own, misfit in misfits
    )
    return likelihood, lent, scale


def locate(row: Sequence[Sample], noise: Noise) -> Location:
    """Return a row's log speedup at its last planned look, unless all its parents tell more."""
    parents = _parents(row, noise)
    planned = dict(islice(parents.items(), last_look(len(parents))))
    looks = [_locate(own, noise) for own in [planned, parents][: 1 + (planned != parents)]]
    return min(looks, key=lambda look: at_look(look, 0.01).radius) if looks[1:] else looks[0]


def _locate(parents: dict[Hashable, _Mean], noise: Noise) -> Location:
    """Return the parents' mean, with a variance that similar rows have helped to tell."""
    means, count = list(parents.values()), len(parents)
    centre, own = _weighted(means), _misfit(means)
    pooled = (noise.freedom * noise.factor + (count - 1) * own) / max(1, noise.freedom + count - 1)
    unbiased = math.sqrt(count / max(1, count - 1))
    shares = {
        parent: unbiased * (mean.value - centre.value) * centre.variance / mean.variance
        for parent, mean in parents.items()
    }
    variance = max(_LEAST_FACTOR if noise.freedom > 1 else 1, pooled) * centre.variance
    return Location(centre.value, variance, count, noise.freedom, shares)


def mean_of_rows(locations: Sequence[Location], error_rate: float) -> Interval:
    """Return the interval on the mean of several rows' log speedups.

    Each parent's errors are summed over the rows first, so that what the rows share counts in full.
    """
    by_parent: dict[Hashable, float] = {}
    for parent, share in (entry for row in locations for entry in row.shares.items()):
        by_parent[parent] = by_parent.get(parent, 0.0) + share
    together = sum(share**2 for share in by_parent.values())
    apart = sum(row.variance for row in locations)
    # A noisy row rests on its own parents, however many the others have.
    parents = int(sum(row.count * row.variance for row in locations) / apart + 0.5)
    centre = statistics.fmean(row.centre for row in locations)
    mean = Location(centre, max(together, apart) / len(locations) ** 2, parents)
    return at_one_look(mean, error_rate * share_of_look(last_look(parents)))
