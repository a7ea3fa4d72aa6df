"""The one schedule, on fake processes and a scripted clock."""

import math
import random
import threading
from itertools import groupby, pairwise

import fakes
import pytest
from fakes import GIB, Cost, FakeBuild, FakeLauncher, ab, taking

from autograd_bench.comparison import from_turns
from autograd_bench.engine import checks, schedule
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.process import Killed
from autograd_bench.engine.schedule import Policy
from autograd_bench.engine.trials import between_builds
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job
from autograd_bench.stats.ratios import count_parents, log_ratios


@pytest.fixture(autouse=True)
def seeded_orders():
    random.seed(0)


def measure(builds, stop, models=("a",), launcher=None, **changes):
    launcher, jobs = launcher or FakeLauncher(), fakes.jobs_of(*models)
    with Pool(fakes.setup(**changes), builds, launcher=launcher) as pool:
        runs = fakes.new_run(pool, jobs, stop.rounds).sides
        matches = between_builds(jobs, builds, runs)
        checks.check(pool, matches, lambda _step: None)
        schedule.run_rounds(pool, matches, stop, lambda _step: None)
    assert not any(process.is_alive for process in launcher.processes)
    return runs, launcher


def indices(run, position=0):
    return sorted(round_.index for round_ in run.results[position].rounds)


def verdicts(run):
    return [row.verdict for row in from_turns.comparison(run, run.margin).rows]


def failing(failure, when="time", times=10**6, model=None):
    left = [times]

    def mishap(process, request):
        if request.name == when and left[0] and model in (None, process.model):
            left[0] -= 1
            raise failure()

    return mishap


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_any_number_of_variants_get_their_own_times_in_the_same_rounds(count):
    runs, _ = measure([taking(0.001 * (1 + index)) for index in range(count)], Policy(3))
    for index, run in enumerate(runs):
        assert indices(run) == [0, 1, 2]
        for round_, first in zip(run.results[0].rounds, runs[0].results[0].rounds, strict=True):
            assert len(round_.slices) == len(first.slices)
            assert round_.seconds == pytest.approx([0.001 * (1 + index)] * len(round_.seconds))
            assert bool(round_.control) == (count == 1)


def test_variants_alternate_in_random_orders_and_none_follows_itself():
    _, launcher = measure([taking(0.003) for _ in range(3)], Policy(1), threads=2)
    order = [process.build for process, _ in launcher.requests("time")]
    passes = [tuple(order[start : start + 3]) for start in range(0, len(order), 3)]
    assert {len(set(each)) for each in passes} == {3} and len(set(passes)) > 2
    assert all(earlier is not later for earlier, later in pairwise(order))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("slowdown", [2, 7 / 6, 0.75])
def test_a_cold_start_in_each_turn_does_not_shrink_a_change(threads, slowdown):
    """Turns of one call each would read a slowdown of 2 as 1.5."""

    def starting_cold(seconds):
        def cost(process):
            is_cold, last[0] = last[0] is not process, process
            return Cost(seconds + 0.0003 * is_cold)

        return FakeBuild(cost=cost)

    last = [None]
    builds = [starting_cold(0.0003), starting_cold(0.0003 * slowdown)]
    runs, _ = measure(builds, Policy(3), threads=threads)
    ratios = log_ratios(*(run.results[0] for run in runs))
    assert ratios == pytest.approx([-math.log(slowdown)] * 3, abs=0.01)


def test_warm_caches_favour_none_of_several_variants():
    """The caches stay cold for longer than the untimed calls last."""

    def cost(process):
        recent.append(process)
        return Cost(0.003 if recent[-3:] == [process] * 3 else 0.0033)

    recent = []
    runs, _ = measure([FakeBuild(cost=cost) for _ in range(4)], Policy(5), threads=2)
    first, *others = (run.results[0] for run in runs)
    ratios = [ratio for other in others for ratio in log_ratios(first, other)]
    assert ratios == pytest.approx([0] * 15, abs=0.02)


def test_only_one_variant_of_several_threads_is_awake_at_a_turn():
    def cost(process):
        if launcher.log[-1][1].name == "time":
            others = [p for p in launcher.processes if p is not process and p.is_alive]
            assert others and all(other.is_paused for other in others)
        return Cost(0.001)

    launcher = FakeLauncher()
    measure([FakeBuild(cost=cost), FakeBuild(cost=cost)], Policy(2), launcher=launcher, threads=2)
    assert launcher.requests("time")


def test_each_round_has_its_own_parents_and_each_model_its_own_fork():
    _, launcher = measure([taking(0.01), taking(0.01)], Policy(3), models="ab")
    timers = list(dict.fromkeys(process for process, _ in launcher.requests("time")))
    # The first round's parents have also forked the workers that checked the two models.
    assert sorted(process.forks for process in timers) == [2, 2, 2, 2, 4, 4]
    seeds = [process.defaults["PYTHONHASHSEED"] for process in timers]
    assert seeds[0::2] == seeds[1::2] and len(set(seeds)) == 3
    assert [str(process.address_seed) for process in timers] == seeds


