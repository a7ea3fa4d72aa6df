"""The scripts under benchmarks/ still run. What they measure is asserted nowhere."""

import ast
import importlib
import inspect
import itertools
import json
import os
import pkgutil
import re
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from commands import DATA, ROOT, execute, forked, tool
from factories import paired_run

import benchmarks
from autograd_bench.comparison import from_turns
from autograd_bench.engine.handle import Worker
from benchmarks import mechanisms, overhead, statements
from benchmarks.method import conditions, replay, report, rival, trials
from benchmarks.method.__main__ import still_due, this_machine

OURS = ("autograd_bench", "benchmarks")
MODULES = [found.name for found in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]


@pytest.mark.parametrize("name", MODULES)
def test_each_script_calls_only_what_the_tool_has_and_as_it_takes_it(name):
    """The scripts take hours, so this finds without running them what a refactoring has broken."""
    module = importlib.import_module(name)

    def resolved(node):
        if isinstance(node, ast.Attribute) and inspect.ismodule(owner := resolved(node.value)):
            return getattr(owner, node.attr) if owner.__name__.startswith(OURS) else None
        return vars(module).get(node.id) if isinstance(node, ast.Name) else None

    for call in (
        n for n in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(n, ast.Call)
    ):
        is_plain = not any(isinstance(argument, ast.Starred) for argument in call.args)
        if is_plain and getattr(target := resolved(call.func), "__module__", "").startswith(OURS):
            keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
            inspect.signature(target).bind_partial(*call.args, **keywords)


def test_a_slowdown_is_a_share_of_cpu_time_however_long_the_call_waits_for_a_cpu(monkeypatch):
    ticks, names = itertools.count(), {}
    monkeypatch.setattr(time, "thread_time", lambda: next(ticks))
    exec(conditions.WRAPPER, names)
    names["_slowed"](lambda: [next(ticks) for _ in range(999)], 0.25)()
    assert next(ticks) == 1252  # 1,000 for the call, one to begin the spin, and 250 for it


def test_a_short_spin_does_not_read_the_cpu_clock_whose_cost_would_count_towards_it(monkeypatch):
    cpu, wall, names = iter([0, 4e-4]), itertools.count(), {}
    monkeypatch.setattr(time, "thread_time", lambda: next(cpu))
    monkeypatch.setattr(time, "perf_counter", lambda: next(wall) / 2**20)
    exec(conditions.WRAPPER, names)
    names["_slowed"](lambda: None, 0.25)()
    assert next(wall) == 106  # the first tick past 100 µs is number 105


def test_the_other_side_gets_the_same_wrappers_without_their_slowdowns():
    assert conditions.without_effect("vjp=5 vhp=10:sleeps") == "vjp=0 vhp=0"


def test_a_trial_of_each_kind_of_slowdown_reaches_the_report(tmp_path, monkeypatch):
    assert "commands:" in execute([*conditions.TOOL, "--help"]).stdout
    monkeypatch.setattr(subprocess, "run", lambda words, **_: tool(*words[len(conditions.TOOL) :]))
    monkeypatch.setattr(os, "sync", lambda: None)
    arena = trials.Arena(ROOT, tmp_path)
    tasks = ("vjp", "vhp", "jvp", "hvp", "jacobian", "hessian")
    kinds = zip(tasks, conditions.HIDDEN_KINDS, strict=True)
    slowdown = " ".join(f"{task}=10:{kind}" for task, kind in kinds)
    flags = ("--model", "ppl_simple_reg", "--task-filter", ",".join(tasks), *trials.AUTOGRAD)
    trial = trials.ab((*flags, "--rounds", 1), 600, slowdown, arena, 0)
    assert [row[:2] for row in trial["rows"]] == [[10, "unsure"]] * 6
    context = {"tool": "this", "contest": "sleeps", "machine": "some"}
    assert re.search(
        r"\| sleeps \| some \| \d+ \| 0 of 6 \|  \|  \|  \| 0 \|",
        report.markdown([context | trial]),
    )


def test_a_forecast_is_held_against_the_rounds_that_followed():
    record = paired_run({"a": [0.03 + error for error in (0.02, -0.02, 0.01, -0.01) * 3]})
    for side in record.sides:
        side.results[0].rounds[:] = [replace(r, elapsed=10) for r in side.results[0].rounds]
    decided_at = next(
        count
        for count in range(4, 13)
        if from_turns.comparison(replay.under_parents(record, range(count)), 0.02).counts["faster"]
    )
    assert replay.forecasts(record)[0][1] == 10 * (decided_at - 3) > 0


@pytest.mark.parametrize(("line", "seconds"), [("two-threads", 600), ("one-case", 70)])
def test_budgets_grow_on_a_slow_machine_except_beside_rivals(line, seconds, tmp_path, monkeypatch):
    budgets = []

    class Recording(trials.Arena):
        slowable_torch = other_slowable_torch = tmp_path

        def tool(self, *arguments):
            budgets.append(arguments[arguments.index("--budget") + 1])
            return '{"rows": []}', 0

    monkeypatch.setattr(conditions, "copy_libraries_afresh", lambda _folder: None)
    trials.CONTESTS[line](Recording(tmp_path, tmp_path, time_factor=2), 0)
    assert budgets == [seconds]


