"""`explain` names the function of the user's project that was edited."""

import json
import shutil
import sys

import fakes
import pytest
from commands import DATA, LIGHT, refusal, rows_of, tool
from histories import commit, git

from autograd_bench import markdown
from autograd_bench.engine.pool import Pool
from autograd_bench.explanation.measure import add_summaries

LIBRARY = """
import torch

class Solver:
    def step(self, x):
        x = x.sin()
        return x  # copies

    def solve(self, x):
        pass  # loops
        for _ in range(4):
            x = self.step(x)
        return Scale.apply(x)

class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient  # backward

def loss(x):
    x = x + 0  # wastes
    pass  # checks
    return Solver().solve(x).sum()
"""
BENCH = """
import library, torch
def model(device): return library.loss, torch.ones(3, requires_grad=True)
"""
EDITS = {
    "copies": ("return x.clone()", "Solver.step"),
    "loops": ("for _ in range(300): pass", "Solver.solve"),
    "backward": ("return gradient.t().t() * 2", "Scale.backward"),
    "checks": ("torch.testing.assert_close(x, x)", "loss"),
    "wastes": ("pass", "loss"),
}
CASE = ("--before", "git:work", "--model", "bench.py", "--task-filter", "step", *LIGHT)


def edited(folder, mark, code):
    """Returns the number of the line that was edited."""
    git(folder, "init", "--initial-branch", "work")
    commit(folder, "A library", {"library.py": LIBRARY, "bench.py": BENCH})
    lines = LIBRARY.splitlines()
    (index,) = [index for index, line in enumerate(lines) if line.endswith(f"# {mark}")]
    lines[index] = lines[index].removesuffix(lines[index].lstrip()) + code
    (folder / "library.py").write_text("\n".join(["# This moves every line.", *lines]))
    return index + 2


@pytest.mark.parametrize("mark", EDITS)
def test_the_first_sentence_names_the_edited_function_and_its_line(tmp_path, mark):
    code, name = EDITS[mark]
    line = edited(tmp_path, mark, code)
    row = rows_of(tool("explain", *CASE, "--rounds", 1, "--format", "json", cwd=tmp_path))["model"]
    assert row["summary"] == f"{name} (library.py, line {line}) was edited"
    first, *others = (cause for cause in row["causes"] if cause["kind"] == "source")
    assert first == row["causes"][0] and (first["file"], first["line"]) == ("library.py", line)
    # What a backward node does belongs to the forward line that made it.
    added = row["after_operator_calls"] - row["before_operator_calls"]
    assert (first["after"] - first["before"], others) == (added, [])


def test_ab_can_add_the_sentence_to_its_table_and_its_file(tmp_path):
    edited(tmp_path, "loops", "__import__('time').sleep(0.02)")
    done = tool("ab", *CASE, "--explain", "--rounds", 6, "--output", "ab.json", cwd=tmp_path)
    assert "model step: Solver.solve (library.py, line 11) was edited." in done.stdout
    tool("report", "ab.json", "--output", "page.html", cwd=tmp_path)
    assert "Solver.solve (library.py, line 11) was edited." in (tmp_path / "page.html").read_text()
    explained = tool("explain", "ab.json", cwd=tmp_path).stdout
    assert explained.startswith(
        "### Solver.solve (library.py, line 11) was edited\n\n- model step: slower"
    )
    saved = tool("compare", "ab.json", "--format", "json", cwd=tmp_path)
    assert json.loads(saved.stdout)["rows"][0]["summary"].startswith("Solver.solve")


def test_a_global_mode_that_an_edit_switches_on_is_the_cause(tmp_path):
    edited(tmp_path, "loops", "pass")
    with (tmp_path / "library.py").open("a") as library:
        library.write("\ntorch.autograd.set_detect_anomaly(True)")
    done = tool("explain", *CASE, "--rounds", 1, "--format", "json", cwd=tmp_path)
    summary = rows_of(done)["model"]["summary"]
    assert summary == "A global mode of torch differs: anomaly detection is now on"


@pytest.mark.parametrize(
    "flags",
    [
        ("--after", "git:HEAD", "--after", sys.executable),
        ("--compile", "eager", "--task-filter", "vjp"),
        pytest.param(
            ("--metric", "instructions"),
            marks=pytest.mark.skipif(not shutil.which("valgrind"), reason="needs Valgrind"),
        ),
    ],
    ids=["three builds", "compiled", "instructions"],
)
def test_ab_explains_a_changed_row_however_it_was_measured(tmp_path, flags):
    edited(tmp_path, "copies", "return 1.01 * x")
    done = tool("ab", *CASE, *flags, "--explain", "--rounds", 1, "--format", "json", cwd=tmp_path)
    assert json.loads(done.stdout)["rows"][-1]["summary"].startswith("The values differ")


def test_a_row_that_the_budget_left_no_time_to_explain_says_so():
    before, after = fakes.taking(0.01), fakes.taking(0.02)
    run = fakes.ab(before, after)
    with Pool(fakes.setup(), [before, after], launcher=fakes.FakeLauncher()) as pool:
        pool.descriptions = dict.fromkeys([before, after], fakes.DESCRIPTION)
        add_summaries(pool, fakes.jobs_of("a"), run, deadline=0)
    assert run.after.results[0].summary.startswith("The budget left no time to explain it")


def test_a_bracket_stays_outside_the_code_span_of_a_files_name():
    assert markdown.prose("clone (td/_td.py, line 2)") == "clone (`td/_td.py`, line 2)"


def test_one_run_alone_can_be_compared_saved_reported_and_explained(tmp_path):
    edited(tmp_path, "loops", "pass")
    tool("run", *CASE[2:], "--num-iters", 2, "--output", "before.txt", cwd=tmp_path)
    library = tmp_path / "library.py"
    library.write_text(library.read_text().replace("return x  # copies", "return 1.01 * x"))
    assert "1 differs" in tool("compare", "before.txt", "--output", "x.json", cwd=tmp_path).stdout
    assert "1 differs" in tool("report", "x.json", cwd=tmp_path).stdout
    for name in ("before.txt", "x.json"):
        explained = tool("explain", name, "--rounds", 1, cwd=tmp_path).stdout
        assert explained.startswith("### The values differ, and Solver.step (library.py, line 8)")
    other = tool("compare", "before.txt", "--model-filter", "function_*", cwd=tmp_path)
    assert "ab --before before.txt --suite overhead --model-filter 'function_*'" in refusal(other)


def test_the_flags_in_a_strangers_file_are_not_run(cli):
    assert "was not made by this user" in refusal(cli("explain", DATA / "format-3-paired.json"))