@pytest.mark.parametrize("others", [[], [{"python": "/another/python"}], [{"wrapper": ("nice",)}]])
def test_the_kernel_draws_the_addresses_of_a_lone_build_and_of_unlike_programs(others):
    builds = [taking(0.01), *(taking(0.01, **other) for other in others)]
    _, launcher = measure(builds, Policy(1))
    assert {process.address_seed for process in launcher.processes} == {None}


def test_where_forking_is_not_safe_each_model_gets_a_process():
    runs, launcher = measure([taking(0.01, can_fork=False)], Policy(3), models="ab")
    assert indices(runs[0], 1) == [0, 1, 2]
    assert not launcher.requests("fork")
    assert len(launcher.processes) == 2 * (1 + 3)


def test_where_forking_is_not_safe_operators_share_a_process_for_their_checks(monkeypatch):
    monkeypatch.setattr(Job, "shares_its_worker", True)
    _, launcher = measure([taking(0.01, can_fork=False)], Policy(0), models=map(str, range(50)))
    assert len(launcher.processes) <= 2


@pytest.mark.parametrize(
    ("cores", "threads", "shares"),
    [(4, 1, [(0,), (1,), (2,), (3,)]), (4, 2, [(0, 1), (2, 3)]), (4, 3, [()])],
)
def test_rounds_run_side_by_side_on_the_cores_that_the_threads_leave(cores, threads, shares):
    def wait_for_the_other_lanes(process, request):
        if request.name == "warm_up":
            barrier.wait(timeout=30)

    barrier, launcher = threading.Barrier(len(shares)), FakeLauncher(cores)
    builds = [taking(0.01, mishap=wait_for_the_other_lanes), taking(0.01)]
    runs, _ = measure(builds, Policy(4), launcher=launcher, threads=threads)
    assert indices(runs[0]) == indices(runs[1]) == [0, 1, 2, 3]
    last = {process: tuple(r.cpus or ()) for process, r in launcher.requests("start")}
    assert sorted({last[process] for process, _ in launcher.requests("time")}) == shares


def test_lanes_grow_with_the_cores_and_the_memory():
    for memory, lanes in ((512 * GIB, 64), (40 * GIB, 20)):
        builds = [taking(0.01), taking(0.01)]
        with Pool(fakes.setup(memory_limit=memory), builds, launcher=FakeLauncher(64)) as pool:
            assert len(pool.lanes) == lanes


def test_a_row_that_reaches_a_look_late_is_served_by_the_parents_that_are_alive():
    launcher = FakeLauncher()
    run = ab(taking(0.01, parent_luck=0.015), taking(0.01), [f"m{i}" for i in range(12)], launcher)
    most = max(count_parents(result.rounds) for result in run.after.results)
    assert most > 3 and len(launcher.processes) == 2 * most


def test_a_lone_variant_uses_the_idle_cores_and_records_that():
    launcher, readings = FakeLauncher(2), []
    with Pool(fakes.setup(), [taking(0.01)], launcher=launcher) as pool:
        jobs = fakes.jobs_of("a")
        matches = between_builds(jobs, pool.interpreters, fakes.new_run(pool, jobs, 4).sides)
        checks.check(pool, matches, lambda _step: None)
        schedule.run_rounds(pool, matches, Policy(4), lambda _step: None, [readings])
    assert [reading.lanes for reading in readings] == [2] * 4


def test_the_parents_of_a_lone_lane_start_together():
    _, launcher = measure([taking(0.01)], Policy(5), launcher=FakeLauncher(4), threads=4)
    kinds = [r.name for _, r in launcher.log if r.name in ("prepare", "time")]
    assert [len(list(run)) for kind, run in groupby(kinds) if kind == "prepare"] == [1, 4]


def test_fixed_calls_are_dealt_out_over_the_rounds():
    runs, _ = measure([taking(0.01), taking(0.5)], Policy(3, calls=500))
    for run in runs:
        assert [len(round_.seconds) for round_ in run.results[0].rounds] == [167, 167, 166]


