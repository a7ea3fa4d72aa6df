"""`ab`, through real pairs of workers."""

import os
import signal
import subprocess
import sys
from itertools import groupby, pairwise
from pathlib import Path

import psutil
import pytest
from commands import (
    LIGHT,
    is_gone,
    models,
    refusal,
    rows_of,
    started,
    tool,
    wait_until,
)

from autograd_bench.engine import launch
from autograd_bench.results.reading import read

SIDES = ("--before-env", "SIDE=before", "--after-env", "SIDE=after")
BRIEFLY = (*LIGHT, "--task-filter", "vjp")


def ab(folder, getters, *flags):
    arguments = ("ab", *models("two_sided.py", *getters), *SIDES, *BRIEFLY, *flags)
    done = tool(*arguments, "--output", folder / "ab.txt", env=os.environ | {"LOGS": str(folder)})
    return done, read(folder / "ab.txt")


def log(folder, name):
    return [line.split() for line in (folder / name).read_text().splitlines()]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    # With so little memory the rounds come one after the other, and with two threads the sides do.
    flags = ("--rounds", 2, "--max-memory", "3G", "--num-threads", 2)
    flags += ("--allocator", "system")  # under which no pass is repeated out of order
    return folder, *ab(folder, ["logs_its_calls"], *flags)


def test_each_round_has_fresh_workers_with_one_hash_seed(logged):
    workers = list(dict.fromkeys(tuple(call[:3]) for call in log(logged[0], "calls")))
    last_two_rounds = [workers[-4:-2], workers[-2:]]
    for (side, _, seed), (other_side, _, other_seed) in last_two_rounds:
        assert side != other_side and seed == other_seed
    assert len({pid for _, pid, _ in workers[-4:]}) == 4
    assert workers[-4][2] != workers[-1][2]


def test_the_sides_take_turns_in_abba_order_and_never_compute_at_once(logged):
    folder, _, run = logged
    calls = log(folder, "calls")
    assert all(float(first[4]) <= float(second[3]) for first, second in pairwise(calls))
    old, new = (side.results[0].rounds[-1].slices for side in run.sides)
    turns = [len(list(turn)) for _, turn in groupby(call[0] for call in calls)]
    # Each inner turn is two slices.
    assert min(turns[-len(old) : -1]) >= 2 * min(map(len, old + new))


def test_compare_reads_the_saved_file_to_the_same_table(logged):
    folder, done, _ = logged
    assert done.returncode == 0
    assert "with `SIDE=<hidden f39>`" in done.stdout
    assert "the same files of torch: only their settings differ" in done.stdout
    for name in ("ab.txt", "ab.json"):
        assert tool("compare", folder / name).stdout == done.stdout


def test_the_waiting_side_is_frozen(tmp_path):
    ab(tmp_path, ["leaves_a_busy_thread"], "--rounds", 1, "--num-iters", 4)
    spins = log(tmp_path, "spins")
    # From a side's last calls, which were timed; the signal is given a moment to land.
    for side, start, end in log(tmp_path, "sleeps")[-8:]:
        awake = {
            spinner for spinner, _, at in spins if float(start) + 0.03 < float(at) < float(end)
        }
        assert awake <= {side}
    assert {spinner for spinner, *_ in spins} == {"before", "after"}


def test_a_side_that_crashes_is_broken_or_fixed(tmp_path):
    getters = ["crashes_after", "crashes_before", "unchanged"]
    done, _ = ab(tmp_path, getters, "--num-iters", 1, "--format", "json")
    rows = rows_of(done)
    assert [rows[getter]["verdict"] for getter in getters] == ["broken", "fixed", "unsure"]
    assert "SIGSEGV" in rows["crashes_after"]["note"]
    assert done.returncode == 1


def test_both_sides_get_the_same_data_when_their_generators_differ(tmp_path):
    _, run = ab(tmp_path, ["draws_differently"], "--rounds", 2, "--num-iters", 2)
    values = log(tmp_path, "values")
    before, after = ({value for side, value in values if side == s} for s in ("before", "after"))
    assert before == after
    assert len(before) == 1
    assert not run.unequal_data


