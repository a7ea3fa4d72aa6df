"""`bisect` through releases and lists of builds."""

import json

import pytest
from commands import LIGHT, refusal, tool
from hypothesis import given
from hypothesis import strategies as st
from indexes import wheel

from autograd_bench.bisection.over_builds import suspects
from autograd_bench.builds import store


@given(st.integers(2, 70), st.data())
def test_the_suspects_hold_the_culprit_and_only_skipped_builds_beside_a_bad_one(count, data):
    culprit = data.draw(st.integers(1, count - 1))
    skipped, tried = data.draw(st.sets(st.integers(1, count - 1))) - {count - 1}, []

    def mark_of(position, _left):
        tried.append(position)
        return "skip" if position in skipped else "bad" if position >= culprit else "good"

    bad, *others = found = suspects(list(range(count)), mark_of)
    assert culprit in found and bad >= culprit and set(others) <= skipped
    assert len(set(tried) - skipped) <= count.bit_length() + len(skipped)
    assert len(tried) == len(set(tried)) and not {0, count - 1} & set(tried)


def test_the_first_release_with_other_values_is_found_and_only_those_tried_are_installed(index):
    for minor in range(8):
        wheel(index.folder, f"9.{minor}.0", source=f"SCALE = {1 + (minor >= 3)}")
    case = ("--setup", "import release", "--stmt", "release.SCALE * torch.ones(3)", *LIGHT)
    command = ("bisect", "--good", "torch==9.0.0", "--bad", "torch==9.7.0", *case)
    done = tool(*command, "--format", "json")
    found = json.loads(done.stdout)
    assert (found["build"], found["commit"], done.returncode) == ("torch==9.3.0", None, 0)
    assert [step["build"][-3] for step in found["steps"]] == list("7423")
    assert found["rows"][0]["verdict"] == "differs" and found["rows"][0]["summary"]
    assert sorted(entry.torch[2] for entry in store.entries("release").values()) == list("02347")

    again = tool(*command)
    assert (
        again.stdout.startswith("First bad build: torch==9.3.0\n") and "trying" not in again.stderr
    )


def test_a_build_that_cannot_be_installed_is_skipped(index):
    for version, scale in (("9.0", 1), ("9.2", 2)):
        wheel(index.folder, version, source=f"SCALE = {scale}")
    case = ("--setup", "import release", "--stmt", "release.SCALE * torch.ones(3)", *LIGHT)
    done = tool("bisect", "--builds", "torch==9.0, torch==9.1,new=torch==9.2", *case)
    assert done.returncode == 1 and done.stdout.startswith("The first bad build is one of these 2")
    assert "- torch==9.1 (cannot install torch==9.1: the index has no" in done.stdout
    assert "The table is of new against the good end, torch==9.0." in done.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give the ends with --good and --bad"),
        ("--good v1 --bad v2", "need --repo and --build-command"),
        ("--good v1 --bad v2 --repo .", "needs --repo and --build-command"),
        ("--good torch==2.9.1 --bad git:main", "both NAME==VERSION or both git:REV"),
        ("--good torch==2.9.1 --bad torch==2.9.1", "a later version"),
        ("--builds torch==2.9.1", "two or more"),
        ("--builds a,b --good a", "takes the place of"),
        ("--builds torch==1,nowhere,torch==2", "no build at 'nowhere'"),
    ],
)
def test_bad_usage_gets_one_line(index, cli, flags, cause):
    assert cause in refusal(cli("bisect", *flags.split()))