@pytest.mark.parametrize(
    ("after", "threads", "shares_a_cpu", "clock"),
    [
        (Cost(0.1), 1, True, "cpu"),
        (Cost(0.1), 2, False, "cpu"),
        (Cost(0.3), 1, True, "cpu"),
        (Cost(0.001), 1, True, "cpu"),
        (Cost(20), 1, True, "cpu"),
        (Cost(0.1, blocked=0.001), 1, False, "wall"),
        (Cost(0.1, other_threads=0.001), 1, False, "wall"),
        (Cost(20, blocked=0.2), 1, True, "cpu"),
        (Cost(20, blocked=2), 1, False, "wall"),
    ],
)
def test_calls_share_a_cpu_only_while_they_compute_alone(after, threads, shares_a_cpu, clock):
    builds = [taking(after.cpu if after.blocked else 0.1), FakeBuild(cost=lambda _: after)]
    runs, launcher = measure(builds, Policy(1), threads=threads)
    assert {request.stay for _, request in launcher.requests("time")} == {shares_a_cpu}
    assert [run.results[0].rounds[0].clock for run in runs] == [clock, clock]


def test_on_one_cpu_the_quicker_side_makes_more_calls_so_that_both_end_together():
    runs, _ = measure([taking(0.001), taking(0.004)], Policy(1))
    quick, slow = (sum(run.results[0].rounds[0].seconds) for run in runs)
    assert quick == pytest.approx(slow, abs=0.004)


def test_a_round_that_a_slow_first_call_misled_is_planned_again():
    after = FakeBuild(cost=lambda process: Cost(2.0 if process.calls == 1 else 0.001))
    runs, _ = measure([taking(0.001), after], Policy(1))
    assert sum(runs[1].results[0].rounds[0].seconds) == pytest.approx(0.15, rel=0.05)


def test_a_first_call_that_blocks_keeps_no_later_round_off_the_shared_cpu():
    after = FakeBuild(cost=lambda process: Cost(0.001, blocked=0.001 * (process.calls == 1)))
    _, launcher = measure([taking(0.001), after], Policy(2))
    assert launcher.requests("time")[-1][1].stay


def test_a_call_that_blocks_on_a_shared_cpu_counts_and_moves_the_row_to_the_wall_clock():
    def cost(process):
        return Cost(0.001, blocked=2.0 * (process.calls == 40))

    runs, _ = measure([taking(0.001), FakeBuild(cost=cost)], Policy(2))
    before, after = (run.results[0].rounds for run in runs)
    assert [round_.clock for round_ in after] == ["cpu", "wall"]
    assert after[0].mean_seconds > 5 * before[0].mean_seconds


def test_a_decided_row_is_sampled_no_further():
    def cost(process):
        return Cost(0.02 if process.model == "a" else 0.0102)

    run = ab(taking(0.01, parent_luck=0.02), FakeBuild(cost=cost), "ab", budget=200)
    decided, open_ = (count_parents(result.rounds) for result in run.after.results)
    assert verdicts(run) == ["slower", "unsure"] and 2 * decided < open_


def test_a_crash_costs_its_row_alone():
    mishap = failing(lambda: CaseFailure("crashed", "killed by SIGSEGV"), model="a")
    run = ab(taking(0.01), taking(0.01, mishap=mishap), "ab")
    assert verdicts(run) == ["broken", "same"]
    assert run.after.results[0].message == "killed by SIGSEGV"


def test_a_hang_ends_at_the_time_limit():
    launcher = FakeLauncher()
    run = ab(
        taking(0.01), taking(0.01, mishap=failing(TimeoutError)), launcher=launcher, timeout=30
    )
    assert run.after.results[0].status == "timeout"
    assert 30 < launcher.clock < 40


@pytest.mark.parametrize("side", [0, 1])
def test_calls_that_share_a_cpu_may_take_longer_together_than_the_limit_for_one(side):
    def wait_for_both(process, request):
        if request.name == "time" and process.launcher.clock < process.asked_at + 2 * 40:
            raise TimeoutError

    builds = [taking(40), taking(40)]
    builds[side] = taking(40, mishap=wait_for_both)
    runs, _ = measure(builds, Policy(1), timeout=60)
    assert [run.results[0].status for run in runs] == ["ok", "ok"]


@pytest.mark.parametrize("when", ["prepare", "load", "time"])
def test_one_kill_from_outside_costs_nothing_but_time(when):
    mishap = failing(lambda: Killed("crashed", "killed by SIGKILL"), when, times=1)
    run = ab(taking(0.01), taking(0.01, mishap=mishap), launcher=FakeLauncher(2))
    assert (verdicts(run), run.by_process) == (["same"], [])


def test_a_case_that_is_killed_even_alone_is_broken():
    mishap = failing(lambda: Killed("crashed", "killed by SIGKILL"))
    assert verdicts(ab(taking(0.01), taking(0.01, mishap=mishap))) == ["broken"]


