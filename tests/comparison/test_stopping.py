"""`ab`'s real schedule and stopping rule, on fake processes with scripted noise."""

import math
import random

import pytest
from budgets import assert_within_budget, covers
from fakes import Cost, FakeBuild, FakeLauncher, ab, taking

from autograd_bench.comparison import paired
from autograd_bench.comparison.measure import reopen
from autograd_bench.stats.intervals import at_one_look, locate
from autograd_bench.stats.ratios import log_ratios
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, judge

# So long that a round has few calls, and the simulations are quick.
LONG = 1.2


@pytest.fixture(autouse=True)
def seeded_orders():
    random.seed(0)


def skewed(generator, _process):
    return generator.expovariate(1 / 0.05)


def bursts(generator, _process):
    return generator.gauss(0, 0.01) + (generator.random() < 0.15) * generator.uniform(0.2, 1.5)


def trend(generator, process):
    return generator.gauss(0, 0.005) + 0.002 * (process.launcher.clock % 50)


def noisy(noise, slowdown=1.0, seconds=LONG, parent_luck=0.008):
    def cost(process):
        return Cost(seconds * slowdown * math.exp(noise(process.launcher.generator, process)))

    return FakeBuild(cost=cost, parent_luck=parent_luck)


def tables(count, before, after, models="abc", **options):
    launchers = (FakeLauncher(generator=random.Random(seed)) for seed in range(count))
    return [
        ab(before, after, models, launcher, **{"budget": 1e6} | options) for launcher in launchers
    ]


def rows(run):
    return paired.compare(run, run.margin).rows


def misses(runs, speedup):
    return sum(not all(covers(row, speedup) for row in rows(run)) for run in runs)


@pytest.mark.parametrize("noise", [skewed, bursts, trend])
@pytest.mark.parametrize("slowdown", [1.0, 1.05])
def test_the_intervals_hold_together_through_repeated_looks(noise, slowdown):
    runs = tables(150, noisy(noise), noisy(noise, slowdown), margin=0, rounds=14)
    assert_within_budget(misses(runs, 1 / slowdown), len(runs))


def test_stopping_at_the_first_significant_t_test_would_break_the_budget():
    """So the simulation can tell a sound rule from the obvious one."""
    alarms = 0
    for run in tables(150, noisy(skewed), noisy(skewed), "a", margin=0, rounds=14):
        logs = log_ratios(*run.pairs[0])
        looks = (
            at_one_look(locate(logs[:n], 0), TABLE_ERROR_RATE) for n in range(2, len(logs) + 1)
        )
        alarms += any(judge(interval, 0) != "unsure" for interval in looks)
    with pytest.raises(AssertionError):
        assert_within_budget(alarms, 150)


def test_a_parents_luck_stays_inside_the_interval():
    """Its forks agree exactly, so counting them as samples would call every row changed."""
    builds = (taking(LONG, parent_luck=0.03) for _ in range(2))
    runs = tables(150, *builds, margin=0, rounds=10)
    assert_within_budget(misses(runs, 1), len(runs))


def test_resuming_again_and_again_stays_within_the_budget():
    before, after, alarms = noisy(skewed), noisy(skewed), 0
    for seed in range(150):
        launcher, run, has_erred = FakeLauncher(generator=random.Random(seed)), None, False
        for _ in range(12):
            run = ab(before, after, "a", launcher, budget=20, margin=0, run=run)
            has_erred |= not covers(rows(run)[0], 1)
            reopen(run)
        alarms += has_erred
    assert_within_budget(alarms, 150)


def test_a_row_that_the_last_look_decided_keeps_its_verdict_and_gets_no_more_rounds():
    launcher, builds = FakeLauncher(), (noisy(trend), noisy(trend, 1.08))
    run = ab(*builds, "a", launcher, rounds=4)
    (first,) = rows(run)
    reopen(run)
    run.before.settings = type(run.before.settings)(**vars(run.before.settings) | {"rounds": 20})
    assert rows(ab(*builds, "a", launcher, run=run)) == [first]
    assert (first.verdict, len(run.before.results[0].rounds)) == ("slower", 4)


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.05, "slower"), (0.95, "faster"), (1, "same")])
def test_rows_are_decided(slowdown, verdict):
    runs = tables(20, noisy(trend), noisy(trend, slowdown), rounds=20)
    assert sum(row.verdict == verdict for run in runs for row in rows(run)) >= 54


def _stalls_by_count(seconds, process):
    return Cost(seconds * (3 if process.calls % 20 == 0 else 1))


HIDDEN = {
    "sleeps": lambda seconds, _: Cost(seconds, blocked=0.1 * seconds),
    "works in a thread that it does not wait for": lambda s, _: Cost(s, other_threads=0.1 * s),
    "saves time by handing work to a thread": lambda s, _: Cost(0.9 * s, other_threads=0.2 * s),
    "stalls on every twentieth call": _stalls_by_count,
    "sleeps on every twentieth call": lambda s, p: Cost(s, blocked=2 * s * (p.calls % 20 == 0)),
    "is quicker but for its stalls": lambda s, p: Cost(s * (5 if p.calls % 20 == 0 else 0.9)),
}


@pytest.mark.parametrize("seconds", [0.0003, 0.0015, 0.1, 1.0])
@pytest.mark.parametrize("kind", HIDDEN)
def test_a_cost_that_hides_from_the_typical_cpu_time_is_never_same_or_faster(kind, seconds):
    after = FakeBuild(cost=lambda process: HIDDEN[kind](seconds, process), parent_luck=0.002)
    launcher = FakeLauncher()
    (row,) = rows(ab(taking(seconds), after, launcher=launcher, budget=3000))
    assert row.verdict == "slower" or (row.verdict == "unsure" and "counted, 0." in row.note)
    assert launcher.clock < 1000  # nor does it use up the budget


