"""Statements and grids through `ab`, `run`, the files and the reports."""

import csv
import io
import json

import pytest
from commands import LIGHT, forked, models, refusal, tool
from hypothesis import given
from hypothesis import strategies as st

import autograd_bench
from autograd_bench.errors import InputError
from autograd_bench.plan import grids
from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.results.reading import read

SIDES = ("--before-env", "FACTOR=1", "--after-env", "FACTOR=2")
SETUP = "import os, time; x = torch.ones(n, requires_grad=True); factor = int(os.environ['FACTOR'])"


def test_two_builds_on_statements(tmp_path):
    statements = ["x.detach()", "x * factor", "time.sleep(0.001 * factor**3) or 1 | 2"]
    flags = [word for code in statements for word in ("--stmt", code)]
    output = tmp_path / "ab.txt"
    done = tool(
        *("ab", *SIDES, *flags, "--setup", SETUP, "--set", "n=8", *LIGHT, "--rounds", 6),
        *("--output", output, "--format", "json", "--fail-on", "differs"),
    )
    quick, different, asleep = rows = json.loads(done.stdout)["rows"]
    assert [(row["model"], row["task"]) for row in rows] == [(s, "statement") for s in statements]
    assert quick["speedup"] and (different["verdict"], asleep["verdict"]) == ("differs", "slower")
    assert (done.returncode, "gate failed: x * factor statement: differs" in done.stderr) == (
        1,
        True,
    )
    assert read(output) == read(output.with_suffix(".json"))


def test_one_builds_statements_are_ranked_against_the_first():
    naps = [f"time.sleep({seconds}) or x + {seconds}" for seconds in (0.004, 0.03, 0.0005)]
    options = {"setup": "import time; x = torch.ones(2)", "rounds": 6, "num_threads": 1, "gpu": -1}
    found = forked(lambda: autograd_bench.ab(stmt=naps, **options))
    assert [(row["model"], row["verdict"]) for row in found.rows] == [
        (naps[1], "slower"),
        (naps[2], "faster"),
    ]
    text = found._repr_markdown_()
    assert (
        "against the first statement, time.sleep(0.004)" in text and "| the first | this |" in text
    )
    assert (
        text.index(naps[2]) < text.index(naps[1]) and "its value is not that of the first" in text
    )
    assert not [warning for warning in found.warnings if "itself" in warning]


def test_a_grid_reaches_the_worker_and_every_format(tmp_path, cli):
    check = "assert (x.dtype, torch.get_num_threads()) == (dtype, expected)"
    setup = (
        "x = torch.ones(n); expected = torch.get_num_interop_threads(); y = torch.ones(expected)"
    )
    axes = ("--grid", "n=8,64", "--grid", "dtype=float32,bfloat16", "--grid", "threads=1,2")
    file = tmp_path / "ab.json"
    done = tool(
        "ab",
        "--stmt",
        check,
        "--setup",
        setup,
        *axes,
        "--gpu",
        -1,
        "--num-iters",
        1,
        "--output",
        file,
    )
    assert "| model | task | n | dtype | threads | speedup |" in done.stdout
    assert "| statement | 64 | bfloat16 | 2 |" in done.stdout
    rows = json.loads(cli("compare", file, "--format", "json").stdout)["rows"]
    points = [row["parameters"] for row in rows]
    assert (len(points), points[-1]) == (7, {"n": 64, "dtype": "bfloat16", "threads": 2})
    assert [result.inputs for result in read(file).after.results] == [
        "{dtype}[{n}], {dtype}[{threads}]".format(**point) for point in points
    ]
    assert len(json.loads(cli("report", file, "--format", "bencher").stdout)) == 7
    lines = list(csv.DictReader(io.StringIO(cli("report", file, "--format", "csv").stdout)))
    assert lines[0]["parameters"] == "n=8 dtype=float32 threads=2"
    assert cli("report", file, "--format", "html").stdout.count("<figure>") == 3


