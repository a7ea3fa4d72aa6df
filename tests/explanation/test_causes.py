"""From two builds' profiles to causes, on made-up times with seeded noise."""

import random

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
from autograd_bench.explanation.records import CaseProfile
from autograd_bench.output.counts import native_name
from autograd_bench.plan.case import Row
from autograd_bench.protocol import Profiled
from autograd_bench.results.profiles import Profile, Tally
from autograd_bench.results.records import Counts
from autograd_bench.stats.verdicts import Reason

# Each path's calls, and its self time in µs.
BASE = {"aten::mm": (4, 400), "aten::to": (2, 10), "aten::to > aten::copy_": (2, 40)}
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
    return CaseProfile(
        rounds[0][0].profile, None, None, 1e-3, 4e-4, rounds=rounds, instructions=instructions
    )


def explained(after, verdict="slower", before=None, counts=UNKNOWN):
    times = (1e-3, 0.95e-3 if verdict == "faster" else 1.05e-3)
    compared = ComparedRow(
        Row("a", "vjp", "autograd"), verdict, Reason.INTERVAL, *times, 0.95, counts=counts
    )
    return explain(compared, before or case_profile(seed=1), after)


@pytest.mark.parametrize(
    ("after", "verdict", "sentence"),
    [
        (
            case_profile(CLONES, 30),
            "slower",
            "aten::clone: 12 calls, was 0; about 70% of the slowdown",
        ),
        (case_profile(CLONES, 30), "unsure", "aten::clone: 12 calls, was 0"),
        (
            case_profile({"aten::mm > aten::clone": (4, 100)}, 100),
            "slower",
            "aten::clone: 4 calls, was 0, inside aten::mm; about 50% of the slowdown",
        ),
        (
            case_profile(python=100),
            "slower",
            "No operator changed: the time is outside them, most of all in check in functional.py; "
            "about all of the slowdown",
        ),
        (
            case_profile({"aten::view": (1, 1)}, python=300),
            "slower",
            "The time is outside the operators, most of all in check in functional.py; "
            "about all of the slowdown",
        ),
        (
            case_profile(python=100),
            "unsure",
            "No cause found: the same operators run, and no change in time was shown",
        ),
    ],
)
def test_the_sentence(after, verdict, sentence):
    assert render.sentence(explained(after, verdict)) == sentence


def test_a_kernel_that_got_faster():
    sentence = render.sentence(explained(case_profile({"aten::mm": (4, 200)}), "faster"))
    assert sentence.startswith("aten::mm: 4 calls as before, taking ")
    assert sentence.endswith(" µs less; about all of the gain")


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


@pytest.mark.parametrize(("added", "named"), [(1000, False), (10_000, True)])
def test_instructions_are_a_cause_only_beyond_their_spread(added, named):
    before = case_profile(instructions={"malloc": 500_000, "f<int>(int)": 500_000})
    after = case_profile(instructions={"malloc": 500_000, "f<int>(int)": 500_000 + added})
    sentence = render.sentence(explained(after, "unsure", before))
    assert named == (sentence == "1,010,000 instructions, was 1,000,000 (+1.00%), most of all in f")
    assert named != sentence.startswith("No cause found")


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
    assert callgrind.self_costs(f"{line}\n" for line in [*lines, "", "totals: 99"]) == expected


def test_python_calls_are_a_cause_where_no_time_stands_out():
    before, after = case_profile(noise=0.5, seed=1), case_profile(noise=0.5, seed=1)
    before.python_calls = {"vjp in functional.py": 50, "apply in function.py": 50}
    after.python_calls = {"vjp in functional.py": 50, "apply in function.py": 150}
    assert render.sentence(explained(after, before=before)) == (
        "No operator changed, but Python did, most of all in apply in function.py; "
        "200 Python calls, was 100"
    )


def test_an_operator_without_a_time_never_leads_as_if_it_were_the_cause():
    untimed = {"aten::mm": (5, 400)}
    assert render.sentence(explained(case_profile(untimed, python=30))).startswith("The time is")
    assert render.sentence(explained(case_profile(untimed, seed=1))) == (
        "No part's time moved beyond its noise, but a count did: aten::mm: 5 calls, was 4"
    )
