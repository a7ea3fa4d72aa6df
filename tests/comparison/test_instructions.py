"""Instructions as the metric: verdicts and reports from given counts; then under Valgrind."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from commands import DATA, fresh_tool, refusal, rows_of
from factories import result, run, save, steady

from autograd_bench.bisection import marks
from autograd_bench.results.records import Run, Settings

COUNTER = "valgrind-3.19.0 with glibc-2.36"


def of(count, **details):
    settings = Settings(1, 0, 0, None, metric="instructions", counter=COUNTER)
    return run(replace(result("a"), instructions=count), settings=settings, readings=[], **details)


@pytest.mark.parametrize(
    ("count", "verdict"),
    [(10_000, "same"), (10_015, "same"), (10_025, "unsure"), (10_050, "slower"), (9_950, "faster")],
)
def test_a_baseline_gates_a_later_run_on_another_machine(cli, tmp_path, count, verdict):
    later = of(count)
    later.machine = replace(later.machine, id="ffff", cores=64, governor="powersave")
    files = save(of(10_000), tmp_path / "baseline.json"), save(later, tmp_path / "new.json")
    done = cli("compare", *files, "--fail-on", "slower", "--format", "json")
    row = rows_of(done)["a"]
    assert (row["verdict"], done.returncode) == (verdict, verdict == "slower")
    assert (row["speedup"], row["after_instructions"], row["after_seconds"]) == (
        pytest.approx(10_000 / count),
        count,
        None,
    )
    assert json.loads(done.stdout)["warnings"] == []
    text = cli("compare", *files).stdout
    assert f"| 10,000 | {count:,} |" in text and "Instructions are not time" in text


@pytest.mark.parametrize(
    ("part", "change", "name"),
    [
        ("machine", {"processor": "Other CPU"}, "processors"),
        ("build", {"python": "3.13.0"}, "Python"),
        ("settings", {"counter": "valgrind-3.19.0 with glibc-2.41"}, "Valgrind or C library"),
    ],
)
def test_counts_from_an_unlike_place_are_flagged(cli, tmp_path, part, change, name):
    later = of(100)
    setattr(later, part, replace(getattr(later, part), **change))
    done = cli("compare", save(of(100), tmp_path / "a.json"), save(later, tmp_path / "b.json"))
    assert f"**Warning:** different {name}: " in done.stdout


@pytest.mark.parametrize("count", [1, 2])
def test_counts_and_times_never_mix(cli, tmp_path, count):
    files = [save(of(100), tmp_path / f"{index}.json") for index in range(count)]
    timed = save(run(steady("a", 1.0)), tmp_path / "timed.json")
    assert "instructions and time cannot be compared" in refusal(cli("report", *files, timed))


@pytest.mark.parametrize(
    "format_name",
    [
        "markdown",
        "html",
        "csv",
        "json",
        "benchstat",
        "bencher",
        "github-action-benchmark",
        "torchbench",
        "pytorch-v3",
    ],
)
def test_every_format_calls_a_count_a_count(cli, tmp_path, format_name):
    text = cli("report", save(of(12_345), tmp_path / "a.json"), "--format", format_name).stdout
    assert "12345" in text.replace(",", "") and "instructions" in text
    assert not any(unit in text for unit in ("latency", " ns/op", '"ms"', "345 s"))


def test_a_history_of_counts_adds_up_small_rises(cli, tmp_path):
    counts = enumerate([10_000, 10_001, 10_020, 10_040, 10_041])
    files = [save(of(n, started=f"2026-01-0{i + 1}"), tmp_path / f"{i}.json") for i, n in counts]
    (row,) = json.loads(cli("report", *files, "--format", "json").stdout)["rows"]
    assert [(step["since"], step["run"], step["verdict"]) for step in row["steps"]] == [
        (0, 3, "slower")
    ]
    assert (
        row["instructions"][-1] == 10_041
        and "10,041" in cli("report", *files, "--format", "html").stdout
    )


def test_bisect_follows_half_a_percent():
    def against_the_good_end(count):
        return Run([of(10_000), of(count)], 0.003)

    symptom = marks.symptom_of(against_the_good_end(10_050))
    found = [marks.mark(against_the_good_end(count), symptom) for count in (10_003, 10_047)]
    assert found == ["good", "bad"] and marks.is_no_worse(against_the_good_end(10_003))


def test_a_stored_file_of_counts_still_opens(cli):
    file = DATA / "format-2-instructions.json"
    assert {
        row["verdict"]
        for row in json.loads(cli("compare", file, file, "--format", "json").stdout)["rows"]
    } == {"same"}


def test_a_missing_valgrind_gets_one_line(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs Valgrind" in refusal(cli("run", "--metric", "instructions"))


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs Valgrind")
def test_under_valgrind_only_the_calls_count_and_only_the_added_work_shows(tmp_path):
    """This is the one test under Callgrind itself, where importing torch takes half a minute."""
    (tmp_path / "sitecustomize.py").write_text(ADDS_WORK_TO_VJP)
    cases = ("--model-filter", "op_with_grad,ppl_simple_reg", "--task-filter", "statement,vjp")
    sides = ("--before-env", "LOOPS=0", "--after-env", "LOOPS=1000")
    flags = ("--metric", "instructions", "--size", "tiny", "--api", "autograd", "--format", "json")
    done = fresh_tool("ab", *cases, *sides, *flags, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    statement, model = (rows_of(done)[name] for name in ("op_with_grad", "ppl_simple_reg"))
    assert (statement["verdict"], model["verdict"]) == ("same", "slower")
    assert 1000 < statement["before_instructions"] < 100_000
    assert 10**4 < model["before_instructions"] < 10**7  # importing torch takes billions
    assert model["after_instructions"] > model["before_instructions"] + 10 * 1000


ADDS_WORK_TO_VJP = """
import os
if "LOOPS" in os.environ:
    import torch
    vjp, loops = torch.autograd.functional.vjp, range(int(os.environ["LOOPS"]))
    torch.autograd.functional.vjp = lambda *arguments: [0 for _ in loops] * 0 or vjp(*arguments)
"""