def test_a_model_that_fits_only_once_takes_turns_by_process(tmp_path):
    done, run = ab(tmp_path, ["holds_memory"], "--max-memory", "1400M", "--num-iters", 1)
    assert done.returncode == 0, done.stderr
    assert run.by_process == ["holds_memory"]
    assert [len(result.rounds) for result in run.pairs[0]] == [1, 1]
    assert "took turns by whole processes" in done.stdout


def test_a_worker_that_the_kernel_kills_beside_its_companion_is_not_called_broken(tmp_path):
    done, run = ab(tmp_path, ["is_killed_once"], "--num-iters", 0, "--format", "json")
    assert (tmp_path / "killed").exists()
    assert [result.status for result in run.pairs[0]] == ["ok", "ok"]
    assert done.returncode == 0


def test_each_side_gets_the_threads_that_its_environment_asks_for(tmp_path):
    _, run = ab(
        tmp_path, ["logs_its_threads"], "--num-iters", 0, "--after-env", "OMP_NUM_THREADS=3"
    )
    assert sorted(log(tmp_path, "threads")) == [["after", "3"], ["before", "1"]]
    assert (run.before.settings.threads, run.after.settings.threads) == (1, 3)


def test_a_build_that_dies_of_any_derivative_gets_broken_rows(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes, torch\ntorch.autograd.functional.vjp = lambda *_: ctypes.string_at(0)"
    )
    flags = ("--model", "ppl_simple_reg", "--task-filter", "vjp,vhp", "--num-iters", 1, *LIGHT)
    done = tool("ab", "--after-env", f"PYTHONPATH={tmp_path}", *flags, "--format", "json")
    assert [row["verdict"] for row in rows_of(done, key="task").values()] == ["broken", "unsure"]


def test_a_spent_budget_ends_the_run_and_the_same_files_are_named():
    done = tool(
        "ab", "--before", sys.prefix, "--model", "ppl_simple_reg", *BRIEFLY, "--budget", 0.1
    )
    assert done.returncode == 0
    assert "loading the builds took" in done.stderr
    assert "both sides loaded the same files of torch" in done.stdout
    assert "unsure" in done.stdout and "There was no time for 1 row" in done.stdout


def test_a_decided_row_is_sampled_no_further(tmp_path):
    """So wide a threshold decides a row as soon as it has an interval."""
    flags = ("--model", "ppl_simple_reg", *BRIEFLY, "--threshold", "1e9", "--rounds", 9)
    done = tool("ab", *flags, "--format", "json", "--output", tmp_path / "ab.json")
    assert rows_of(done)["ppl_simple_reg"]["verdict"] == "same"
    assert len(read(tmp_path / "ab.json").before.results[0].rounds) < 9


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_leaves_a_readable_file_and_no_frozen_worker(tmp_path, how):
    output = tmp_path / "ab.json"
    flags = ("--model", "ppl_simple_reg", *BRIEFLY, "--threshold", 0, "--output", output)
    with started("ab", *flags) as process:
        wait_until(lambda: output.exists() and read(output).before.results[0].rounds)
        workers = wait_until(lambda: psutil.Process(process.pid).children(recursive=True))
        process.send_signal(how)
        assert ("| ppl_simple_reg | vjp |" in process.wait().stdout) == (how != signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, workers)))
    assert workers
    assert "interrupted" in tool("compare", output).stdout
    kept = read(output).before.results[0].rounds
    done = tool("ab", "--resume", "--output", output, "--rounds", len(kept) + 1)
    assert done.returncode == 0 and "interrupted" not in done.stdout
    assert read(output).before.results[0].rounds[:-1] == kept


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--before", "absent"], "no build at 'absent'"),
        (["--after", "."], "neither bin/python nor snapshot.json"),
        (["--after-env", "NAME"], "not NAME=VALUE"),
        (["--resume", "ab.json"], "named with --output"),
        (["--budget", "0"], "not a positive number"),
        (["--before", __file__], "cannot start"),
    ],
)
def test_bad_usage_gets_one_line(cli, flags, cause):
    assert cause in refusal(cli("ab", *flags))


