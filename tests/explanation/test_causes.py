"""From two builds' profiles to causes, on made-up times with seeded noise."""

import math
import random
from dataclasses import replace

import pytest
from commands import DATA
from factories import paired_run
from hypothesis import given
from hypothesis import strategies as st

from autograd_bench.comparison import from_turns
from autograd_bench.comparison.records import ComparedRow
from autograd_bench.engine import callgrind
from autograd_bench.explanation import causes_text as render
from autograd_bench.explanation.causes import explain
from autograd_bench.explanation.records import CaseProfile, CompiledEdits
from autograd_bench.output.counts import native_name
from autograd_bench.plan.case import Row
from autograd_bench.protocol import Profiled
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.results.records import Counts
from autograd_bench.stats.intervals import Interval
from autograd_bench.stats.verdicts import Reason

# Each path's calls, and its self time in µs.
BASE = {"aten::mm": (4, 400), "aten::to": (2, 10), "aten::to > aten::copy_": (2, 40)}
CHECK = "The Python function check in functional.py takes longer"
ROW = Row("a", "vjp", "autograd")
UNKNOWN = Counts(), Counts()
CLONES = {"aten::clone": (12, 10), "aten::clone > aten::copy_": (12, 60)}


def case_profile(operators=(), python=0, noise=0.005, seed=0, instructions=None):
    generator, operators = random.Random(seed), BASE | dict(operators)

    def turn():
        def noisy(microseconds):
            return microseconds * 1e-6 * generator.lognormvariate(0, noise)

        tallies = {path: Tally(calls, noisy(time)) for path, (calls, time) in operators.items()}
        functions = {
            "vjp in functional.py": noisy(200),
            "check in functional.py": noisy(9 + python),
        }
        seconds = sum(tally.seconds for tally in tallies.values()) + sum(functions.values())
        return Profiled(Profile(seconds, tallies, {}, 0, 0), functions)

    rounds = [[turn()] for _ in range(5)]
    own = CaseProfile(rounds[0][0].profile, None, None, {}, 1e-3, 4e-4, rounds=rounds)
    return replace(
        own, instructions=instructions, python_calls=dict.fromkeys(rounds[0][0].python, 1)
    )


def explained(after, verdict="slower", before=None, counts=UNKNOWN):
    compared = ComparedRow(
        verdict, Reason.INTERVAL, Interval(-0.05, math.inf), row=ROW, before=1e-3
    )
    compared = replace(compared, after=0.95e-3 if verdict == "faster" else 1.05e-3, counts=counts)
    return explain(compared, before or case_profile(seed=1), after)


@pytest.mark.parametrize(
    ("after", "verdict", "sentence"),
    [
        (case_profile(CLONES, 30), "slower", "aten::clone is called more often"),
        (case_profile(CLONES, 30), "unsure", "aten::clone is called more often"),
        (
            case_profile({"aten::mm > aten::clone": (4, 100)}, 100),
            "slower",
            "aten::clone is called more often, inside aten::mm",
        ),
        (case_profile({"aten::mm": (4, 200)}), "faster", "aten::mm takes less time"),
        (case_profile(python=100), "slower", CHECK),
        (case_profile({"aten::view": (1, 1)}, python=300), "slower", CHECK),
        (case_profile(python=100), "unsure", "No change found: the same operators run"),
    ],
)
def test_the_sentence(after, verdict, sentence):
    assert render.sentence(explained(after, verdict)) == sentence


@given(st.integers(0, 5000), st.integers(0, 5000), st.integers(0, 5000))
def test_no_part_and_no_sum_of_parts_is_larger_than_the_change(product, clone, python):
    operators = {"aten::mm": (4, 1 + product), "aten::clone": (3, 1 + clone)}
    found = explained(case_profile(operators, python))
    for kinds in (("operator", "outside"), ("python",)):
        parts = [cause.seconds or 0 for cause in found.causes if cause.kind in kinds]
        assert min(parts, default=0) >= 0 and sum(parts) <= 50.001e-6


def test_a_slower_kernel_is_named_though_the_wall_clock_hides_it():
    def with_kernel(microseconds, seed):
        own = case_profile(seed=seed)
        for index, (turn,) in enumerate(own.rounds):
            turn.profile.kernels["copy"] = Tally(2, (microseconds + index / 100) * 1e-6)
        return own

    row = ComparedRow(
        "unsure", Reason.GPU_TIME, Interval(0, 0.01), row=ROW, before=1e-3, after=1e-3
    )
    row = replace(row, gpu_seconds=(10e-6, 20e-6))
    found = explain(row, with_kernel(10, 1), with_kernel(20, 2))
    assert render.sentence(found) == "The kernel copy takes longer"


def test_a_new_fallback_comes_before_the_calls_that_it_causes():
    counts = Counts(fallbacks=[]), Counts(fallbacks=["aten::mm"])
    found = explained(case_profile({"aten::mm": (64, 4000)}), counts=counts)
    assert render.sentence(found) == "vmap now loops over aten::mm"


