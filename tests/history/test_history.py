"""Steps in a history, in seeded simulations."""

import random
from dataclasses import replace

import pytest
from factories import nightly, result, steady
from hypothesis import given
from hypothesis import strategies as st

from autograd_bench.history import table as history_text
from autograd_bench.history.partition import proposals
from autograd_bench.history.steps import find_steps


def noisy(name, level, pace, generator):
    """With luck that a run's rounds share, and that they therefore do not show."""
    luck = generator.lognormvariate(0, 0.02)
    paces = [pace * generator.lognormvariate(0, 0.03) for _ in range(8)]
    times = [level * luck * p * generator.lognormvariate(0, 0.01) for p in paces]
    return result(name, times, control=paces)


def steps_of(runs):
    return [(step.run, step.verdict) for s in find_steps(runs, 0.02).series for step in s.steps]


def simulated(levels, generator, paces=None, cases=1):
    paces = paces or [generator.lognormvariate(0, 0.1) for _ in levels]
    return nightly(
        *(
            [noisy(str(case), level, pace, generator) for case in range(cases)]
            for level, pace in zip(levels, paces, strict=True)
        )
    )


def test_an_unchanged_history_rarely_shows_a_step():
    generator = random.Random(0)
    assert sum(bool(steps_of(simulated([1] * 30, generator, cases=3))) for _ in range(40)) <= 2


def test_steps_smaller_than_the_machines_noise_are_found_where_they_are():
    runs = simulated([1] * 30 + [1.15] * 30 + [0.9] * 30, random.Random(0))
    assert steps_of(runs[::-1]) == [(30, "slower"), (60, "faster")]


@pytest.mark.parametrize(
    ("levels", "paces", "steps"),
    [
        ([1] * 20, [1] * 10 + [1.5] * 10, []),
        ([1] * 10 + [2] + [1] * 10, None, []),
        ([1] * 20 + [2], [1] * 21, [(20, "slower")]),
        ([1, 2, 4], [1] * 3, [(1, "slower"), (2, "slower")]),
    ],
    ids=["a slower machine", "a lone spike", "the newest run", "three runs"],
)
def test_what_counts_as_a_step(levels, paces, steps):
    assert steps_of(simulated(levels, random.Random(0), paces)) == steps


def test_no_step_is_sought_across_a_change_of_workload_or_threads():
    runs = nightly([steady("a", 1.0)], [steady("a", 5.0, size="classic")], [steady("a", 1.0)])
    runs.append(replace(runs[2], started="2027", settings=replace(runs[2].settings, threads=8)))
    runs[3].results = [steady("a", 0.2)]
    (series,) = find_steps(runs, 0.02).series
    assert (len(series.stretches), series.steps) == (3, [])


def test_machines_of_two_kinds_in_turns_each_show_the_step():
    runs = nightly(*([steady("a", time)] for time in (1, 3, 1, 3, 2, 6)))
    for run in runs[1::2]:
        run.machine = replace(run.machine, processor="A slower CPU")
    assert steps_of(runs) == [(4, "slower"), (5, "slower")]


def test_a_case_that_breaks_and_mends():
    crash = result("a", status="crashed", message="SIGSEGV")
    runs = nightly([steady("a", 1.0)], [crash], [], [steady("a", 2.0)])
    assert steps_of(runs) == [(1, "broken"), (3, "fixed"), (3, "slower")]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(4, 9)), min_size=2, max_size=6))
def test_levels_without_noise_are_cut_exactly(levels):
    values = [float(level) for level, length in levels for _ in range(length)]
    assert proposals(values, 1e-4) == [
        i for i in range(1, len(values)) if values[i] != values[i - 1]
    ]


@pytest.mark.parametrize("change", ["allocator", "inputs"])
def test_unlike_runs_are_not_joined_by_a_step(change):
    runs = nightly(*([steady("a", seconds)] for seconds in (1, 1, 2, 2)))
    assert len(find_steps(runs, 0.02).series[0].steps) == 1
    for run in runs[2:]:
        if change == "allocator":
            run.settings = replace(run.settings, allocator="retain")
        else:
            run.results[0].inputs = "float32[8]"
    (series,) = find_steps(runs, 0.02).series
    assert (series.steps, len(series.stretches)) == ([], 2)


def test_a_count_that_changed_is_a_step_between_two_named_runs():
    runs = nightly(*([replace(steady("a", 1.0), operator_calls=n)] for n in (16, 16, 46, 46)))
    text = history_text.as_markdown(find_steps(runs, 0.02))
    (line,) = [line for line in text.splitlines() if line.startswith("| a |")]
    assert "**changed** | run 2, " in line and "files 000000000001 | run 3, " in line
    assert "46 operator calls, was 16; torch's files changed, within one version" in line


@pytest.mark.parametrize("step", [1, 1.25])
def test_runs_under_load_are_unsure_and_say_what_they_could_have_seen(step):
    generator = random.Random(0)
    levels = [step if night >= 4 else 1 for night in range(8)]
    quiet = nightly(*([steady("a", level * generator.uniform(1, 1.01))] for level in levels))
    assert [series.verdict for series in find_steps(quiet, 0.02).series] == [
        "slower" if step > 1 else "no step"
    ]
    assert steps_of(quiet) == [(4, "slower")] * (step > 1)

    for run, load in zip(quiet, [2, 3, 2, 2, 4, 3, 4, 4], strict=True):
        run.readings = [replace(reading, other_load=load) for reading in run.readings]
    loaded = find_steps(quiet, 0.02)
    (series,) = loaded.series
    assert series.verdict == "unsure" and series.least_visible > 0.25
    text = history_text.as_markdown(loaded)
    assert "| unsure | the smallest step that could have been seen at every run is " in text
    assert "1 case unsure" in text and "in 8 of 8 runs, other processes kept up to" in text
