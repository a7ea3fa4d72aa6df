"""Forecasts how many further parents a row needs for its verdict, by simulating them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from autograd_bench.stats.intervals import Location, standard_errors_at_any_look
from autograd_bench.stats.noise import FEWEST_PARENTS
from autograd_bench.stats.verdicts import SAME_ERROR_RATE

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

    Array = NDArray[numpy.float64]

FUTURES = 101
_FURTHER = sorted({round(1.2**step) for step in range(39)})
MOST_PARENTS = _FURTHER[-1]
"""A future in which the row is still open by then counts as this many parents."""
# Before any round: most rows have not changed at all, and the others by about twice the threshold.
_SHARE_UNCHANGED, _USUAL_CHANGE_IN_MARGINS = 0.7, 2


@dataclass(frozen=True)
class Outlook:
    parents: list[int]
    """The further parents that the row needs in each of the simulated futures."""
    chance_of_a_change: float
    """The share of the futures that end in `faster` or `slower`."""


class _Chance(NamedTuple):
    """The random numbers behind each of the simulated futures."""

    normal: Array
    uniform: Array
    walks: Array
    """The sum of standard normal errors after each number of further parents."""


def outlook(location: Location, error_rate: float, margin: float, seed: int = 0) -> Outlook:
    """Draw true speedups that fit the rounds so far, and follow each until it has a verdict.

    An estimate near the threshold is far more often noise than truth. Taking it at its word would
    forecast hours for a row that a few rounds decide.
    """
    import numpy as np

    edge, count, variance = math.log1p(margin), location.kept, max(location.variance, 1e-12)
    further, chance = np.array(_FURTHER), _draw_futures(seed)
    truths = _plausible_truths(location.centre, variance, _USUAL_CHANGE_IN_MARGINS * edge, chance)
    sums = truths[:, None] * further + math.sqrt(variance * count) * chance.walks
    sizes = abs(count * location.centre + sums) / (count + further)
    errors = np.sqrt(variance * count / (count + further))
    freedom = round(location.freedom)
    is_changed = (sizes > edge) & (
        sizes > errors * _radii_in_standard_errors(count, freedom, error_rate)
    )
    is_same = (
        sizes + errors * _radii_in_standard_errors(count, freedom, 2 * SAME_ERROR_RATE) <= edge
    )
    has_ended = (is_changed | is_same) & (count + further >= FEWEST_PARENTS)
    has_ended[:, -1] = True
    ends = has_ended.argmax(axis=1)
    return Outlook(further[ends].tolist(), float(is_changed[np.arange(FUTURES), ends].mean()))


def parents_until(location: Location, error_rate: float, radius: float) -> int:
    """Return how many further parents would narrow a row's interval to this radius."""
    count, freedom = location.kept, round(location.freedom)
    radii = zip(_FURTHER, _radii_in_standard_errors(count, freedom, error_rate), strict=True)
    fitting = (
        n for n, t in radii if t * math.sqrt(location.variance * count / (count + n)) <= radius
    )
    return next(fitting, MOST_PARENTS)


def _plausible_truths(
    estimate: float, variance: float, usual_change: float, chance: _Chance
) -> Array:
    """Return true log speedups that fit an estimate, under a prior with a spike at no change."""
    slab = max(usual_change, abs(estimate)) ** 2
    share = slab / (slab + variance)
    log_odds = (math.log(1 - share) + share * estimate**2 / variance) / 2
    odds = math.exp(min(log_odds, 50)) * (1 - _SHARE_UNCHANGED) / _SHARE_UNCHANGED
    changes = share * estimate + math.sqrt(share * variance) * chance.normal
    return changes * (chance.uniform < odds / (1 + odds))


@lru_cache(maxsize=16)
def _draw_futures(seed: int) -> _Chance:
    import numpy as np

    generator = np.random.default_rng(seed)
    normal, uniform = generator.standard_normal(FUTURES), generator.random(FUTURES)
    steps = generator.standard_normal((FUTURES, len(_FURTHER)))
    return _Chance(normal, uniform, (steps * np.diff(_FURTHER, prepend=0) ** 0.5).cumsum(1))


@lru_cache(maxsize=4096)
def _radii_in_standard_errors(count: int, freedom: int, error_rate: float) -> list[float]:
    return [
        standard_errors_at_any_look(count + more, freedom + more, error_rate) for more in _FURTHER
    ]
