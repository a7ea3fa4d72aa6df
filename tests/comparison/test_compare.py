"""What `compare` prints."""

import json
import os
from dataclasses import replace

import pytest
from commands import DATA, fresh_tool, refusal, rows_of
from factories import STEADY, paired_run, result, run, save, steady
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from autograd_bench.comparison import saved_times
from autograd_bench.comparison.table import as_markdown
from autograd_bench.markdown import printable
from autograd_bench.privacy import without_folders

NOISY = (1.0, 1.2, 0.9, 1.1, 0.8, 1.0, 1.3, 0.95)
CRASH = {"status": "crashed", "message": "killed by SIGSEGV"}


@pytest.fixture
def compare(cli, tmp_path):
    def of(before, after, *flags):
        save(before, tmp_path / "before.txt")
        save(after, tmp_path / "after.txt")
        return cli("compare", *flags)

    return of


def test_the_whole_table(compare):
    before = run(
        steady("level", 0.002),
        steady("gains", 0.5, api="func"),
        steady("loses", 0.00025),
        result("noisy", NOISY),
        steady("breaks", 1.0),
        result("mends", **CRASH),
        steady("leaves", 1.0),
    )
    after = run(
        steady("level", 0.002),
        steady("gains", 0.25, api="func"),
        steady("loses", 0.0003),
        result("noisy", NOISY),
        result("breaks", **CRASH),
        steady("mends", 1.0),
        digest="ba9876543210",
    )
    done = compare(before, after, "--budget", 0)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == (DATA / "comparison.md").read_text()


def test_the_classic_format_has_seven_columns_and_reads_back(compare, cli):
    before = run(result("a", [1.0, 3.0]), result("b", [1.0, 1.0], api="func"))
    done = compare(before, run(result("a", [1.0, 1.0])), "--format", "classic", "--out", "both.md")
    assert done.stdout.splitlines() == [
        "| model | task | speedup | mean (before) | var (before) | mean (after) | var (after) |",
        "| -- | -- | -- | -- | -- | -- | -- |",
        "| a | vjp | 2.0 | 2.0 | 2.0 | 1.0 | 0.0 |",
        "| b | functorch vjp | None | 1.0 | 0.0 | None | None |",
    ]
    again = cli("compare", "both.md", "--format", "json")
    assert [(row["speedup"], row["verdict"]) for row in rows_of(again).values()] == [
        (2.0, "unsure"),
        (None, "unpaired"),
    ]
    assert "one process's numbers" in json.loads(again.stdout)["advice"]


def test_json_rows_and_the_threshold(compare):
    sides = run(steady("a", 1.04)), run(steady("a", 1.0))
    row = rows_of(compare(*sides, "--format", "json"))["a"]
    assert row["low"] < row["speedup"] == pytest.approx(1.04) and row["speedup"] < row["high"]
    assert (row["task"], row["api"], row["verdict"]) == ("vjp", "autograd", "faster")
    assert rows_of(compare(*sides, "--format", "json", "--threshold", 5))["a"]["verdict"] == "same"


def test_more_rows_widen_each_interval():
    def width(rows):
        side = run(*(steady(f"model{index}", 1.0) for index in range(rows)))
        low, high = saved_times.comparison(side, side, 0.02).rows[0].bounds
        return high - low

    assert width(76) > 2 * width(1)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"size": "classic"}, "size small before, classic after"),
        ({"device": "cuda"}, "device cpu before, cuda after"),
        ({"dtype": "float64"}, "dtype float32 before, float64 after"),
        ({"version": 2}, "version 1 before, 2 after"),
        ({"parameters": {"batch": "8"}}, "parameters default before, batch=8 after"),
    ],
)
def test_unlike_cases_do_not_pair(compare, change, note):
    done = compare(run(steady("a", 1.0)), run(steady("a", 2.0, **change)), "--format", "json")
    row = rows_of(done)["a"]
    assert (row["verdict"], row["speedup"], row["note"]) == ("unpaired", None, note)


BASE = run(steady("a", 1.0))


