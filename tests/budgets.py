"""Whether intervals keep the error rate that they promise."""

from autograd_bench.stats.verdicts import TABLE_ERROR_RATE


def assert_within_budget(misses, trials, rate=TABLE_ERROR_RATE):
    """The simulations are seeded, so the count itself can be held to the promised rate."""
    assert trials * rate >= 5, "too few trials to tell"
    assert misses <= rate * trials


def covers(row, speedup):
    """It fails for a row without an interval, which would hold anything."""
    low, high = row.bounds
    return low <= speedup <= high
