"""Intervals hold what they promise, under the kinds of noise that real machines have."""

import math
import random
from dataclasses import replace

import pytest
from budgets import assert_within_budget, covers
from factories import paired_run, result, run
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from autograd_bench.comparison import from_turns, saved_times
from autograd_bench.stats.intervals import (
    Interval,
    at_look,
    at_one_look,
    difference,
    locate,
    share_of_look,
)
from autograd_bench.stats.verdicts import judge

samples = st.lists(
    st.floats(-10, 10).map(lambda x: round(x, 3)), min_size=3, max_size=30, unique=True
)


@given(samples, samples)
def test_the_interval_on_a_difference_is_yuens(first, second):
    trim = [0.2 if len(side) >= 6 else 0 for side in (first, second)]
    if trim[0] == trim[1]:
        expected = stats.ttest_ind(first, second, equal_var=False, trim=trim[0])
        found = difference(locate(first), locate(second), 0.01)
        assert (found.low, found.high) == pytest.approx(expected.confidence_interval(0.99))
    mirrored = difference(locate(second), locate(first), 0.01)
    assert mirrored.low == pytest.approx(-difference(locate(first), locate(second), 0.01).high)


@given(samples, st.floats(1e-5, 0.2))
def test_looking_at_any_time_costs_width(values, error_rate):
    location = locate(values, trimmed_share=0)
    once = at_one_look(location, error_rate)
    expected = stats.ttest_1samp(values, 0).confidence_interval(1 - error_rate)
    assert (once.low, once.high) == pytest.approx(expected, abs=1e-6)
    assert at_look(location, error_rate).radius > once.radius


def test_all_looks_together_spend_the_error_rate_and_no_more():
    assert 0.98 < sum(map(share_of_look, range(3, 100_000))) <= 1


@given(st.floats(-1, 1), st.floats(0, 1), st.floats(0, 0.2))
def test_a_verdict_follows_from_its_interval(estimate, radius, margin):
    verdict = judge(Interval(estimate, radius), margin)
    mirror = {"faster": "slower", "slower": "faster"}.get(verdict, verdict)
    assert judge(Interval(-estimate, radius), margin) == mirror
    if verdict == "faster":
        assert estimate > radius and math.exp(estimate) >= 1 + margin - 1e-12
    if verdict == "same":
        assert math.exp(abs(estimate) + radius) <= 1 + margin + 1e-12
    assert judge(Interval(estimate, math.inf), margin) == "unsure"


def test_rows_share_their_noise_only_with_rows_of_like_cost():
    def width_beside(seconds):
        noisy = {f"m{i}": [0.04, -0.03, 0.02 + i / 1e3, -0.03] for i in range(30)}
        record = paired_run({"quiet": [0.004, -0.003, 0.002, -0.003]} | noisy)
        for side in record.sides:
            for round_ in (r for other in side.results[1:] for r in other.rounds):
                round_.slices[0][0] *= seconds / 1e-3
        low, high = from_turns.comparison(record, 0.02).rows[0].bounds
        return high - low

    assert width_beside(2e-3) > 2 * width_beside(1.0)


def test_one_noisy_row_keeps_its_own_wide_interval():
    quiet = {f"m{i}": [0.004, -0.003, 0.002 + i / 1e4, -0.003] for i in range(30)}
    noisy, *others = from_turns.comparison(
        paired_run({"noisy": [0.2, 0, 0.1, -0.1]} | quiet), 0.02
    ).rows
    assert noisy.verdict == "unsure" and noisy.bounds[1] / noisy.bounds[0] > 1.2
    assert {row.verdict for row in others} == {"same"}


def test_a_rare_stall_is_not_called_same():
    record = paired_run({"a": [0.001, -0.001] * 4})
    for side, stall in zip(record.pairs[0], (1e-3, 0.12), strict=True):
        for index, round_ in enumerate(side.rounds):
            slices = [[round_.seconds[0]] * 3] * 39 + [[1e-3, 1e-3, stall * (1 + index / 120)]]
            mean = sum(map(sum, slices)) / 120
            side.rounds[index] = replace(round_, slices=slices, mean_seconds=mean)
    for comparison in (
        from_turns.comparison(record, 0.02),
        saved_times.comparison(record.before, record.after, 0.02),
    ):
        (row,) = comparison.rows
        assert (row.verdict, row.note) == ("unsure", "with the rare slow calls counted, 0.49x")


def simulated_run(generator, machine, slopes, slowdown=1.0):
    """`machine` gives the log pace of a round, which each case follows with its own slope."""
    results = []
    for index, slope in enumerate(slopes):
        paces = [machine(generator) for _ in range(8)]
        luck = [generator.gauss(0, 0.01) + generator.expovariate(1 / 0.02) for _ in paces]
        seconds = [slowdown * math.exp(slope * p + own) for p, own in zip(paces, luck, strict=True)]
        control = [math.exp(pace + generator.gauss(0, 0.02)) for pace in paces]
        results.append(result(f"model{index}", seconds, control=control))
    return run(*results)


def two_paces(share_slow):
    return lambda generator: 0.5 * (generator.random() < share_slow)


MACHINES = {
    "steady": (lambda _: 0.0, lambda _: 0.0),
    "10% slower the second time": (lambda _: 0.0, lambda _: 0.1),
    "two paces": (two_paces(0.5), two_paces(0.5)),
    "two paces, in other shares": (two_paces(0.1), two_paces(0.9)),
}
SLOPES = (0.0, 0.5, 0.9, 1.2)


@pytest.mark.parametrize("machine", MACHINES)
def test_saved_runs_hold_their_budget_under_drift(machine):
    generator, misses = random.Random(0), 0
    for _ in range(200):
        before, after = (simulated_run(generator, state, SLOPES) for state in MACHINES[machine])
        misses += not all(
            covers(row, 1) for row in saved_times.comparison(before, after, 0.02).rows
        )
    assert_within_budget(misses, 200)


def test_saved_runs_find_a_large_slowdown_on_a_machine_with_two_paces():
    generator, found = random.Random(0), 0
    for _ in range(25):
        sides = (simulated_run(generator, two_paces(0.5), [0.9] * 4, s) for s in (1, 1.5))
        found += saved_times.comparison(*sides, 0.02).counts["slower"]
    assert found >= 90
