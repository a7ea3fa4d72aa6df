"""`rank` and the Python API, through real workers."""

import json
import re
import sys
import threading

import pytest
import torch
from commands import DATA, LIGHT, USER_MODELS, execute, forked, models, refusal, rows_of, tool
from releases import needs_compile

import autograd_bench
from autograd_bench import api

ON_THE_CPU = ("--gpu", -1, "--num-threads", 1)
TWO_MODES = ("--want", "jvp", "--strategy", "forward_ad", "--strategy", "functional.jvp", *LIGHT)


def rank(getter, *flags):
    return tool("rank", *models("ranked.py", getter), "--rounds", 1, *flags)


def test_wrong_strategies_are_shown_and_the_others_ranked_and_the_winners_code_runs(tmp_path):
    done = rank("normed", "--want", "hessian", *ON_THE_CPU, "--output", tmp_path / "ranking.md")
    lines = [line.split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")][2:]
    wrong = {line[1] for line in lines if line[2] == "**wrong**" and line[0] == "| "}
    assert wrong == {"jacfwd(jacfwd)", "jacrev(jacfwd)"}
    assert sum(bool(re.fullmatch(r"\| \d+=?", line[0])) for line in lines) == len(lines) - 2
    assert done.returncode == 1
    assert (tmp_path / "ranking.md").read_text() == done.stdout

    (code,) = re.findall(r"```python\n(.*)```\n\Z", done.stdout, re.DOTALL)
    scope = {}
    torch.manual_seed(0)
    exec((USER_MODELS / "ranked.py").read_text() + code, scope)
    torch.manual_seed(0)
    expected = torch.autograd.functional.hessian(*scope["normed"]("cpu"))[0][0]
    torch.testing.assert_close(scope["result"], expected)


def test_a_sweep_shows_where_the_winner_changes(tmp_path):
    plot = tmp_path / "sweep.svg"
    done = rank("sleepy", *TWO_MODES, "--sweep", "n=1,100", "--plot", plot)
    assert done.returncode == 0
    assert "Between n=1 and n=100, the lead goes from forward_ad to functional.jvp." in done.stdout
    assert done.stdout.count("```python") == 2
    assert all(f"<!-- {text} -->" in plot.read_text() for text in ("forward_ad", "100", "winner"))


def test_a_hopeless_strategy_is_stopped_and_is_no_failure():
    done = rank("endless_backward", *TWO_MODES, "--format", "json")
    rows = rows_of(done, key="strategy")
    assert [(row["status"], row["rank"]) for row in rows.values()] == [("ok", 1), ("timeout", None)]
    assert rows["functional.jvp"]["message"].startswith("stopped after 3 s")
    assert set(rows["forward_ad"]) == set(api.RankingRow.__annotations__)
    assert done.returncode == 0


def test_a_strategy_that_cannot_fit_is_not_tried():
    names = ("--strategy", "*vectorized*", "--strategy", "autograd.grad batched")
    flags = ("--want", "jacobian", *names, *LIGHT, "--max-memory", "700M", "--format", "json")
    rows = rows_of(rank("tall", *flags, "--set", "m=20000"), key="strategy")
    assert [row["status"] for row in rows.values()] == ["ok", *["out-of-memory"] * 2]
    assert "not tried: it needs at least" in rows["autograd.grad batched"]["message"]


@needs_compile
def test_a_compilation_that_crashes_costs_no_other_row():
    flags = (*TWO_MODES, "--compile", "eager", "--format", "json")
    rows = rows_of(rank("crashes_in_one_compilation", *flags), key="strategy")
    assert rows.pop("compile(functional.jvp)")["status"] == "crashed"
    assert [(row["status"], row["checked"]) for row in rows.values()] == [("ok", True)] * 3
    assert rows["compile(forward_ad)"]["compile_seconds"] > 0


def test_an_error_in_the_users_file_shows_their_line():
    done = rank("mistaken", "--want", "gradient", *LIGHT)
    assert (done.returncode, done.stdout) == (2, "")
    last = done.stderr.splitlines()[-1]
    assert re.match(r"error: ranked.py, line \d+: RuntimeError: size mismatch", last)
    assert "(matrix @ x).sum()" in last


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--want"),
        (["--want", "hesian"], "invalid choice"),
        (["--want", "jvp"], "name the function"),
        (["--want", "jvp", "--model", "maml", "--sweep", "n"], "NAME=VALUE"),
        (["--want", "jvp", "--model", "maml", "--sweep", "n="], "not a sweep"),
        (["--want", "jvp", "--model", "ppl*", "--sweep", "n=1,2"], "takes one model"),
        (["--want", "jvp", "--model", "maml", "--plot", "a.png"], "draws a sweep"),
        (
            ["--want", "jvp", "--model", "maml", "--sweep", "n=0,2", "--plot", "a.png"],
            "logarithmic",
        ),
        (["--want", "jvp", "--model", "maml", "--sweep", "n=1,2", "--plot", "a.txt"], "ends in"),
        (["--want", "jvp", "--model", "maml", "--wrt", "weights"], "not parameters, inputs"),
    ],
)
def test_bad_usage_gets_one_line(cli, flags, cause):
    assert cause in refusal(cli("rank", *flags))


