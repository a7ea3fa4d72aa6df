"""More than two builds, on the real schedule and a fake clock."""

import json
import random
import re
from dataclasses import replace
from itertools import takewhile

import pytest
from fakes import Cost, FakeBuild, FakeLauncher, ab, taking

from autograd_bench.comparison import from_turns, table
from autograd_bench.comparison.evidence import TurnsEvidence
from autograd_bench.comparison.gate import Gate
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job
from autograd_bench.report import formats
from autograd_bench.results import samples_file


def verdicts(run):
    return {(c.row.model, c.build): c.verdict for c in from_turns.comparison(run, run.margin).rows}


def labelled(run, *labels):
    for side, label in zip(run.sides, labels, strict=True):
        side.build = replace(side.build, label=label, digest=label)
    return run


def four(**options):
    steady = {"parent_luck": 0.001}
    later = [taking(0.0011, **steady), taking(0.001, parent_luck=0.02)]
    first, second = taking(0.001, **steady), taking(0.0009, **steady)
    return labelled(ab(first, second, "xy", further=later, **options), "old", "a", "b|@c", "d")


@pytest.mark.parametrize("cores", [1, 4])
def test_each_build_gets_its_verdict_and_sits_out_once_it_has_it(cores):
    run = four(launcher=FakeLauncher(cores))
    expected = {"a": "faster", "b|@c": "slower", "d": "same"}
    assert verdicts(run) == {(m, build): v for m in "xy" for build, v in expected.items()}
    first, quick, _, noisy = (len(side.results[0].rounds) for side in run.sides)
    assert quick < noisy <= first
    assert TurnsEvidence(run, 0.02).criteria.error_rate == 0.05 / 6
    assert samples_file.loads(samples_file.dumps(run), "file") == run


def test_workers_that_are_timed_together_have_the_same_past(monkeypatch):
    """Here a worker is slower for every model that it has loaded before, and one sits out x."""
    monkeypatch.setattr(Job, "shares_its_worker", True)
    launcher = FakeLauncher()

    def cost(process):
        own = (request for each, request in reversed(launcher.log) if each is process)
        since = takewhile(lambda request: request.name != "fork", own)
        return Cost(0.05 * sum(request.name == "load" for request in since))

    def without_x(_process, request):
        if request.name == "load" and request.source.name == "x":
            raise CaseFailure("failed", "not here")

    builds = [FakeBuild(cost=cost) for _ in range(2)]
    further = [FakeBuild(cost=cost, mishap=without_x)]
    run = ab(*builds, "xy", launcher, further=further)
    assert verdicts(run)["y", "after (3)"] == "same"


def test_a_build_that_fails_later_costs_the_others_nothing():
    starts = []

    def mishap(_process, request):
        starts.extend([request] if request.name == "warm_up" else [])
        if len(starts) > 2 and request.name == "time":
            raise CaseFailure("crashed", "a segfault")

    run = ab(taking(0.001), taking(0.001, mishap=mishap), further=[taking(0.0011)])
    assert list(verdicts(run).values()) == ["broken", "slower"]
    assert len(run.after.results[0].rounds) == 2
    assert "after (3)" in formats.text(from_turns.comparison(run, 0.02), "html", aligned=False)


def test_the_columns_share_one_error_budget():
    wrong = 0
    for seed in range(40):
        first, second, *others = (taking(0.1, parent_luck=0.03) for _ in range(5))
        launcher = FakeLauncher(generator=random.Random(seed))
        run = ab(first, second, launcher=launcher, rounds=10, margin=0.001, further=others)
        wrong += bool({"faster", "slower"} & set(verdicts(run).values()))
    assert wrong <= 3


def test_a_resumed_comparison_spends_its_rounds_on_the_undecided_builds():
    run = four(rounds=7)
    assert verdicts(run)["x", "d"] == "unsure"
    earlier = len(run.after.results[0].rounds)
    for side in run.sides:
        side.settings = replace(side.settings, rounds=200)
    run = four(run=run)
    quick, noisy = (len(run.sides[side].results[0].rounds) - earlier for side in (1, 3))
    assert verdicts(run)["x", "d"] == "same" and 2 * quick < noisy


def test_every_format_names_the_builds():
    comparison = from_turns.comparison(four(), 0.02)
    lines = table.as_markdown(comparison).splitlines()
    assert re.search(r"\| 1\.11\dx \(1\.\d+ to 1\.\d+\) \*\*faster\*\* \|", "".join(lines))
    assert lines[0] == "**2 faster, 2 slower, 2 same, 0 unsure**; each build against old"
    assert lines[2] == r"| model | task | old | a | `b\|@c` | d |"
    assert [line.count("**") for line in lines[4:7]] == [4, 4, 0]
    assert any(line.startswith("- a: 2 faster, 0 slower, 0 same, 0 unsure; geo") for line in lines)

    document = json.loads(table.as_json(comparison))
    assert [build["label"] for build in document["builds"]] == ["old", "a", "b|@c", "d"]
    assert document["geometric_mean"] is None and len(document["rows"]) == 6
    assert (
        Gate(["slower"])
        .verdict_on(comparison)[1][0]
        .startswith("gate failed: x vjp on b|@c: slower")
    )
    page, csv, benchstat = (
        formats.text(comparison, f, False) for f in ("html", "csv", "benchstat")
    )
    assert "Speedup over the builds" in page and page.count("<figure>") == 2
    assert csv.count("b|@c") == 2 and benchstat.count("\nrun: ") == 4
    assert table.as_classic(comparison).count("| model |") == 3