@pytest.mark.parametrize(
    ("after", "warning"),
    [
        (run(steady("a", 1.0), threads=1), "different threads: 2 before, 1 after"),
        (run(steady("a", 1.0), threads=8), "after: 8 threads share 4 cores"),
        (run(steady("a", 1.0), load=1.5), "after: other processes kept 1.5 cores busy"),
        (
            replace(BASE, machine=replace(BASE.machine, id="ffff")),
            "hashes to ab12) before, Some CPU",
        ),
        (replace(BASE, machine=replace(BASE.machine, governor="powersave")), "is powersave"),
        (replace(BASE, build=replace(BASE.build, build_type="Debug")), "after: torch is a debug"),
        (run(steady("a", 1.0), steady("a", 1.0, task="jvp")), "timed different tasks of a"),
        (replace(BASE, finished=False), "after: the run was interrupted"),
        (
            replace(BASE, readings=[replace(r, throttled_seconds=0.3) for r in BASE.readings]),
            "throttled the run for 30% of the time",
        ),
    ],
)
def test_what_spoils_a_comparison_is_named_with_its_figure(compare, after, warning):
    done = compare(BASE, after)
    assert warning in done.stdout and warning in done.stderr


def test_a_machine_that_moved_gives_no_verdict_and_points_to_ab(compare):
    done = compare(BASE, run(steady("a", 1.2, control=[1.2e-3] * len(STEADY))), "--format", "json")
    assert rows_of(done)["a"]["verdict"] == "unsure"
    assert "speed changed by 20%" in done.stderr and "autograd-bench ab" in done.stderr


def test_sharing_the_cores_in_one_run_gives_no_verdict(compare):
    sides = run(steady("a", 1.0), threads=4), run(steady("a", 1.8), threads=4, load=1.5)
    assert rows_of(compare(*sides, "--format", "json"))["a"]["verdict"] == "unsure"


def test_one_round_gives_a_ratio_and_no_interval(compare):
    done = compare(run(result("a", [2.0])), run(result("a", [1.0])))
    assert "| a | vjp | 2.00x |  | unsure |" in done.stdout
    assert "--rounds 5 or more" in done.stdout


def test_the_wrong_number_of_sides_is_refused(compare, cli, tmp_path):
    compare(BASE, BASE)
    save(paired_run({"a": [0.0, 0.1]}), tmp_path / "ab.json")
    assert "before.txt is not in this user's cache" in refusal(cli("compare", "before.txt"))
    assert "holds one run" in refusal(cli("compare", "before.txt", "--budget", 0))
    assert "give it alone" in refusal(cli("compare", "before.txt", "ab.json"))
    assert "cannot read absent.txt" in refusal(cli("compare", "--bef", "absent.txt"))
    assert "would overwrite the results" in refusal(cli("compare", "--output", "after.json"))


@given(st.text(st.sampled_from([*"ab_*`|\\<>[]()&@#~$!: \n\x1b", "é"]), min_size=1, max_size=12))
def test_a_users_text_stays_text(text):
    text = f"a{text}a"
    sides = run(steady(text, 1.0)), run(result(text, status="failed", message=text))
    rendered = as_markdown(saved_times.comparison(*sides, 0.02))
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(rendered)
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    assert len(cells) == 8
    for parts, expected in ((cells[0], text), (cells[-1], f"failed: {text}")):
        for part in parts:
            assert part.type == "code_inline" or (part.type == "text" and "@a" not in part.content)
        assert "".join(part.content for part in parts) == without_folders(printable(expected))


def test_text_survives_a_shell_without_a_locale(tmp_path):
    name = "modèle\N{ZERO WIDTH JOINER}1"
    table = save(run(steady(name, 2e-4)), tmp_path / "run.json")
    bare = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = fresh_tool("compare", table, table, env=bare, encoding="utf-8")
    assert f"| {name} |" in done.stdout and "200 µs" in done.stdout


def test_runs_under_different_allocators_get_no_verdict_and_a_way_to_one(cli, tmp_path):
    before, after = run(steady("a", 2.0)), run(steady("a", 1.0))
    after.settings = replace(after.settings, allocator="retain")
    files = save(before, tmp_path / "before.json"), save(after, tmp_path / "after.json")
    done = cli("compare", *files, "--format", "json", "--fail-on", "slower")
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["verdict"], row["low"], row["speedup"]) == ("unsure", None, pytest.approx(2))
    assert "make the after run again with --allocator system" in done.stderr
    assert done.returncode == 3 and done.stderr.count(
        "give both runs --allocator system. Cleared 0"
    )
