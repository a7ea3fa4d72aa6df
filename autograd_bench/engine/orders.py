"""The order in which contestants take their turns."""

from __future__ import annotations

import random
from collections.abc import Iterator


def there_and_back(count: int) -> Iterator[list[int]]:
    """Yield orders without end, each followed by its reverse (ABBA), in which a trend cancels.

    Whoever is at an end has two turns in a row, and so warmer caches. With three or more
    contestants the order rotates, so that each has that place equally often.
    """
    # Not drawn from --seed: with one order for every table, its luck would be a bias.
    order = random.sample(range(count), count)
    while True:
        for shift in range(count if count > 2 else 1):
            rotated = order[shift:] + order[:shift]
            yield rotated
            yield rotated[::-1]
        if count > 2:
            random.shuffle(order)