def test_one_pass_of_a_model_on_a_grid_and_its_explanation(tmp_path):
    flags = (*models("sound.py", "cubes"), "--grid", "n=2,30", *LIGHT, "--format", "json")
    done = tool("run", *flags, "--task-filter", "forward,backward,vjp", "--num-iters", 1)
    calls = {
        (r["task"], r["parameters"]["n"]): r["operator_calls"]
        for r in json.loads(done.stdout)["rows"]
    }
    assert len(calls) == 6
    assert 0 < calls["forward", 2] < calls["forward", 2] + calls["backward", 2] <= calls["vjp", 2]
    done = tool("explain", "--stmt", "x.sin()", "--setup", "x = torch.ones(3)", *LIGHT)
    assert "| aten::sin | 1 |" in done.stdout and "forward pass" not in done.stdout


def planned(**flags):
    selection = Selection(**flags)
    return [
        case
        for job in plan_jobs(selection, choose_workloads(selection), "cpu")
        for case in job.cases
    ]


def test_single_passes_and_statements_run_only_when_named():
    for flags in ({}, {"run_slow_tasks": True}, {"task_filter": "*"}):
        assert not {case.task for case in planned(**flags)} & {"forward", "backward", "statement"}
    assert len(planned(task_filter="backward")) == 9
    assert {case.task for case in planned(suite="overhead", run_slow_tasks=True)} == {"statement"}


def test_an_axis_multiplies_only_the_models_that_have_it():
    cases = planned(
        model_filter="detach,scalar_chain",
        task_filter="vjp,statement",
        grid=["n=1,2"],
        api="autograd",
    )
    assert [str(case.row) for case in cases] == [
        "scalar_chain vjp",
        "detach [n=1] statement",
        "detach [n=2] statement",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--stmt", "x +"], "--stmt 'x +' does not parse"),
        (["--stmt", "return 1"], "does not parse"),
        (
            ["--stmt", "1", "--setup", "a\nb ="],
            "--setup 'a\\nb =' does not parse as Python: invalid syntax in line 2",
        ),
        (["--stmt", " "], "--stmt is empty"),
        (["--setup", "x = 1"], "give that with --stmt"),
        (["--stmt", "1", "--model", "detr"], "leave out --model"),
        (["--grid", "n"], "NAME=A,B,C"),
        (["--grid", "n=1", "--grid", "n=2"], "axis n twice"),
        (["--grid", "dtype=float32,half"], "--grid dtype: invalid choice 'half'"),
        (["--grid", "threads=0"], "--grid threads"),
        (
            [
                "--grid",
                "a=" + ",".join(map(str, range(17))),
                "--grid",
                "b=" + ",".join(map(str, range(16))),
            ],
            "272 points, and the most is 256",
        ),
        (["--metric", "instructions", "--num-threads", 2], "one thread"),
    ],
)
def test_bad_usage_gets_one_line_before_any_work(cli, flags, cause):
    assert cause in refusal(cli("ab", *flags))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"grid": ["size=1"]}, "no selected model has"),
        ({"grid": ["batch=1"], "set": ["batch=2"]}, "both"),
    ],
)
def test_an_axis_has_to_be_a_free_parameter(flags, cause):
    with pytest.raises(InputError, match=cause):
        planned(**flags)


LITERALS = st.one_of(st.integers(), st.text(max_size=4), st.tuples(st.integers(), st.booleans()))


@given(st.lists(LITERALS, min_size=1, max_size=5))
def test_an_axis_reads_the_same_from_text_as_from_python(values):
    typed = grids.axes_of(["n=" + ",".join(map(repr, values))], {})
    assert typed == grids.axes_of([], {"n": values})


def test_an_axis_takes_tuples_beside_words_and_values_with_one_label_keep_their_rows():
    cases = planned(stmt=["v"], grid=["v=(2,3),(4,5),auto,1,'1'"])
    labels = [case.row.place for case in cases]
    assert labels == ["v=(2, 3)", "v=(4, 5)", "v=auto", "v=1", "v='1'"]


def test_work_that_grows_from_call_to_call_gets_no_time():
    flags = ("--setup", "x = torch.ones(2); log = []", *LIGHT, "--num-iters", 1, "--format", "json")
    done = tool("run", *flags, "--stmt", "log.append(0); [x + x for _ in log]")
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["status"], row["seconds"]) == ("failed", None) and "grows" in row["message"]