def test_an_interpreter_without_torch_is_refused(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    message = refusal(tool("ab", "--before", tmp_path))
    assert f"{Path(tmp_path, 'bin', 'python')} has no torch" in message


def test_resume_adds_rounds_to_a_finished_comparison_with_its_own_flags(tmp_path):
    _, first = ab(tmp_path, ["unchanged"], "--rounds", 2, "--threshold", 0)
    resume = ("ab", "--resume", "--output", tmp_path / "ab.txt")
    done = tool(*resume, "--rounds", 4, "--budget", 300)
    second = read(tmp_path / "ab.txt")
    assert done.returncode == 0 and "with `SIDE=<hidden f39>`" in done.stdout
    assert "interrupted" not in done.stderr
    for old, new in zip(first.pairs[0], second.pairs[0], strict=True):
        assert (new.rounds[:2], len(new.rounds)) == (old.rounds, 4)
    assert second.finished and second.seconds > first.seconds
    assert tool("compare", tmp_path / "ab.txt").stdout == done.stdout

    assert "it had seed 0, and now it is 1" in refusal(tool(*resume, "--seed", 1))
    assert "use ab --resume" in refusal(tool("run", *resume[1:]))
    assert read(tmp_path / "ab.txt") == second


def test_a_module_that_is_edited_while_it_is_timed_ends_the_comparison(tmp_path):
    (tmp_path / "library.py").write_text("")
    edit = (
        "import library, os; os.path.exists('ab.json') and print('#', file=open('library.py', 'a'))"
    )
    flags = ("--setup", edit, "--stmt", "1", *LIGHT, "--rounds", 2, "--output", "ab.json")
    done = tool("ab", *flags, cwd=tmp_path)
    assert done.returncode == 2 and "library.py changed in the middle of the run" in done.stderr


def test_the_time_for_which_the_tool_was_suspended_does_not_count(monkeypatch):
    readings = iter([0.0, 0.5, 3600.5, 3601.0])
    monkeypatch.setattr(launch.time, "monotonic", lambda: next(readings))
    launcher = launch.Launcher()
    assert [launcher.now() for _ in range(3)] == [0.5, 1.5, 2.0]


def test_a_file_of_getters_needs_no_list_and_a_step_compares_gradients_by_name(tmp_path):
    (tmp_path / "bench.py").write_text(GETTERS)
    flags = ("ab", "--after-env", "FACTOR=1.01", "--gpu", -1, "--num-iters", 1)
    done = tool(*flags, "--model", "bench.py", "--task-filter", "step,vjp", cwd=tmp_path)
    assert "differs** |  |  | relative error of about 0.01 in the gradient of weight" in done.stdout
    assert "differentiated layer step with respect to the parameters" in done.stdout
    assert "differentiated layer vjp with respect to the inputs, not the" in done.stdout
    assert "supports 1 row (vjp (func) of plain): the custom Function Scale: " in done.stdout
    assert "data" not in done.stdout.partition("- Before")[0]
    done = tool(
        *flags, "--model", "bench.py:p*", "--task-filter", "step", "--format=json", cwd=tmp_path
    )
    assert list(rows_of(done)) == ["plain"]
    assert "no getter that matches 'd*'" in refusal(
        tool(*flags, "--model", "bench.py:d*", cwd=tmp_path)
    )


GETTERS = """
import os, torch
from torch.nn import Linear

class Scale(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)

def data(device):
    return torch.ones(4, 3)

def layer(device):
    module = Linear(3, 2)
    module.weight.register_hook(lambda gradient: float(os.environ.get("FACTOR", 1)) * gradient)
    return module, (data(device),)

def plain(device, n=2):
    return Scale.apply, torch.ones(n)
"""
