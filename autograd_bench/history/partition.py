"""Where a series may have changed its level. These are proposals, for an interval to confirm."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

# Fewer say too little about their own scatter, so every place is proposed.
_FEWEST_POINTS = 8
# The median distance between two draws of a normal, in its standard deviations.
_MEDIAN_GAP = 0.954
_LEAST_SCATTER = 1e-4


def proposals(values: Sequence[float], error_rate: float) -> list[int]:
    """Propose where a series changes level, as the first index of each new level.

    The partition minimises the squared error plus a penalty for each level, as in Jackson et al.
    (2005), IEEE Signal Processing Letters 12, 105-108.
    """
    if len(values) < _FEWEST_POINTS:
        return list(range(1, len(values)))
    import numpy as np

    # From neighbours, since the steps themselves would inflate a standard deviation.
    scatter = statistics.median(abs(new - old) for old, new in pairwise(values)) / _MEDIAN_GAP
    penalty = -2 * math.log(error_rate) * max(scatter, _LEAST_SCATTER) ** 2
    # A median of three removes a lone spike, and leaves a step where it is.
    smooth = np.array(values) - values[0]
    smooth[1:-1] = np.median([smooth[:-2], smooth[1:-1], smooth[2:]], axis=0)
    sums, lengths = np.concatenate([[0], smooth.cumsum()]), np.arange(len(values), 0, -1)

    # The sum of squares is the same for every partition, and is left out of the costs.
    least, starts = np.zeros(len(sums)), [0]
    for end in range(1, len(sums)):
        costs = least[:end] - (sums[end] - sums[:end]) ** 2 / lengths[-end:]
        starts.append(int(costs.argmin()))
        least[end] = costs[starts[end]] + penalty
    boundaries = [starts[-1]]
    while boundaries[-1]:
        boundaries.append(starts[boundaries[-1]])
    return boundaries[-2::-1]