def test_the_api_ranks_a_closure_that_uses_a_neighbouring_module(tmp_path, monkeypatch):
    (tmp_path / "neighbour.py").write_text("def squash(x): return x.tanh()")
    monkeypatch.syspath_prepend(tmp_path)
    from neighbour import squash

    weights, inputs = torch.rand(4, 3), torch.rand(3)

    def function(x):
        return squash(weights @ x).sum()

    ranking = autograd_bench.rank(function, inputs, "gradient", api="autograd", rounds=1)
    assert {(row["status"], row["checked"]) for row in ranking.rows} == {("ok", True)}
    assert "| rank | strategy |" in ranking._repr_markdown_()
    assert "gradient of function" in repr(ranking)
    scope = {"function": function, "inputs": inputs}
    exec(ranking.best["code"], scope)
    torch.testing.assert_close(scope["result"], (1 - squash(weights @ inputs) ** 2) @ weights)


def test_the_api_runs_and_compares(tmp_path):
    flags = {"task_filter": "vjp", "api": "autograd", "num_iters": 1, "gpu": -1}
    model = f"{USER_MODELS / 'sound.py'}:cubes"
    flags |= {"parameters": {"n": 7}, "output": tmp_path / "run.json"}
    run = forked(lambda: autograd_bench.run(model, **flags))
    assert set(run.rows[0]) == set(api.RunRow.__annotations__)
    assert "n=7" in repr(run)
    (row,) = autograd_bench.compare(run, tmp_path / "run.json").rows
    assert set(row) == set(api.ComparisonRow.__annotations__)
    assert row["speedup"] == pytest.approx(1)


def test_the_api_reads_a_paired_run_as_the_command_does(cli):
    paired = DATA / "format-1-paired.json"
    printed = json.loads(cli("compare", paired, "--threshold", 5, "--format", "json").stdout)
    assert autograd_bench.compare(paired, threshold=5).rows == printed["rows"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: autograd_bench.rank(torch.sin), "a function and its inputs"),
        (lambda: autograd_bench.rank(torch.sin, torch.ones(2), "slope"), "invalid choice"),
        (lambda: autograd_bench.rank(threading.Lock().acquire, 1), "cannot copy"),
        (lambda: autograd_bench.run(rounds=0), "--rounds"),
        (lambda: autograd_bench.compare("absent.txt", "absent.txt"), "cannot read"),
    ],
)
def test_the_api_refuses_bad_input(call, cause):
    with pytest.raises(autograd_bench.InputError, match=cause):
        call()


def test_the_api_does_not_import_torch():
    code = "import sys; from autograd_bench import *; sys.exit('torch' in sys.modules)"
    assert execute([sys.executable, "-c", code]).returncode == 0