def test_no_two_tables_of_a_rival_share_a_run(tmp_path, monkeypatch):
    files = []

    def timed(*command):
        files.append(command[-1])
        command[-1].write_text("0.5")
        return "", 3

    monkeypatch.setattr(trials, "_timed", timed)
    found = [trials.by_rival("timer", trials.Arena(ROOT, tmp_path), table) for table in (0, 1)]
    assert len(set(files)) == 4 and [trial["seconds"] for trial in found] == [6, 6]


def test_trials_on_two_kinds_of_machine_are_never_averaged():
    trial = {"tool": "this", "contest": "six", "rows": [[0, "same", 1.0, 0.99, 1.01]]}
    machines = {"AMD EPYC, 2 cores": 20, "Xeon, 2 cores": 50}
    text = report.markdown([trial | {"machine": m, "seconds": s} for m, s in machines.items()])
    assert "| six | AMD EPYC | 20 |" in text and "| six | Xeon | 50 |" in text


def test_only_this_tools_trials_on_this_machine_count_as_done():
    done = {"tool": "this", "machine": this_machine(), "contest": "six"}
    stored = [
        done | {"table": 0},
        done | {"table": 1, "machine": "another"},
        done | {"table": 2, "tool": "082d270"},
    ]
    assert still_due(stored, "this", ["six"], 3) == [(1, "six"), (2, "six")]


def test_the_figures_are_those_of_the_stored_trials():
    lines = (ROOT / "benchmarks" / "method" / "trials.jsonl").read_text().splitlines()
    tables = report.markdown(list(map(json.loads, lines))).split("\n\n")
    figures = (ROOT / "docs" / "figures.md").read_text()
    assert tables and all(table in figures for table in tables)


def test_the_bare_loop_is_held_against_the_calls_after_our_warm_up():
    """Each side reports made-up seconds, so that the ratio is known."""

    def with_known_times():
        overhead.BARE_LOOP = "import sys\nfor _ in sys.stdin: print(0.002, flush=True)"
        ask = Worker._ask
        Worker._ask = lambda worker, request: (
            replace(ask(worker, request), wall=[9.0] * 5 + [0.003] * (request.args[0].calls - 5))
            if request.name == "time"
            else ask(worker, request)
        )
        return overhead.beside_a_bare_loop(processes=1, turns=2)

    assert forked(with_known_times) == pytest.approx(1.5)


def test_the_classic_rival_takes_the_mean_of_ten_single_calls(tmp_path, monkeypatch):
    seconds = itertools.count(1)
    monkeypatch.setattr(rival, "seconds_for", lambda loops: loops * next(seconds))
    rival.classic(tmp_path / "mean")
    assert float((tmp_path / "mean").read_text()) == 5.5


def test_the_history_of_made_up_runs_is_plotted(tmp_path):
    files = DATA / "format-2-run.json", tmp_path / "page.html"
    done = execute([sys.executable, "-m", "benchmarks.history", *files])
    assert "steps marked at their run" in done.stdout
    assert "over 100 runs" in files[1].read_text()


def test_a_statement_is_timed_beside_timeit(tmp_path):
    said = forked(lambda: statements.beside_timeit(1, tmp_path))
    assert re.search(r"takes [\d.]+ of timeit's", said)


def test_a_slowed_statement_is_counted_by_its_verdict_and_its_time(monkeypatch):
    tables = iter([("slower", 9), ("slower", 25), ("unsure", 20)])

    def next_table(*_):
        verdict, seconds = next(tables)
        return [{"verdict": verdict, "speedup": 1 / 1.05}], seconds

    monkeypatch.setattr(statements, "tool", next_table)
    assert statements.five_percent(3, None) == (
        "2 of 3 slower, 1 of them within 20 s; median 17 s, and a slowdown of 5.0%"
    )


@pytest.mark.parametrize("name", [name for name in mechanisms.SWITCHES if name != "nothing"])
def test_each_mechanism_is_switched_off_in_code_that_runs(name, tmp_path):
    file, text, _ = mechanisms.SWITCHES[name]
    source = (ROOT / "autograd_bench" / file).read_text()
    switched = (mechanisms.without(name, tmp_path) / "autograd_bench" / file).read_text()
    assert source.count(text) == 1 and text not in switched
    assert ast.dump(ast.parse(switched)) != ast.dump(ast.parse(source))  # and so in no comment


@pytest.mark.parametrize(
    ("slowdown", "verdict", "false"),
    [(-25, "faster", 0), (-25, "same", 1), (100, "faster", 1), (0, "slower", 1), (5, "unsure", 0)],
)
def test_a_verdict_is_false_unless_it_is_the_truths_or_unsure(slowdown, verdict, false):
    trial = {"rows": [[slowdown, verdict, 1.0, 0.9, 1.1]]}
    assert report.TABLES["false verdicts"]([trial]) == str(false)


def test_repeated_work_is_done_that_many_times():
    names, calls = {}, []
    exec(conditions.WRAPPER, names)
    assert names["_repeated"](lambda: calls.append(1) or len(calls), 7)() == 7
