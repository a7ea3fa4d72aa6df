"""The timed call is the one that a plain loop makes, whatever it is made of."""

import pytest
from commands import LIGHT, rows_of, tool

JSON = (*LIGHT[:4], "--format", "json")
COMPILED = """
import torch

def layer(device):
    return torch.compile(torch.nn.Linear(8, 8), backend="eager"), torch.rand(2, 8)

def test_layer(benchmark):
    module, x = layer(None)
    benchmark(module, x)
"""
CHANGING = """
import itertools, os
numbers = itertools.count()
scaled = torch.compile(lambda x, n: x * n, backend="eager", dynamic=False)
kind = torch.tensor if os.environ.get("AS_TENSOR") else int
x = torch.ones(4)
"""
REFRESHING = """
import os
class Refreshing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.long))
    def forward(self):
        if self.count % int(os.environ.get("EVERY", 50)) == 0:
            sum(range(20_000))
        self.count += 1
w = Refreshing()
"""


def one_row(*arguments, **options):
    (row,) = rows_of(tool(*arguments, *JSON, **options)).values()
    return row


@pytest.mark.parametrize(
    "flags",
    [
        ("--model", "test_it.py:layer", "--task-filter", "step"),
        ("--setup", "from test_it import layer; m, x = layer(0)", "--stmt", "m(x)"),
        ("--pytest", "test_it.py"),
    ],
    ids=["getter", "statement", "test"],
)
def test_a_compiled_module_is_timed_and_compiled_once(tmp_path, flags):
    (tmp_path / "test_it.py").write_text(COMPILED)
    row = one_row("run", *flags, "--rounds", 1, cwd=tmp_path)
    assert (row["status"], row["compilations"]) == ("ok", 1), row["message"]
    assert row["seconds"] < row["compile_seconds"] and "not timed" in row["message"]


def test_compilations_are_counted_and_are_no_part_of_the_time():
    flags = ("--setup", CHANGING, "--stmt", "scaled(x, kind(min(next(numbers), 5)))")
    row = one_row("ab", *flags, "--before-env", "AS_TENSOR=1", "--num-iters", 3, "--rounds", 1)
    assert (row["before_compilations"], row["after_compilations"]) == (1, 6)
    assert "compiling, which is not timed, took" in row["note"]


def test_compiled_code_is_ranked_against_eager_code():
    setup = "f = lambda x: x.sin() + 1; c = torch.compile(f, backend='eager'); x = torch.ones(4)"
    row = one_row("ab", "--setup", setup, "--stmt", "f(x)", "--stmt", "c(x)", "--num-iters", 3)
    assert row["speedup"] and (row["before_compilations"], row["after_compilations"]) == (0, 1)


def test_a_counter_is_not_put_back_so_the_work_that_it_governs_shows():
    flags = ("--setup", REFRESHING, "--stmt", "w()", "--threshold", 100)
    assert one_row("ab", *flags, "--after-env", "EVERY=1")["verdict"] == "slower"


def test_a_call_with_too_many_operators_loses_its_counts_and_keeps_its_time():
    flags = ("--setup", "x = torch.ones(1)", "--stmt", "for _ in range(400_000): x * x")
    row = one_row("run", *flags, "--num-iters", 1, "--max-memory", "1G")
    assert row["status"] == "ok" and row["seconds"] and row["operator_calls"] is None
    assert row["message"] == "no exact counts, as a call has over 100,000 operators"


def test_a_long_call_with_few_operators_keeps_its_counts_and_has_the_time_limit_for_each_call():
    flags = ("--setup", "import time", "--stmt", "time.sleep(0.7); torch.ones(4)")
    row = one_row("run", *flags, "--num-iters", 1, "--timeout", 2)
    assert (row["status"], row["peak_bytes"]) == ("ok", 16)


def test_a_call_that_cannot_be_profiled_keeps_its_status():
    code = "assert not torch.autograd._profiler_enabled()"
    row = one_row("run", "--stmt", code, "--num-iters", 1)
    assert row["status"] == "ok" and row["seconds"] and "no exact counts" in row["message"]


@pytest.mark.parametrize(("limit", "status"), [(10**9, "failed"), (40, "ok")])
def test_work_that_grows_is_refused_unless_it_starts_over(limit, status):
    code = f"x = torch.cat([x, x[:1]]) if len(x) < {limit} else x[:1].clone()"
    row = one_row("run", "--setup", "x = torch.ones(1)", "--stmt", code, "--num-iters", 1)
    assert row["status"] == status


def test_drawing_more_numbers_in_the_setup_is_not_taken_for_other_data():
    setup = "import os; x = torch.ones(3); 'MORE' in os.environ and torch.randint(9, ())"
    flags = ("--setup", setup, "--stmt", "torch.rand(3) * x", "--before-env", "MORE=1")
    row = one_row("ab", *flags, "--num-iters", 1)
    assert row["speedup"] and row["unchecked"] is None


def test_the_points_of_a_grid_on_one_build_are_ranked_against_the_first():
    flags = ("--stmt", "torch.ones(n)", "--grid", "n=1,4,16", "--num-iters", 1)
    done = tool("ab", *flags, *LIGHT)
    assert "against the first point, n=1" in done.stdout and "rebuilt" not in done.stderr
    assert "peak memory 16 B, was 4 B" in done.stdout and "64 B, was 4 B" in done.stdout
