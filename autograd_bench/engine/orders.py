"""The order in which variants take their turns."""

from __future__ import annotations

import random
from collections.abc import Iterator


def never_twice_in_a_row(count: int) -> Iterator[list[int]]:
    """Yield random orders without end, in which nobody follows itself and so finds warm caches."""
    # Not drawn from --seed: with one order for every table, its luck would be a bias.
    last = None
    while True:
        order = random.sample(range(count), count)
        if order[0] != last or count == 1:
            last = order[-1]
            yield order
