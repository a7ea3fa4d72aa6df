"""Forecasts how many further rounds a row needs for its verdict, by simulating them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from autograd_bench.stats.intervals import Location, standard_errors_at_any_look
from autograd_bench.stats.verdicts import SAME_ERROR_RATE

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

    Array = NDArray[numpy.float64]

FUTURES = 101
_FURTHER_ROUNDS = sorted({round(1.2**step) for step in range(39)})
MOST_ROUNDS = _FURTHER_ROUNDS[-1]
"""A future in which the row is still open by then counts as this many rounds."""
# Before any round: most rows have not changed at all, and the others by about twice the threshold.
_SHARE_UNCHANGED, _USUAL_CHANGE_IN_MARGINS = 0.7, 2


@dataclass(frozen=True)
class Outlook:
    rounds: list[int]
    """The further rounds that the row needs in each of the simulated futures."""
    chance_of_a_change: float
    """The share of the futures that end in `faster` or `slower`."""


def outlook(location: Location, error_rate: float, margin: float, seed: int = 0) -> Outlook:
    """Draw true speedups that fit the rounds so far, and follow each until it has a verdict.

    An estimate near the threshold is far more often noise than truth. Taking it at its word would
    forecast hours for a row that a few rounds decide.
    """
    import numpy as np

    generator, edge, count = np.random.default_rng(seed), math.log1p(margin), location.kept
    variance = max(location.variance, 1e-12)
    truths = _truths(location.centre, variance, _USUAL_CHANGE_IN_MARGINS * edge, generator)
    further = np.array(_FURTHER_ROUNDS)
    steps = generator.standard_normal((FUTURES, len(further))) * _step_lengths()
    sums = truths[:, None] * further + math.sqrt(variance * count) * steps.cumsum(axis=1)
    sizes = abs(count * location.centre + sums) / (count + further)
    errors = np.sqrt(variance * count / (count + further))
    freedom = round(location.freedom)
    is_changed = (sizes > edge) & (sizes > errors * _reaches(count, freedom, error_rate))
    is_same = sizes + errors * _reaches(count, freedom, 2 * SAME_ERROR_RATE) <= edge
    has_ended = is_changed | is_same
    has_ended[:, -1] = True
    ends = has_ended.argmax(axis=1)
    return Outlook(further[ends].tolist(), float(is_changed[range(FUTURES), ends].mean()))


def _truths(
    estimate: float, variance: float, usual_change: float, generator: numpy.random.Generator
) -> Array:
    """Draw from the posterior of a prior that has a spike at no change."""
    slab = max(usual_change, abs(estimate)) ** 2
    share = slab / (slab + variance)
    log_odds = (math.log(1 - share) + share * estimate**2 / variance) / 2
    odds = math.exp(min(log_odds, 50)) * (1 - _SHARE_UNCHANGED) / _SHARE_UNCHANGED
    changes = generator.normal(share * estimate, math.sqrt(share * variance), FUTURES)
    return changes * (generator.random(FUTURES) < odds / (1 + odds))


@cache
def _step_lengths() -> Array:
    import numpy as np

    return np.sqrt(np.diff(_FURTHER_ROUNDS, prepend=0), dtype=float)


@lru_cache(maxsize=4096)
def _reaches(count: int, freedom: int, error_rate: float) -> list[float]:
    return [
        standard_errors_at_any_look(count + more, freedom + more, error_rate)
        for more in _FURTHER_ROUNDS
    ]
