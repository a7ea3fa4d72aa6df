"""`ab`'s real schedule and stopping rule, on fake processes with scripted noise."""

import math
import random
import re
import statistics
from dataclasses import replace
from itertools import count, takewhile

import pytest
from budgets import assert_within_budget, covers
from fakes import Cost, FakeBuild, FakeLauncher, InThisThread, ab, taking

from autograd_bench.comparison import from_turns
from autograd_bench.comparison.gate import Gate
from autograd_bench.comparison.hidden_costs import shows_stalls
from autograd_bench.comparison.table import as_markdown
from autograd_bench.results import samples_file
from autograd_bench.results.records import Round
from autograd_bench.stats.intervals import at_one_look, locate
from autograd_bench.stats.ratios import count_parents, log_ratios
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
    return generator.gauss(0, 0.005) + 0.002 * (process.now % 50)


def noisy(noise, slowdown=1.0, seconds=LONG, parent_luck=0.008):
    """`slowdown` is a factor, or a function that gives each model's."""

    def cost(process):
        factor = slowdown(process.model) if callable(slowdown) else slowdown
        return Cost(seconds * factor * math.exp(noise(process.launcher.generator, process)))

    return FakeBuild(cost=cost, parent_luck=parent_luck)


def tables(count, before, after, models="abc", **options):
    launchers = (FakeLauncher(generator=random.Random(seed)) for seed in range(count))
    return [
        ab(before, after, models, launcher, **{"budget": 1e6} | options) for launcher in launchers
    ]


def rows(run):
    return from_turns.comparison(run, run.margin).rows


def misses(runs, speedup):
    return sum(not all(covers(row, speedup) for row in rows(run)) for run in runs)


@pytest.mark.parametrize("noise", [skewed, bursts, trend])
def test_the_intervals_hold_together_through_repeated_looks(noise):
    slowdowns = {"a": 1.0, "b": 1.0, "c": 1.05}
    runs = tables(150, noisy(noise), noisy(noise, slowdowns.get), margin=0, rounds=14)
    missed = (not all(covers(row, 1 / slowdowns[row.row.model]) for row in rows(r)) for r in runs)
    assert_within_budget(sum(missed), len(runs))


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
            run = ab(before, after, "a", launcher, budget=30, margin=0, run=run)
            (row,) = rows(run)
            has_erred |= bool(row.bounds) and not covers(row, 1)
        assert row.bounds
        alarms += has_erred
    assert_within_budget(alarms, 150)


MANY = [f"m{index}" for index in range(12)]


def test_a_decided_row_gets_no_more_rounds_when_the_comparison_goes_on():
    launcher, builds = FakeLauncher(), (noisy(trend), noisy(trend, 1.2))
    run = ab(*builds, "a", launcher)
    first, rounds = rows(run), len(run.after.results[0].rounds)
    assert rows(ab(*builds, "a", launcher, run=run)) == first
    assert (first[0].verdict, len(run.after.results[0].rounds)) == ("slower", rounds)


@pytest.mark.parametrize(("slowdown", "verdict"), [(1.05, "slower"), (0.95, "faster"), (1, "same")])
def test_rows_are_decided(slowdown, verdict):
    runs = tables(20, noisy(trend), noisy(trend, slowdown), rounds=40)
    assert sum(row.verdict == verdict for run in runs for row in rows(run)) >= 54


def _stalls_by_count(seconds, process):
    return Cost(seconds * (3 if process.calls % 20 == 0 else 1))


HIDDEN = {
    "sleeps": lambda seconds, _: Cost(seconds, blocked=0.1 * seconds),
    "sleeps briefly": lambda seconds, _: Cost(seconds, blocked=0.04 * seconds),
    "works in a thread that it does not wait for": lambda s, _: Cost(s, other_threads=0.1 * s),
    "saves time by handing work to a thread": lambda s, _: Cost(0.9 * s, other_threads=0.2 * s),
    "stalls on every twentieth call": _stalls_by_count,
    "sleeps on every twentieth call": lambda s, p: Cost(s, blocked=2 * s * (p.calls % 20 == 0)),
    "is quicker but for its stalls": lambda s, p: Cost(s * (5 if p.calls % 20 == 0 else 0.9)),
}


@pytest.mark.parametrize("seconds", [0.0003, 0.0015, 0.1, 1.1])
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
    assert sum(rows(run)[0].verdict in ("same", "faster") for run in runs) <= 4  # 2 are expected


def by_model(seconds, **details):
    return FakeBuild(cost=lambda process: Cost(seconds[process.model]), **details)


def calls_of(run):
    return [sum(len(round_.seconds) for round_ in result.rounds) for result in run.after.results]


