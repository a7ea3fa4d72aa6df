"""`bisect`: its marks, its handling of a real git checkout, and a search through a real torch."""

import math
import random
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest
from commands import DATA, ROOT, is_gone, refusal, wait_until
from factories import paired_run
from histories import commit, git, linear

from autograd_bench.bisection import commits, marks, state
from autograd_bench.bisection import outcome as render
from autograd_bench.bisection.checkout import Checkout
from autograd_bench.errors import InputError

SLOWDOWN = -math.log(1.1)


def sampled_until(decide, truth, generator, spread=0.03):
    logs = []
    while True:
        logs.append(truth + spread * (generator.expovariate(1) - 1))
        if outcome := decide(paired_run({"a": logs})):
            return outcome


def test_no_step_goes_wrong_under_skewed_noise_and_each_builds_own_luck():
    generator, wrong = random.Random(0), 0
    for _ in range(40):
        symptom = sampled_until(marks.symptom_of, SLOWDOWN, generator)
        for truth, expected in [(0, "good"), (SLOWDOWN, "bad")] * 3:
            lucky = truth + generator.uniform(-0.01, 0.01)
            found = sampled_until(lambda run, s=symptom: marks.mark(run, s), lucky, generator)
            wrong += found != expected
    assert wrong == 0


def slower():
    return marks.symptom_of(paired_run({"a": [SLOWDOWN + 0.001 * (n % 2) for n in range(8)]}))


def test_a_commit_is_not_marked_on_few_or_scattered_rounds():
    assert marks.mark(paired_run({"a": [SLOWDOWN] * 2}), slower()) is None
    assert marks.mark(paired_run({"a": [0.2, -0.3] * 5}), slower()) is None


def test_a_commit_with_half_of_the_slowdown_gets_a_mark_too():
    assert sampled_until(lambda run: marks.mark(run, slower()), SLOWDOWN / 2, random.Random(0))


def test_ends_that_are_alike_or_faster_have_no_symptom():
    run = paired_run({"same": [0.001, -0.001] * 4, "faster": [0.2, 0.21] * 4})
    assert (marks.symptom_of(run), marks.is_no_worse(run)) == (None, True)
    assert not marks.is_no_worse(paired_run({"unsure": [0.2, -0.2] * 4}))


def ending(status, message=None, rounds=8):
    run = paired_run({"a": [0.0] * rounds})
    run.after.results[0].status, run.after.results[0].message = status, message
    del run.before.readings[rounds:]
    return run


def test_only_the_same_breakage_is_bad_and_a_late_one_needs_patience():
    symptom = marks.symptom_of(ending("failed", "KeyError in a.py, line 7", rounds=2))
    by_mark = {
        "bad": [ending("failed", "KeyError in a.py, line 12")],
        "skip": [ending("failed", "TypeError in a.py, line 7"), ending("crashed")],
        None: [ending("ok", rounds=5)],
        "good": [ending("ok", rounds=6)],
    }
    for expected, runs in by_mark.items():
        assert {marks.mark(run, symptom) for run in runs} == {expected}
    assert marks.mark(ending("crashed"), slower()) == "skip"


