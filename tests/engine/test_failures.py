"""A failure is a row that names its cause, and the run goes on."""

import pytest
from commands import LIGHT, models, rows_of, tool
from releases import needs_fused_attention

EXPECTED = {
    "raises": ("failed", "faulty.py, line 21: ValueError: no data in ~/data"),
    "segfaults": ("crashed", "killed by SIGSEGV"),
    "hangs": ("timeout", "limit of 8 s (--timeout)"),
    "eats_memory": ("out-of-memory", "past the limit of 1 GiB (--max-memory)"),
    "exits": ("failed", "SystemExit: 3"),
    "not_finite": ("wrong", "NaN or infinite"),
    "returns_nothing": ("failed", "must return (function, inputs)"),
}


@pytest.fixture(scope="module")
def mixed_run():
    getters = models("faulty.py", *EXPECTED, "prints_junk", "good")
    limits = ("--timeout", 8, "--max-memory", "1G", "--num-iters", 1)
    return tool("run", *getters, "--task-filter", "vjp", *LIGHT, *limits, "--format", "json")


@pytest.mark.parametrize("model", EXPECTED)
def test_each_failure_names_its_cause(mixed_run, model):
    row, (status, cause) = rows_of(mixed_run)[model], EXPECTED[model]
    assert (row["status"], row["seconds"]) == (status, None)
    assert cause in row["message"]


def test_the_other_rows_are_timed_and_the_run_counts_as_failed(mixed_run):
    for model in ("prints_junk", "good"):
        row = rows_of(mixed_run)[model]
        assert row["status"] == "ok"
        assert row["seconds"] != pytest.approx(1e-9)  # what the junk claims
    assert mixed_run.returncode == 1


def test_an_error_of_one_percent_in_a_tiny_derivative_is_wrong_even_under_dropout():
    flags = ("--task-filter", "vjp,jvp", "--num-iters", 0, "--gpu", -1, "--format", "json")
    done = tool("run", *models("faulty.py", "misderived"), *flags)
    rows = rows_of(done, key="task")
    assert (rows["vjp"]["status"], rows["jvp"]["status"], done.returncode) == ("ok", "wrong", 1)
    assert "disagree: relative error of about 0.01" in rows["jvp"]["message"]


@needs_fused_attention
@pytest.mark.parametrize(("tasks", "status"), [("vjp,vhp", 0), ("vhp", 1)])
def test_unsupported_is_no_failure_unless_nothing_else_ran(tasks, status):
    flags = ("--quick", "--model-filter", "transformer", "--set", "attention=fused")
    done = tool("run", *flags, "--task-filter", tasks, "--num-iters", 0, *LIGHT, "--format", "json")
    row = rows_of(done, key="task")["vhp"]
    assert (row["status"], done.returncode) == ("unsupported", status)
    assert "flash_attention" in row["message"]