@pytest.mark.parametrize(("budget", "has_few_calls"), [(60, True), (300, False)])
def test_a_row_gets_its_sixty_calls_where_the_budget_has_room(budget, has_few_calls):
    run = ab(taking(1, parent_luck=0.001), taking(1), budget=budget)
    comparison = from_turns.comparison(run, run.margin)
    assert [(row.verdict, row.has_few_calls) for row in comparison.rows] == [
        ("same", has_few_calls)
    ]
    assert (calls_of(run)[0] < 60, run.seconds < budget) == (has_few_calls, True)
    assert as_markdown(comparison).count("too few to rule out a rare stall") == has_few_calls


def test_two_lanes_look_for_stalls_only_as_far_as_the_budget_goes(monkeypatch):
    monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor", lambda _lanes: InThisThread())
    for seed in range(10):
        launcher = FakeLauncher(core_count=2, generator=random.Random(seed))
        run = ab(taking(1, parent_luck=0.014), taking(1), "abc", launcher, budget=100)
        assert run.seconds < 103 and all(row.bounds for row in rows(run))


def test_the_budget_is_not_used_up_on_a_row_that_it_cannot_decide():
    run = ab(taking(0.01, parent_luck=0.01), taking(0.0102), budget=200)
    (row,) = rows(run)
    assert row.verdict == "unsure" and run.seconds < 180 and row.bounds[0] > 0.94


def test_a_stall_in_any_row_keeps_the_rows_with_few_calls_from_being_same():
    seconds = {"light": 0.002, "heavy": 2.0}
    after = FakeBuild(cost=lambda process: _stalls_by_count(seconds[process.model], process))
    light, heavy = rows(ab(by_model(seconds, parent_luck=0.002), after, seconds, budget=130))
    assert light.verdict != "same"
    assert heavy.verdict == "unsure"
    assert heavy.note == "too few calls to rule out the stalls that another row has"


def noisy_by_model(seconds, slowdowns=()):
    def cost(process):
        luck = process.launcher.generator.gauss(0, 0.03) if process.calls == 1 else lucks[process]
        lucks[process] = luck
        return Cost(seconds[process.model] * dict(slowdowns).get(process.model, 1) * math.exp(luck))

    lucks = {}
    return FakeBuild(cost=cost)


def test_a_light_row_gets_many_rounds_while_a_heavy_one_waits():
    seconds = {"heavy": 10.0, "light": 0.01}
    run = ab(noisy_by_model(seconds), by_model(seconds), seconds, budget=600)
    heavy, light = (len(result.rounds) for result in run.after.results)
    assert [row.verdict for row in rows(run)] == ["unsure", "same"]
    assert light > 3 * heavy and run.seconds < 610


def test_a_heavy_row_that_looks_changed_comes_before_cheaper_ones_that_do_not():
    seconds = {"a": 1.0, "b": 1.0, "c": 1.0, "heavy": 2.0}
    after = by_model(seconds | {"heavy": 2.6})
    assert rows(ab(noisy_by_model(seconds), after, seconds, budget=130))[-1].verdict == "slower"


def test_the_table_has_one_forecast_which_is_right_within_a_factor_of_two():
    seconds, hits = dict.fromkeys(MANY, 0.25), 0
    builds = noisy_by_model(seconds), by_model(seconds)
    for seed in range(10):
        launcher = FakeLauncher(generator=random.Random(seed))
        run = ab(*builds, MANY, launcher, budget=120)
        first, decided = from_turns.comparison(run, run.margin), []
        assert not any(row.note for row in first.rows)
        assert as_markdown(first).count("more should decide") == 1
        for share in (0.5, 1.5):
            ab(*builds, MANY, launcher, budget=share * first.forecast.seconds, run=run)
            decided.append(
                first.counts["unsure"] - from_turns.comparison(run, run.margin).counts["unsure"]
            )
        hits += decided[0] < first.forecast.rows <= decided[1]
    assert hits >= 7


def allocating(seconds, size):
    """Under the system's allocator, each mebibyte costs half a millisecond in page faults."""

    def cost(process):
        return Cost(seconds + ("MALLOC_MMAP_MAX_" not in process.defaults) * 0.0005 * size / 2**20)

    return FakeBuild(cost=cost, allocated_bytes=size, parent_luck=0.002)