def test_a_loop_that_went_away_does_not_explain_a_slowdown():
    counts = Counts(fallbacks=["aten::view"]), Counts(fallbacks=[])
    assert render.sentence(explained(case_profile(CLONES), counts=counts)).startswith("aten::clone")


def test_a_share_is_of_the_real_change_where_the_profiles_show_less():
    found = explained(
        case_profile({"aten::to": (2, 12)}, noise=1e-4), before=case_profile(noise=1e-4, seed=1)
    )
    assert found.causes == []


def test_noise_is_seldom_a_cause_even_after_a_false_verdict():
    def has_cause(seed):
        before, after = (case_profile(noise=0.1, seed=2 * seed + side) for side in (0, 1))
        return bool(explained(after, before=before).causes)

    assert sum(map(has_cause, range(400))) <= 0.05 * 400


def counted(added):
    """The engine's loop has been given some work, which calls a function of a library."""
    cost = callgrind.Cost
    return case_profile(
        instructions={
            "main": cost(500_000, 1_000_000 + added, 1),
            "Engine::evaluate(Node*)": cost(499_000, 500_000 + added, 10),
            "to_string(int)": cost(1000 + added, 1000 + added, 1 + added // 1000),
        }
    )


@pytest.mark.parametrize(
    ("added", "edited", "sentence"),
    [
        (1000, {}, "No change found: the same operators run"),
        (10_000, {}, "The C++ function Engine::evaluate runs more instructions"),
        (10_000, {"evaluate": "e.cpp"}, "The C++ function Engine::evaluate (e.cpp) was edited"),
    ],
)
def test_instructions_name_the_edit_and_not_its_callers_or_callees(added, edited, sentence):
    row = explained(counted(added), "unsure").compared
    found = explain(row, counted(0), counted(added), CompiledEdits(functions=edited))
    assert render.sentence(found) == sentence


def test_what_would_name_a_function_is_said_only_where_compiled_code_has_the_time():
    edits, row = CompiledEdits(way_to_tell="Valgrind would tell"), explained(counted(0)).compared
    for after, is_said in ({"operators": {"aten::mm": (4, 450)}}, True), ({"python": 50}, False):
        found = explain(row, case_profile(seed=1), case_profile(**after), edits)
        assert render.sentence(found).endswith("; Valgrind would tell") == is_said


def test_the_whole_explanation():
    comparison = from_turns.comparison(
        paired_run({"a": [-0.14, -0.141, -0.139, -0.14, -0.142]}), 0.02
    )
    after = case_profile(CLONES | {"my|lib::<b>": (1, 5)}, python=150)
    found = explain(comparison.rows[0], case_profile(seed=1), after)
    assert render.as_markdown(comparison, [found], False) == (DATA / "explanation.md").read_text()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("at::(anonymous namespace)::f<a<b>, c>(int (*)(long)) const", "at::f"),
        ("(below main)", "(below main)"),
        ("void at::native::apply_cross<float>(at::Tensor const&)", "at::native::apply_cross"),
    ],
)
def test_a_native_name_loses_its_arguments(symbol, name):
    assert native_name(symbol) == name


COSTS = st.lists(st.tuples(st.integers(1, 10**9), st.booleans()), max_size=5)


@given(st.lists(st.tuples(st.sampled_from(["f", "operator=(a=b)", "0x1f", "0x2f"]), COSTS)))
def test_a_dump_gives_each_function_its_own_cost_and_not_its_callees(functions):
    lines, expected = ["events: Ir", "summary: 99", "ob=/lib/libc.so"], {}
    for function, costs in functions:
        lines += ["fl=a.c", f"fn={function}"]
        name = "unnamed code in libc.so" if function.startswith("0x") else function
        for cost, is_a_call in costs:
            lines += ["cob=/lib/other.so", "cfn=g", "calls=3 0"] * is_a_call + [f"17 {cost}"]
            if not is_a_call:
                expected[name] = expected.get(name, 0) + cost
    found = callgrind.costs(f"{line}\n" for line in [*lines, "", "totals: 99"])
    assert {name: cost.own for name, cost in found.items() if cost.own} == expected
    assert sum(c.inclusive for c in found.values()) == sum(
        x for _, own in functions for x, _ in own
    )


def test_python_calls_are_a_cause_where_no_time_stands_out():
    before, after = case_profile(noise=0.5, seed=1), case_profile(noise=0.5, seed=1)
    before.python_calls = {"vjp in functional.py": 50, "apply in function.py": 50}
    after.python_calls = {"vjp in functional.py": 50, "apply in function.py": 150}
    sentence = render.sentence(explained(after, before=before))
    assert sentence.endswith("but the Python function apply in function.py is called more often")


def test_an_operator_without_a_time_never_leads_as_if_it_were_the_cause():
    untimed = {"aten::mm": (5, 400)}
    assert render.sentence(explained(case_profile(untimed, python=30))) == CHECK
    assert render.sentence(explained(case_profile(untimed, seed=1))) == (
        "No part's time moved beyond its noise, but aten::mm is called more often"
    )