@pytest.fixture
def repo(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    linear(folder, 9)
    return folder


def assert_at_home(repo):
    assert git(repo, "status", "--short", "--branch", "--untracked-files=no") == "## work"
    assert not (repo / ".git" / "BISECT_START").exists()


def narrowed(repo, culprit, skipped=(), good="work~8"):
    def mark_of(commit, _left):
        assert checkout.build(commit, "cp number built", repo / "log") == 0
        number = int((repo / "built").read_text())
        return "skip" if number in skipped else "bad" if number >= culprit else "good"

    with Checkout(repo) as checkout:
        ends = checkout.commit(good), checkout.commit("work")
        found = commits.suspects(checkout, *ends, mark_of)
    assert_at_home(repo)
    return [int(suspect.subject) for suspect in found]


@pytest.mark.parametrize(
    ("culprit", "skipped", "suspects"),
    [(1, [], [1]), (8, [], [8]), (7, [4, 5], [7]), (5, [4, 5], [6, 5, 4]), (8, [7], [8, 7])],
)
def test_the_search_names_the_commit_or_the_range(repo, culprit, skipped, suspects):
    assert narrowed(repo, culprit, skipped) == suspects


def test_a_good_end_on_a_release_branch(repo):
    git(repo, "switch", "--create", "release", "work~6")
    commit(repo, "2", {"notes": ""})
    git(repo, "switch", "work")
    assert narrowed(repo, culprit=3, good="release") == [3]
    for skipped in ([], [2]):
        with pytest.raises(InputError, match="common ancestor"):
            narrowed(repo, culprit=1, skipped=skipped, good="release")
    assert_at_home(repo)


def test_between_neighbours_there_is_nothing_to_try(repo):
    with Checkout(repo) as checkout:
        good, bad = checkout.commit("HEAD~4"), checkout.commit("HEAD~3")
        assert commits.suspects(checkout, good, bad, mark_of=None) == [bad]


def test_a_checkout_that_is_moved_meanwhile_gives_no_mark_and_loses_no_commit(repo, said):
    command = "git -c user.name=a -c user.email=a@a commit --allow-empty -m Mine"
    with pytest.raises(InputError, match="moved"), Checkout(repo) as checkout:
        checkout.build(checkout.commit("HEAD~3"), command, repo / "log")
    assert said[0].endswith(" Mine")
    assert_at_home(repo)


def test_a_generated_file_that_an_older_commit_tracks_is_saved_and_stops_nothing(repo, said):
    commit(repo, "Track it", {"notes": "old"})
    git(repo, "rm", "notes")
    commit(repo, "Ignore it", {".gitignore": "notes"})
    (repo / "notes").write_text("precious")
    with Checkout(repo) as checkout:
        assert checkout.build(checkout.commit("HEAD~"), "grep old notes", repo / "log") == 0
    (saved,) = checkout.store.glob("untracked-*/notes")
    assert saved.read_text() == "precious" and str(saved.parent) in said[0]
    assert_at_home(repo)


def test_what_changes_during_a_search_is_kept_as_a_patch(repo):
    with Checkout(repo) as checkout:
        checkout.build(checkout.commit("HEAD~3"), "echo precious > number", repo / "log")
    assert_at_home(repo)
    (patch,) = checkout.store.glob("*.patch")
    assert "+precious" in patch.read_text()


BUILDS_FOREVER = """
import signal, sys
from pathlib import Path
from autograd_bench.bisection.checkout import Checkout
signal.signal(signal.SIGINT, signal.default_int_handler)
repo = Path(sys.argv[1])
with Checkout(repo) as checkout:
    checkout.build(checkout.commit("HEAD~3"), "touch begun; sleep 600 & wait", repo / "log")
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_checkout_comes_back_from_a_stopped_search(repo, how):
    command = [sys.executable, "-c", BUILDS_FOREVER, repo]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as process:
        searcher = psutil.Process(process.pid)
        wait_until(lambda: (repo / "begun").exists() and len(searcher.children(True)) == 2)
        build = searcher.children(recursive=True)
        with pytest.raises(InputError, match="still runs"), Checkout(repo):
            pass
        process.send_signal(how)
    if how == signal.SIGKILL:
        for member in build:
            member.kill()
        wait_until(lambda: all(map(is_gone, build)))
        with Checkout(repo) as checkout:
            assert checkout.commit("HEAD").subject == "8"
    assert all(map(is_gone, build))
    assert_at_home(repo)


@pytest.mark.parametrize(
    ("spoil", "flags", "cause"),
    [
        ("echo 9 > number", [], "uncommitted changes, as in number"),
        ("git bisect start", [], "end it with git bisect reset"),
        ("rm -rf .git", [], "not a git repository"),
        ("", ["--good", "absent"], "has no commit 'absent'"),
        ("", ["--good=--all"], "has no commit '--all'"),
        ("", ["--good", "work"], "the same commit"),
        ("", ["--good", "work", "--bad", "work~2"], "swap them"),
        ("", ["--model", "repo/number:getter"], "would change with each commit"),
    ],
)
def test_bad_usage_gets_one_line_and_touches_nothing(cli, repo, spoil, flags, cause):
    subprocess.run(spoil, shell=True, cwd=repo, capture_output=True, check=True)
    before = (repo / "number").read_text()
    ends = ("--good", "work~8", "--bad", "work", "--build-command", "false")
    assert cause in refusal(cli("bisect", "--repo", repo, *ends, *flags))
    assert (repo / "number").read_text() == before


def test_a_stored_search_opens_and_a_range_names_each_commit(tmp_path):
    stored = state.load(shutil.copy(DATA / "search-1.json", tmp_path / "search.json"))
    assert (stored.symptom.verdict, stored.symptom.case.model) == ("slower", "ppl_simple_reg")
    by_mark = {judgement.mark: hash_ for hash_, judgement in stored.judgements.items()}
    titles = {"bad": "Thank @name", "skip": "Break it"}
    suspects = [state.Candidate(by_mark[mark], title) for mark, title in titles.items()]
    good, run = state.Candidate("0" * 40, ""), paired_run({"a": [SLOWDOWN] * 8})
    text = render.as_markdown(render.Outcome(good, suspects, stored, run), aligned=False)
    assert text.startswith("The first bad commit is one of these 2")
    assert f"- {by_mark['bad']} `Thank @name" in text and "its build exited with 1" in text


def test_a_good_mark_counts_the_followed_cases_own_rounds():
    symptom = marks.symptom_of(ending("failed", "KeyError", rounds=2))
    run = ending("ok", rounds=5)
    run.before.readings = ending("ok", rounds=8).before.readings  # other models are further on
    assert marks.mark(run, symptom) is None


def test_ends_that_differ_only_in_allocation_are_not_called_alike():
    run = paired_run({"a": [0.001, -0.001] * 4})
    assert marks.describe_hidden_cost(run) is None
    run.after.settings = replace(run.after.settings, allocator="retain")
    run.before.results[0].allocated_bytes, run.after.results[0].allocated_bytes = 2**20, 2**22
    assert not marks.is_no_worse(run)


def test_where_the_ends_counts_differ_a_count_marks_a_commit_that_its_time_does_not_deny():
    def with_calls(logs, calls):
        run = paired_run({"a": logs})
        run.before.results[0].operator_calls, run.after.results[0].operator_calls = 4232, calls
        return run

    symptom = marks.symptom_of(with_calls([SLOWDOWN, SLOWDOWN + 0.001] * 4, 5150))
    commits = [([SLOWDOWN], 5150), ([0.01], 4232), ([0.01], 5150), ([SLOWDOWN], 4400)]
    found = [marks.mark_by_count(with_calls(*each), symptom) for each in commits]
    assert found == ["bad", "good", None, None]


def test_a_row_that_is_slower_when_the_budget_ends_is_not_still_unsure():
    run = paired_run({"a": [SLOWDOWN + error for error in (0.05, -0.05) * 5]})
    assert marks.symptom_of(run) is None
    assert marks.symptom_of(run, is_last_chance=True).verdict == "slower"
    assert marks.mark_when_time_is_up(run, slower()) == "bad"


def test_a_submodule_that_cannot_follow_the_commit_stops_the_search(repo, tmp_path):
    (library := tmp_path / "library").mkdir()
    linear(library, 1)
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", library, "library")
    git(repo, "update-index", "--cacheinfo", f"160000,{'1' * 40},library")
    git(repo, "commit", "--message", "A commit that nobody has")
    git(repo, "commit", "--all", "--message", "The one that is there")
    with pytest.raises(InputError, match="submodule library"), Checkout(repo) as checkout:
        checkout.build(checkout.commit("HEAD~"), "true", repo / "log")
    assert_at_home(repo)