@pytest.mark.parametrize(
    ("gibibytes", "lanes", "by_process", "status"),
    [
        (1, 2, [], "ok"),
        (3, 1, [], "ok"),
        (6, 1, ["large"], "ok"),
        (9, 0, [], "out-of-memory"),
    ],
)
def test_a_large_model_gets_the_company_that_memory_allows(gibibytes, lanes, by_process, status):
    def size(model):
        return gibibytes * GIB if model == "large" else GIB // 4

    def watch(step):
        """Whether two lanes happen to hold the model at once is left to their threads."""
        if step.results and step.subject == "large" and step.stage != "checking":
            shares.update(tuple(p.cpus or ()) for p in launcher.processes if p.model == "large")

    shares, launcher = set(), FakeLauncher(2)
    builds = [taking(0.1, resident_bytes=size) for _ in range(2)]
    run = ab(*builds, ["large", "small"], launcher, rounds=4, listener=watch, memory_limit=8 * GIB)
    assert (run.by_process, run.after.results[0].status) == (by_process, status)
    assert count_parents(run.before.results[1].rounds) == 4
    if lanes:
        assert log_ratios(*run.pairs[0]) == pytest.approx([0] * 4)
    if lanes == 2:
        assert shares and shares <= {(0,), (1,)}


def test_an_error_in_one_lane_stops_the_others_and_keeps_the_records_whole():
    def interrupt(step):
        if len(seen := steps) > 8:
            raise KeyboardInterrupt
        seen.append(step)

    steps, launcher = [], FakeLauncher(4)
    with pytest.raises(KeyboardInterrupt):
        ab(taking(0.01), taking(0.01), "abc", launcher, listener=interrupt)
    assert not any(process.is_alive for process in launcher.processes)
    assert {result.status for step in steps for result in step.results} == {"ok"}


@pytest.mark.parametrize(("allocator", "value"), [("retain", "0"), ("system", None)])
def test_the_allocators_policy_reaches_every_process(allocator, value):
    _, launcher = measure([taking(0.01)], Policy(2), allocator=allocator)
    assert {process.defaults.get("MALLOC_MMAP_MAX_") for process in launcher.processes} == {value}


@pytest.mark.parametrize(
    ("settings", "allocator", "value"),
    [
        ([{}, {"OTHER": "1"}], "retain", "glibc.malloc.hugetlb=1"),
        ([{}, {}], "system", None),
        ([{}], "retain", None),
        ([{}, {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2"}], "retain", None),
    ],
)
def test_huge_pages_are_for_all_sides_that_take_turns_or_for_none(settings, allocator, value):
    builds = [taking(0.01, settings=own) for own in settings]
    _, launcher = measure(builds, Policy(1), allocator=allocator)
    assert {process.defaults.get("GLIBC_TUNABLES") for process in launcher.processes} == {value}


def test_a_lone_builds_control_work_surrounds_each_slice_on_the_cpu_of_its_calls():
    _, launcher = measure([taking(0.05)], Policy(1))
    kinds = ("warm_up", "time", "time_control")
    warm_up, *timed = (request for _, request in launcher.log if request.name in kinds)
    assert warm_up.name == "warm_up" and len(timed) >= 7
    assert {(request.name, request.cpu) for request in timed[::2]} == {("time_control", 0)}
    assert {(request.name, request.cpu) for request in timed[1::2]} == {("time", 0)}


def test_builds_that_agree_plainly_are_spared_the_nudged_calls():
    def nudges(builds):
        _, launcher = measure(builds, Policy(0))
        return sorted(request.nudge for _, request in launcher.requests("fingerprint"))

    assert nudges([taking(0.01), taking(0.01)]) == [0, 0]
    assert nudges([taking(0.01)]) == [-1, 0, 1]


@pytest.mark.parametrize(("queued", "mean"), [(0.3, 0.01), (0, 0.16)])
def test_a_threaded_calls_mean_leaves_out_other_load_and_not_the_builds_own_waits(queued, mean):
    def threaded(process):
        is_slow = process.calls % 4 < 2
        return Cost(0.01, 0.3 * is_slow, 0.01, queued * is_slow)

    builds = [FakeBuild(cost=threaded), FakeBuild(cost=threaded)]
    runs, _ = measure(builds, Policy(1, calls=40), threads=2)
    assert runs[0].results[0].rounds[0].mean_seconds == pytest.approx(mean, rel=0.1)


def test_a_gpu_that_admits_one_process_gets_one_worker_at_a_time():
    def exclusive(process, request):
        others = (other for other in launcher.processes if other is not process and other.is_alive)
        if request.name == "load" and any(other.model for other in others):
            raise CaseFailure("out-of-memory", "the GPU admits one process at a time")

    launcher = FakeLauncher()
    run = ab(taking(0.01, mishap=exclusive), taking(0.02, mishap=exclusive), launcher=launcher)
    assert (verdicts(run), run.by_process) == (["slower"], ["a"])


def test_a_tight_budget_shortens_the_rounds():
    def seconds_timed(budget):
        run = ab(taking(0.002), taking(0.002), "abcdef", budget=budget, rounds=1)
        return sum(run.after.results[0].rounds[0].seconds)

    assert seconds_timed(12) < 0.6 * seconds_timed(600)
