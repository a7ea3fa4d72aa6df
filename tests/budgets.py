"""Whether intervals keep the error rate that they promise."""

from scipy import stats

from autograd_bench.stats.verdicts import TABLE_ERROR_RATE


def assert_within_budget(misses, tables):
    """Fails when so many misses would be a 1-in-100 event at the promised rate."""
    assert stats.binomtest(misses, tables, TABLE_ERROR_RATE, alternative="greater").pvalue > 0.01


def covers(row, speedup):
    return row.bounds is None or row.bounds[0] <= speedup <= row.bounds[1]
