"""`decide`, and the noise that its intervals rest on."""

import math
import random
from dataclasses import replace

import pytest
from budgets import assert_within_budget
from hypothesis import given
from hypothesis import strategies as st

from autograd_bench.stats import noise
from autograd_bench.stats.intervals import Interval, Location, at_look
from autograd_bench.stats.verdicts import (
    SAME_ERROR_RATE,
    Criteria,
    Evidence,
    OtherCost,
    Reason,
    Timing,
    decide,
    judge,
)
from benchmarks import simulation

CRITERIA = Criteria(0.02, 0.001)
locations = st.builds(
    Location, st.floats(-1, 1), st.floats(1e-8, 0.01), st.integers(1, 30), st.floats(0, 30)
)
intervals = st.builds(Interval, st.floats(-1, 1), st.floats(0, 0.3))


def steady(speedup, **details):
    return Evidence(timing=Timing(Location(math.log(speedup), 1e-6, 8, 20), **details))


@given(locations)
def test_a_verdict_follows_from_the_interval_that_is_shown(location):
    decision = decide(Evidence(timing=Timing(location)), CRITERIA)
    assert decision.verdict in (judge(decision.interval, CRITERIA.margin), "unsure")
    assert (decision.reason is Reason.INTERVAL) == (decision.verdict != "unsure")
    assert location.count >= noise.FEWEST_PARENTS or decision.reason is Reason.FEW_ROUNDS


@given(locations, intervals, st.floats(-0.5, 0.5), intervals, st.booleans())
def test_other_evidence_can_withhold_a_verdict_and_never_gives_one(
    location, other, faults, saved, may_hide_stalls
):
    plain = decide(Evidence(timing=Timing(location)), CRITERIA)
    timing = Timing(location, (OtherCost(Reason.STALLS, other),), faults, may_hide_stalls, saved)
    decision = decide(Evidence(timing=timing), CRITERIA)
    assert decision.verdict in (plain.verdict, "unsure") and decision.interval == plain.interval
    if plain.bounds:
        assert decision.bounds[0] <= plain.bounds[0] and plain.bounds[1] <= decision.bounds[1]


@pytest.mark.parametrize(
    ("known", "verdict", "reason"),
    [
        ({}, "faster", "interval"),
        ({"values_differ": True}, "differs", "values"),
        ({"after": "crashed"}, "broken", "failure"),
        ({"after": "unsupported"}, "broken", "failure"),
        ({"before": "failed"}, "fixed", "failure"),
        ({"before": "failed", "after": "timeout"}, "unpaired", "both-failed"),
        ({"before": "unsupported", "after": "unsupported"}, "unpaired", "unsupported"),
        ({"before": "absent"}, "unpaired", "one-side"),
        ({"are_unlike": True, "values_differ": True}, "unpaired", "unlike-cases"),
        ({"after": "untried"}, "unpaired", "not-reached"),
        ({"after": "wrong", "other_api_differs": True}, "unpaired", "other-api"),
        ({"timing": None}, "unpaired", "no-calls"),
        ({"timing": None, "awaits_rounds": True}, "unsure", "not-timed"),
    ],
)
def test_a_fast_wrong_answer_is_no_speedup(known, verdict, reason):
    decision = decide(replace(steady(2), **known), CRITERIA)
    assert (decision.verdict, decision.reason.value) == (verdict, reason)


def rows_with(generator, parent, fork, count=40):
    return [
        [
            noise.Sample(p, luck + generator.gauss(0, math.hypot(fork, 0.002)), 1, 0.002**2, 20)
            for p in range(6)
            for luck in [generator.gauss(0, parent)]
            for _ in range(4)
        ]
        for _ in range(count)
    ]


@pytest.mark.parametrize(("parent", "fork"), [(0.02, 0.005), (0.005, 0.01)])
def test_the_noise_of_parents_is_told_from_that_of_forks(parent, fork):
    fitted = noise.fit(rows_with(random.Random(0), parent, fork))
    assert (fitted.parent**0.5, fitted.fork**0.5) == pytest.approx((parent, fork), rel=0.2)


def test_further_forks_do_not_average_away_their_parents_luck():
    rows = rows_with(random.Random(0), parent=0.02, fork=0.002)
    fitted = noise.fit(rows)
    variances = [noise.locate(row, fitted).variance for row in rows]
    assert sum(variances) / len(rows) == pytest.approx(0.02**2 / 6, rel=0.3)


@pytest.mark.parametrize("shared", [0, 1])
def test_the_mean_of_rows_is_narrower_than_a_row_only_as_far_as_their_errors_are_their_own(shared):
    generator, misses, ratios = random.Random(0), 0, []
    for _ in range(100):
        common = [generator.gauss(0, 0.01 * shared) for _ in range(6)]
        rows = [
            [noise.Sample(p, x + generator.gauss(0, 0.004), 1, 0, 0) for p, x in enumerate(common)]
            for _ in range(20)
        ]
        fitted = noise.fit(rows)
        located = [noise.locate(row, fitted) for row in rows]
        mean = noise.mean_of_rows(located, 0.05)
        misses += not mean.low <= 0 <= mean.high
        ratios.append(mean.radius / at_look(located[0], 0.05).radius)
    assert_within_budget(misses, 100)
    assert (sum(ratios) / 100 > 0.5) == bool(shared)


@pytest.mark.parametrize("kind", simulation.NOISES)
def test_one_table_in_twenty_errs_at_most_and_one_changed_row_in_a_hundred_is_same(kind):
    false, _, wrongly_same = simulation.rates(simulation.NOISES[kind], rows=6, tables=200)
    assert_within_budget(200 * false, 200)
    assert_within_budget(1200 * wrongly_same, 1200, SAME_ERROR_RATE)


def test_the_simulation_catches_an_interval_that_takes_forks_for_parents(monkeypatch):
    sample, numbers = noise.Sample, iter(range(10**9))
    monkeypatch.setattr(noise, "Sample", lambda _parent, *rest: sample(next(numbers), *rest))
    monkeypatch.setattr(simulation, "PARENT", 0.03)
    assert simulation.rates(simulation.Noise(), rows=6, tables=50)[0] > 0.1