def test_a_stall_by_chance_is_seldom_missed():
    def cost(process):
        return Cost(0.1 * (3 if process.launcher.generator.random() < 0.05 else 1))

    runs = tables(40, taking(0.1, parent_luck=0.003), FakeBuild(cost=cost), "a", rounds=30)
    assert sum(rows(run)[0].verdict in ("same", "faster") for run in runs) <= 2


def test_too_few_calls_to_see_a_stall_are_not_called_same():
    for seconds, verdict in ((10, "unsure"), (5, "faster")):
        run = ab(taking(10, parent_luck=0.001), taking(seconds), budget=6000)
        (row,) = rows(run)
        assert row.verdict == verdict and row.note.startswith("too few calls to rule out")
        assert run.seconds < 600


@pytest.mark.parametrize(("budget", "calls"), [(60, 2), (6000, 6)])
def test_a_tight_budget_goes_to_more_rounds_of_fewer_calls(budget, calls):
    run = ab(taking(0.8, parent_luck=0.05), taking(0.8), "ab", budget=budget, rounds=4)
    assert [len(round_.seconds) for round_ in run.after.results[0].rounds] == [calls] * 4


def test_a_row_with_short_rounds_still_gets_the_calls_that_rule_out_a_stall():
    before, after = taking(0.54, parent_luck=0.05), taking(0.52)
    run = ab(before, after, "abcdef", budget=480, rounds=9)
    calls = [len(round_.seconds) for round_ in run.after.results[0].rounds]
    assert calls == [4, 4, 4, 4, 20, 6, 6, 6, 6]


@pytest.mark.parametrize("budget", range(170, 260, 20))
def test_a_row_is_not_given_up_while_there_is_time_to_rule_out_a_stall(budget):
    run = ab(taking(0.8, parent_luck=0.001), taking(0.8), budget=budget)
    assert rows(run)[0].verdict == "same" and run.seconds < budget


def with_one_slow_model(slowdown=1.0, quick_luck=0.015):
    """Its time is steady, but the quick ones need many rounds."""

    def cost(process):
        if process.model == "slow":
            return Cost(0.8 * slowdown / process.luck**0.9)
        return Cost(0.02)

    return FakeBuild(cost=cost, parent_luck=quick_luck)


SLOW_AND_QUICK = ("slow", "a", "b")


def test_a_row_whose_stall_check_is_costly_leaves_a_short_budget_to_the_others():
    run = ab(with_one_slow_model(quick_luck=0), with_one_slow_model(), SLOW_AND_QUICK, budget=150)
    assert [row.verdict for row in rows(run)] == ["unsure", "same", "same"]


def test_a_postponed_row_catches_up():
    run = ab(with_one_slow_model(quick_luck=0), with_one_slow_model(), SLOW_AND_QUICK, budget=330)
    assert [row.verdict for row in rows(run)] == ["same"] * 3
    assert first_round_after_the_fourth(run) > last_round_of_the_quick(run)


def test_rows_that_never_end_do_not_hold_up_a_postponed_one_for_ever():
    after = with_one_slow_model(quick_luck=0.1)
    run = ab(with_one_slow_model(quick_luck=0), after, SLOW_AND_QUICK, budget=330)
    before_it = [r.round for r in run.after.readings if r.began < first_round_after_the_fourth(run)]
    assert max(before_it) == 23


@pytest.mark.parametrize("slowdown", [0.95, 1.05])
def test_a_row_that_looks_changed_is_not_postponed(slowdown):
    after = with_one_slow_model(slowdown)
    run = ab(with_one_slow_model(quick_luck=0), after, SLOW_AND_QUICK, budget=330)
    assert first_round_after_the_fourth(run) < last_round_of_the_quick(run)


def test_the_forecast_of_a_postponed_row_counts_the_calls_that_it_lacks():
    after = with_one_slow_model(quick_luck=0.1)
    run = ab(with_one_slow_model(quick_luck=0), after, SLOW_AND_QUICK, budget=80)
    assert [len(round_.seconds) for round_ in run.after.results[0].rounds] == [2] * 4
    assert rows(run)[0].note == "needs about 83 s more"  # 52 calls of 0.8 s on each side


def first_round_after_the_fourth(run):
    return next(r.began for r in run.after.readings if (r.model, r.round) == ("slow", 4))


def last_round_of_the_quick(run):
    return max(r.began for r in run.after.readings if r.model != "slow")


def test_the_retaining_allocator_does_not_hide_much_less_allocation():
    (row,) = rows(ab(taking(0.01, allocated_bytes=2**22, parent_luck=0.002), taking(0.01)))
    assert (row.verdict, "allocates 3 MiB less" in row.note) == ("unsure", True)


@pytest.mark.parametrize(
    ("allocated", "allocator", "verdict"),
    [(2**22, "retain", "unsure"), (2**22, "system", "faster"), (2**20 + 2**16, "retain", "faster")],
)
def test_the_retaining_allocator_does_not_hide_much_more_allocation(allocated, allocator, verdict):
    after = taking(0.009, allocated_bytes=allocated, parent_luck=0.002)
    run = ab(taking(0.01), after, allocator=allocator)
    (row,) = rows(run)
    assert row.verdict == verdict
    assert verdict == "faster" or "allocates 3 MiB more" in row.note
    assert len(run.before.results[0].rounds) < 10


@pytest.mark.parametrize("threads", [1, 2])
def test_one_thread_is_advised_only_where_more_were_used(threads):
    run = ab(taking(0.01, parent_luck=0.1), taking(0.01), rounds=3, threads=threads)
    assert ("--num-threads 1" in paired.compare(run, run.margin).advice) == (threads > 1)
