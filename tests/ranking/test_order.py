"""From the matches of a contest to its table."""

import math
import random

import pytest
from commands import DATA, USER_MODELS
from factories import run
from hypothesis import given
from hypothesis import strategies as st

from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.plan.wants import Form
from autograd_bench.ranking import table as render
from autograd_bench.ranking.order import crossings, rank
from autograd_bench.ranking.records import Contest, Entry
from autograd_bench.ranking.strategies import strategies
from autograd_bench.results.records import Counts, Round

FORM = Form(
    "x = inputs[0]\nf = function",
    "the input",
    "float32[30]",
    False,
    30,
    1,
    600,
    False,
    0,
    4,
    2**-23,
)
STRATEGIES = {strategy.name: strategy for strategy in strategies("jacobian", FORM)}


def contest(times, luck=0.002, seed=0, rounds=5, setting="n=30"):
    """Each round has a pace of its own, and each strategy its own luck in that round."""
    selection = Selection(model=[f"{USER_MODELS / 'ranked.py'}:tall"], set=[setting])
    (job,) = plan_jobs(selection, choose_workloads(selection), "cpu")
    entries = {
        Entry(STRATEGIES[name], "ok", estimate=seconds): seconds for name, seconds in times.items()
    }
    generator, matches = random.Random(seed), []
    for index in range(rounds):
        pace = generator.uniform(0.7, 1.4)
        match = {
            entry: Round(index, [[pace * seconds * math.exp(generator.gauss(0, luck))]] * 2)
            for entry, seconds in entries.items()
        }
        matches.append([match])
    return Contest(job, "jacobian", FORM, entries=list(entries), rounds=matches, finished=True)


def ranks(found):
    return {s.entry.strategy.name: s.rank for s in rank(found, 0.02).standings}


def add_compiled(found, name, seconds, compile_seconds):
    entry = Entry(STRATEGIES[name].compiled("inductor"), "ok", estimate=seconds)
    entry.compile_seconds = compile_seconds
    anchor = found.entries[0]
    for index, matches in enumerate(found.rounds):
        # At another moment, when the machine was three times slower.
        both = {anchor: anchor.estimate, entry: seconds}
        matches.append({one: Round(index, [[3 * time]] * 2) for one, time in both.items()})
    found.entries.append(entry)


def test_equals_are_tied_and_the_next_rank_counts_them():
    found = contest({"jacfwd": 1e-3, "jacrev": 1.01e-3, "jacfwd loop": 1.2e-3})
    assert ranks(found) == {"jacfwd": 1, "jacrev": 1, "jacfwd loop": 3}


@pytest.mark.parametrize("rounds", [1, 3, 9])
def test_equal_strategies_are_seldom_told_apart(rounds):
    equals = dict.fromkeys(list(STRATEGIES)[:8], 1e-3)
    tables = (ranks(contest(equals, 0.05, seed, rounds)) for seed in range(200))
    assert sum(set(table.values()) != {1} for table in tables) <= 10


@given(st.lists(st.floats(1e-6, 10), min_size=1, max_size=8), st.integers(0, 3))
def test_ranks_follow_the_times_and_a_large_gap_is_a_tie_only_within_its_interval(times, rounds):
    ranked = rank(contest(dict(zip(STRATEGIES, times, strict=False)), rounds=rounds), 0.02)
    assert [s.rank for s in ranked.standings] == sorted(s.rank for s in ranked.standings)
    assert [s.seconds for s in ranked.standings] == sorted(s.seconds for s in ranked.standings)
    assert all(s.relative < 2.1 or s.bounds[0] <= 1 for s in ranked.winners)


def test_a_compilation_is_repaid_against_the_best_uncompiled_strategy():
    found = contest({"jacfwd": 1e-3, "jacrev": 5e-3}, luck=0)
    add_compiled(found, "jacrev", 0.5e-3, compile_seconds=10)
    add_compiled(found, "jacfwd", 2e-3, compile_seconds=10)
    best, plain, slower, _ = rank(found, 0.02).standings
    assert (best.entry.strategy.name, plain.relative) == ("compile(jacrev)", pytest.approx(2))
    assert best.calls_to_repay == math.ceil(10 / (plain.seconds - best.seconds))
    assert slower.calls_to_repay is None


def test_of_two_equals_the_one_without_a_compiler_is_recommended():
    found = contest({"jacfwd": 1e-3})
    add_compiled(found, "jacfwd", 0.99e-3, compile_seconds=10)
    assert rank(found, 0.02).recommended.entry.strategy.name == "jacfwd"


@pytest.mark.parametrize(
    ("ratios", "expected"),
    [
        ((0.995, 1.005, 0.995), []),
        ((2, 0.995, 0.5), [(1, "jacfwd")]),
        ((2, 0.5, 2), [(0, "jacfwd"), (1, "jacrev")]),
    ],
)
def test_the_lead_changes_hands_only_when_no_earlier_winner_is_left(ratios, expected):
    sweep = [rank(contest({"jacfwd": 1e-3, "jacrev": ratio * 1e-3}), 0.02) for ratio in ratios]
    assert [(sweep.index(one.earlier), one.outgoing) for one in crossings(sweep)] == expected


def test_the_whole_table():
    small = contest(
        {"jacfwd": 1e-3, "jacfwd in chunks of 8": 1.01e-3, "jacrev": 3e-3}, setting="n=8"
    )
    small.entries += [
        Entry(STRATEGIES["jacfwd loop"], "wrong", "off from finite differences", estimate=1e-5),
        Entry(STRATEGIES["functional.jacobian loop"], "ok", estimate=0.1),
    ]
    small.entries[2].counts = Counts(2**20, 10, fallbacks=["aten::<b>"])
    large = contest({"jacfwd": 9e-3, "jacrev": 3e-3}, setting="n=512")
    large.unchecked = "the function is random"
    add_compiled(large, "jacrev", 1e-3, compile_seconds=12)
    text = render.as_markdown([rank(small, 0.02), rank(large, 0.02)], run(), "n", aligned=False)
    assert text == (DATA / "ranking.md").read_text()


@pytest.mark.parametrize(("factors", "place"), [((0.4, 1, 2.5), 1), ((0.65, 1, 1.5), 2)])
def test_a_wide_interval_ties_a_strategy_unless_it_was_far_slower_in_every_round(factors, place):
    found = contest({"jacfwd": 1e-3, "jacrev": 2.4e-3}, luck=0, rounds=3)
    for (match,), factor in zip(found.rounds, factors, strict=True):
        slower = found.entries[1]
        match[slower] = Round(0, [[factor * match[slower].seconds[0]]] * 2)
    best, other = rank(found, 0.02).standings
    assert other.bounds[0] < 1 and (best.rank, other.rank) == (1, place)