@pytest.mark.parametrize(
    ("before", "after", "verdict", "allocator"),
    [
        ((0.01, 2**22), (0.03, 2**20), "slower", None),
        ((0.01, 2**22), (0.01, 2**20), "faster", "system"),
        ((0.01, 2**20), (0.01, 2**22), "slower", "system"),
        ((0.01, 2**20), (0.009, 2**22), "slower", "system"),
        ((0.01, 2**20), (0.009, 2**20 + 2**16), "faster", None),
    ],
)
def test_a_row_that_the_allocator_could_move_is_timed_under_the_systems(
    before, after, verdict, allocator
):
    run = ab(allocating(*before), allocating(*after))
    assert (rows(run)[0].verdict, run.after.results[0].rounds[-1].allocator) == (verdict, allocator)
    assert not run.after.results[0].rounds[0].allocator  # no sample is dropped
    assert samples_file.loads(samples_file.dumps(run), "file") == run


def test_a_row_that_stays_unsure_of_a_slowdown_fails_the_gate():
    after = FakeBuild(cost=lambda process: _stalls_by_count(0.002, process), parent_luck=0.002)
    comparison = from_turns.comparison(ab(taking(0.002), after), 0.02)
    assert comparison.rows[0].verdict != "same"
    assert Gate(["slower"]).verdict_on(comparison)[0] == 1


@pytest.mark.parametrize("seconds", [0.3, 3, 30])
@pytest.mark.parametrize("when", [20, 30, 300])
def test_one_stall_of_the_machine_does_not_trip_the_gate(seconds, when):
    calls = count()
    after = FakeBuild(
        cost=lambda _: Cost(0.002 + seconds * (next(calls) == when)), parent_luck=0.02
    )
    comparison = from_turns.comparison(ab(taking(0.002), after), 0.02)
    assert next(calls) > when and Gate(["slower"]).verdict_on(comparison)[0] != 1


def test_a_call_that_sleeps_stays_on_the_wall_clock_when_it_is_resumed():
    builds = [FakeBuild(cost=lambda _, s=s: Cost(2e-5, blocked=s)) for s in (0.001, 0.008)]
    run = ab(*builds, rounds=2)
    for side in run.sides:
        side.settings = replace(side.settings, rounds=4)
    rounds = ab(*builds, run=run).after.results[0].rounds
    assert len(rounds) > 2 and {round_.clock for round_ in rounds} == {"wall"}


@pytest.mark.parametrize(("budget", "status"), [(8, 3), (22, 0)])
def test_a_gate_takes_up_to_the_budget_again_to_clear_a_row(budget, status):
    gate, builds = Gate(["slower"]), (taking(1, parent_luck=0.02), taking(1))
    assert gate.verdict_on(from_turns.comparison(ab(*builds, budget=budget), 0.02))[0] == 3
    run = ab(*builds, budget=budget, gate=gate)
    assert gate.verdict_on(from_turns.comparison(run, 0.02))[0] == status
    assert run.seconds <= 2.2 * budget


@pytest.mark.parametrize("seconds", [0.001, 0.2, 10])
@pytest.mark.parametrize("models", [1, 12, 256])
@pytest.mark.parametrize("budget", [30, 120])
def test_a_comparison_ends_within_a_fifth_over_its_budget(seconds, models, budget):
    def hangs_for_a_long_call(process, request):
        """A fake answers at once, however long it has taken, so this waits as a real one would."""
        if request.name in ("warm_up", "count", "time"):
            due = ends.setdefault(id(request), (request, launcher.clock + seconds * (seconds > 1)))
            if launcher.clock < due[1]:
                raise TimeoutError

    ends, launcher = {}, FakeLauncher()
    builds = (
        taking(min(seconds, 0.2), parent_luck=0.05, mishap=hangs_for_a_long_call) for _ in "ab"
    )
    ab(*builds, [f"m{index}" for index in range(models)], launcher, budget=budget)
    assert launcher.clock <= 1.2 * budget


def test_rows_that_the_budget_never_reached_are_not_shown_as_done():
    run = ab(taking(0.2), taking(0.2), [f"m{index}" for index in range(256)], budget=10)
    comparison = from_turns.comparison(run, run.margin)
    assert {row.reason.value for row in comparison.rows} <= {"not-timed", "few-rounds"}
    assert "There was no time for" in comparison.advice


def test_a_call_too_long_for_the_budget_is_named_at_once_with_the_budget_that_it_needs(capsys):
    launcher, said_at, said = FakeLauncher(), [], []

    def watch(_step):
        if found := re.findall(r"needs a --budget of about (\d+)", capsys.readouterr().err):
            said.extend(found)
            said_at.append(launcher.clock)

    builds = taking(10), taking(10)
    ab(*builds, "abc", launcher, budget=150, listener=watch, is_shown=True)
    assert len(said_at) == 1 and said_at[0] < 100
    launcher, advised = FakeLauncher(), int(said[0])
    enough = ab(*builds, "abc", launcher, rounds=3)
    assert all(row.bounds for row in rows(enough)) and 0.67 < advised / enough.seconds < 1.5


