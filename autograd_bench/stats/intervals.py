"""Intervals on a difference of log times. Each sample comes from processes of its own."""

from __future__ import annotations

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

# Of the rounds at either end, so that a burst of other work in one or two costs little.
_TRIMMED_SHARE = 0.2
# With fewer, too few rounds would be left to say how much they vary.
_FEWEST_ROUNDS_TO_TRIM = 6
# A row is judged at these numbers of parents, each with its share of the error rate. With two, a
# pair of unlucky parents too often agree by chance.
_LOOKS = {3: 0.36, 5: 0.26, 8: 0.16, 12: 0.08, 18: 0.04, 27: 0.02, 40: 0.01, 60: 0.01, 90: 0.01}
LOOKS = tuple(_LOOKS)
FIRST_LOOK = LOOKS[0]
# The rest is spread over all other numbers, at which a budget or Ctrl-C may end the timing.
_FOR_OTHER_ENDS = 1 - sum(_LOOKS.values())


@dataclass(frozen=True)
class Interval:
    estimate: float
    radius: float
    """The half width, which is infinite when the samples are too few to bound the estimate."""

    @property
    def low(self) -> float:
        return self.estimate - self.radius

    @property
    def high(self) -> float:
        return self.estimate + self.radius


@dataclass(frozen=True)
class Location:
    """The mean of so many samples, with its variance."""

    centre: float
    variance: float
    count: int
    borrowed: float = 0.0
    """The degrees of freedom that similar rows have lent to its variance."""
    shares: Mapping[Hashable, float] = field(default_factory=dict, compare=False)
    """What each parent adds to the error of the centre, where the samples are parents."""

    @property
    def freedom(self) -> float:
        return self.count - 1 + self.borrowed


def trimmed(
    samples: Sequence[float], share: float = _TRIMMED_SHARE, fewest: int = _FEWEST_ROUNDS_TO_TRIM
) -> list[float]:
    """Sort the samples, and drop a share of them at either end unless they are too few."""
    count = len(samples)
    cut = int(share * count) if count >= fewest else 0
    return sorted(samples)[cut : count - cut]


def locate(
    samples: Sequence[float],
    trimmed_share: float = _TRIMMED_SHARE,
    fewest_to_trim: int = _FEWEST_ROUNDS_TO_TRIM,
) -> Location:
    """Return the samples' trimmed mean with its variance (Yuen, 1974, Biometrika 61, 165-170)."""
    kept = trimmed(samples, trimmed_share, fewest_to_trim)
    cut = (len(samples) - len(kept)) // 2
    if len(samples) < 2:
        return Location(kept[0], math.inf, 1)
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    middle = statistics.fmean(winsorized)
    squares = math.fsum((sample - middle) ** 2 for sample in winsorized)
    return Location(statistics.fmean(kept), squares / (len(kept) * (len(kept) - 1)), len(kept))


def t_quantile(freedom: float, error_rate: float) -> float:
    """Return the t statistic that is exceeded, in either direction, with this chance."""
    # Imported late, and from scipy.special: scipy.stats would take most of a comparison's time.
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, error_rate / 2))


def difference(first: Location, second: Location, error_rate: float, fitted: int = 0) -> Interval:
    """Return Welch's interval on `first - second`, for independent samples of unequal spread.

    `fitted` counts the parameters that were fitted to the same samples and taken out of them.
    """
    estimate, variance = first.centre - second.centre, first.variance + second.variance
    if variance in (0, math.inf):
        return Interval(estimate, variance)
    freedom = 1 / sum(
        (side.variance / variance) ** 2 / (side.count - 1) for side in (first, second)
    )
    pooled = first.count + second.count - 2
    left = (pooled - fitted) / pooled
    return Interval(estimate, t_quantile(freedom * left, error_rate) * math.sqrt(variance / left))


def at_one_look(location: Location, error_rate: float) -> Interval:
    """Return Student's interval, for a number of samples that was fixed beforehand."""
    if location.count < 2:
        return Interval(location.centre, math.inf)
    quantile = t_quantile(location.freedom, error_rate)
    return Interval(location.centre, quantile * math.sqrt(location.variance))


def share_of_look(parents: int) -> float:
    """Return the share of an error rate that a look at so many parents may use.

    The shares of all numbers add up to 1, so the rate holds however often a row is looked at.
    """
    return _LOOKS.get(parents) or _FOR_OTHER_ENDS * FIRST_LOOK / (parents * max(1, parents - 1))


def at_look(location: Location, error_rate: float) -> Interval:
    """Return the interval of a row that is sampled from one planned look to the next."""
    return at_one_look(location, error_rate * share_of_look(location.count))


def next_look(parents: int) -> int:
    """Return the number of parents at the first planned look that needs more than these."""
    return next((look for look in _LOOKS if look > parents), parents + 1)


def last_look(parents: int) -> int:
    """Return the number of parents at the latest planned look that these have reached, or all."""
    return max((look for look in _LOOKS if look <= parents), default=parents)
