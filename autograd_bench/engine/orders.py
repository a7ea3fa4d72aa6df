"""The order of the contestants in each group of two passes, there and back."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence


def cycle_length(count: int) -> int:
    """The groups after which each contestant has had every place that matters.

    Whoever is at an end has two turns in a row, and so warmer caches. Of two, both always are.
    """
    return count if count > 2 else 1


def beginning_with(first: Sequence[int]) -> Iterator[list[int]]:
    """Endless. Each cycle is drawn anew, so that nobody keeps the same neighbours."""
    order = list(first)
    while True:
        for shift in range(length := cycle_length(len(order))):
            yield order[shift:] + order[:shift]
        if length > 1:
            random.shuffle(order)