def test_every_row_gets_an_interval_before_any_gets_many_parents():
    seconds = {f"m{index}": 0.001 * 2**index for index in range(10)}
    run = ab(by_model(seconds, parent_luck=0.05), by_model(seconds), seconds, budget=150)
    assert all(row.bounds for row in rows(run))


@pytest.mark.parametrize(("slowdown", "goal"), [(1.05, 0.01), (2, 0.05)])
def test_a_changed_row_is_sampled_until_its_size_is_known(slowdown, goal):
    (row,) = rows(ab(taking(0.01, parent_luck=0.01), taking(0.01 * slowdown)))
    assert row.verdict == "slower" and covers(row, 1 / slowdown)
    assert goal / 5 < row.bounds[1] / row.speedup - 1 <= goal


def test_a_tight_budget_gives_a_changed_row_the_most_rounds_and_the_others_an_interval():
    after = by_model(dict.fromkeys(MANY, 0.01) | {"m0": 0.011})
    run = ab(taking(0.01, fork_luck=0.012), after, MANY, budget=100)
    changed, *others = (len(result.rounds) for result in run.after.results)
    assert rows(run)[0].verdict == "slower" and changed > 1.5 * statistics.median(others)
    assert all(row.bounds for row in rows(run))


def test_where_forks_are_the_noise_a_few_parents_get_many():
    run = ab(taking(0.01, fork_luck=0.015), taking(0.01, fork_luck=0.015))
    (after,) = run.after.results
    assert rows(run)[0].verdict == "same" and len(after.rounds) > 3 * count_parents(after.rounds)


def test_a_tight_budget_that_began_with_single_forks_still_tries_several():
    run = ab(taking(0.01, fork_luck=0.03), taking(0.01), MANY, budget=100)
    assert all(len(each.rounds) > count_parents(each.rounds) for each in run.after.results)


def test_a_call_of_seconds_gets_no_warm_up():
    launcher = FakeLauncher()
    run = ab(taking(4, parent_luck=0.002), taking(4), launcher=launcher, budget=80)
    assert rows(run)[0].verdict == "same"
    assert all(request.known_seconds for _, request in launcher.requests("warm_up"))


def test_every_row_has_its_verdict_before_a_changed_one_gets_precision():
    steps = []
    after = by_model(dict.fromkeys(MANY, 0.01) | {"m0": 0.011})
    run = ab(taking(0.01, parent_luck=0.006), after, MANY, listener=steps.append)
    order = [step.subject for step in steps if step.results and step.stage != "checking"]
    first_looks = [max(i for i, name in enumerate(order) if name == m) for m in MANY[1:]]
    assert {row.verdict for row in rows(run)} == {"slower", "same"}
    assert order[-1] == "m0" and order[: min(first_looks)].count("m0") < order.count("m0")


def test_a_heavy_row_gets_several_timed_calls_for_each_warm_up():
    run = ab(taking(0.5, parent_luck=0.002), taking(0.5))
    assert min(round_.samples for round_ in run.after.results[0].rounds) >= 4


def test_rows_that_run_an_edited_function_go_first():
    edited = taking(0.01, runs_an_edit=lambda model: model == "m9")
    launcher = FakeLauncher()
    ab(taking(0.01), edited, MANY, launcher, watches_edits=True)
    requests = (request for _, request in launcher.log)
    timed = takewhile(lambda request: request.name != "warm_up", requests)
    assert [r for r in timed if r.name == "load"][-1].source.name == "m9"


@pytest.mark.parametrize("threads", [1, 2])
def test_one_thread_is_advised_only_where_more_were_used(threads):
    run = ab(taking(0.01, parent_luck=0.1), taking(0.01), rounds=5, threads=threads)
    assert ("--num-threads 1" in from_turns.comparison(run, run.margin).advice) == (threads > 1)


@pytest.mark.parametrize(("old_stalls", "is_shown"), [((0, 0, 0), True), ((1, 4, 0), False)])
def test_stalls_that_a_noisy_machine_gives_both_builds_are_not_the_later_ones(old_stalls, is_shown):
    def with_stalls(counts):
        return [Round(i, [[3.0] * n + [1.0] * (40 - n)], {}) for i, n in enumerate(counts)]

    new_stalls = [n + 2 for n in old_stalls]
    assert (
        shows_stalls([*zip(with_stalls(old_stalls), with_stalls(new_stalls), strict=True)], 0.02)
        == is_shown
    )
