"""`report`'s formats, but for the page."""

import csv
import io
import json
import math
import re

import pytest
from commands import DATA, refusal
from factories import AWKWARD_NAMES, nightly, paired_run, result, run, save, steady
from markdown_it import MarkdownIt

from autograd_bench.comparison import saved_times
from autograd_bench.report.exports import EXPORTERS
from autograd_bench.report.groups import means_by

NAME = "a vjp [size=small version=1 threads=2 dtype=float32 device=cpu]"


@pytest.fixture
def report(cli, tmp_path):
    def of(format_name, *records):
        files = [save(record, tmp_path / f"{i}.json") for i, record in enumerate(records)]
        return cli("report", *files, "--format", format_name)

    return of


@pytest.fixture
def exported(report):
    def of(format_name):
        timed = result("a", [0.001, 0.002, 0.004])
        timed.peak_bytes = 512
        done = report(format_name, run(timed, result("b", status="crashed", message="SIGSEGV")))
        assert done.stderr == "warning: left out, as they have no time: b vjp (crashed)\n"
        if format_name == "benchstat":
            return done.stdout
        return json.loads(done.stdout, parse_float=lambda text: round(float(text), 3))

    return of


def test_github_action_benchmark(exported):
    (entry,) = exported("github-action-benchmark")
    assert entry.pop("extra").startswith("torch 2.13.0")
    assert entry == {"name": NAME, "unit": "ms", "value": 2, "range": "1 to 4"}


def test_bencher(exported):
    latency = {"value": 2e6, "lower_value": 1e6, "upper_value": 4e6}
    assert exported("bencher") == {NAME: {"latency": latency}}


def test_torchbench(exported):
    document = exported("torchbench")
    assert document["environ"]["pytorch_git_version"] == "f" * 40
    assert document["metrics"] == {f"{NAME} latency_ms": 2, f"{NAME} peak_bytes": 512}


def test_pytorch_v3(exported):
    latency, memory = exported("pytorch-v3")
    assert latency["metric"] == {"name": "latency_ms", "benchmark_values": [1, 2, 4]}
    assert memory["metric"] == {"name": "peak_bytes", "benchmark_values": [512]}
    assert list(latency["benchmark"]) == ["name", "mode", "dtype", "extra_info"]
    assert list(latency["model"]) == ["name", "type", "backend", "origins"]
    assert {type(value) for value in latency["benchmark"]["extra_info"].values()} == {str}


def test_benchstat_has_a_line_for_each_process(exported):
    name = "BenchmarkAutograd/model=a/task=vjp/api=autograd/size=small/version=1/threads=2"
    assert exported("benchstat").splitlines()[-3:] == [
        f"{name}/dtype=float32/device=cpu 1 {ms}000000.0 ns/op 512 peak-B" for ms in (1, 2, 4)
    ]


def awkward_runs(count):
    return nightly(*([steady(name, 2.0**day) for name in AWKWARD_NAMES] for day in range(count)))


@pytest.mark.parametrize("count", [1, 2, 3], ids=["a run", "a comparison", "a history"])
def test_names_stay_text_in_tables(report, count):
    rows = csv.DictReader(io.StringIO(report("csv", *awkward_runs(count)).stdout))
    assert {row["model"] for row in rows} == {re.sub("^(?=[=@])", "'", n) for n in AWKWARD_NAMES}

    tokens = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse(report("markdown", *awkward_runs(count)).stdout)
    )
    cells = [token.children[0] for token in tokens if len(token.children or ()) == 1]
    shown = {cell.content: cell.type for cell in cells}
    assert {shown[name] for name in AWKWARD_NAMES} == {"text", "code_inline"}
    assert shown["@name"] == "code_inline"

    lines = report("benchstat", *awkward_runs(count)).stdout.splitlines()
    fields = [line.split() for line in lines if line.startswith("Benchmark")]
    assert {(len(words), words[0].count("/")) for words in fields} == {(4, 8)}


@pytest.mark.parametrize("format_name", EXPORTERS)
def test_a_format_for_one_build_takes_the_after_side_and_no_history(report, format_name):
    alone = report(format_name, awkward_runs(2)[1])
    assert all(json.dumps(name)[1:-1] in alone.stdout for name in AWKWARD_NAMES)
    of_two = report(format_name, *awkward_runs(2))
    assert (of_two.stdout, "the after side" in of_two.stderr) == (alone.stdout, True)
    assert "one run at a time" in refusal(report(format_name, *awkward_runs(3)))


def test_markdown_is_compares_table(report, cli):
    assert (
        report("markdown", paired_run({"a": [0.1] * 8})).stdout == cli("compare", "0.json").stdout
    )


def test_a_glob_that_finds_tables_and_samples_counts_each_run_once(cli, tmp_path):
    for day, record in enumerate(awkward_runs(3)):
        save(record, tmp_path / f"{day}.txt")
    assert "12 steps in 6 cases over 3 runs" in cli("report", *sorted(tmp_path.iterdir())).stdout


def test_no_result_file_is_overwritten_and_a_classic_table_is_not_exported(cli, tmp_path):
    for name in ("before", "after"):
        save(run(steady("a", 1.0)), tmp_path / f"{name}.txt")
    for output in ("before.txt", "before.json", "after.json", "after.txt"):
        assert "would overwrite" in refusal(cli("report", "before.txt", "--output", output))
    (tmp_path / "before.json").unlink()
    assert "without its samples" in refusal(cli("report", "before.txt"))
    assert "needs samples" in refusal(
        cli("report", "before.txt", "after.txt", "--format", "bencher")
    )
    assert cli("report", "before.txt", "after.txt", "--output", "page.html").returncode == 0
    assert "<h1>0 faster, 0 slower, 0 same, 1 unsure" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "format_name", ["html", "markdown", "csv", "json", "benchstat", *EXPORTERS]
)
@pytest.mark.parametrize("file", ["format-1-run.json", "format-1-paired.json"])
def test_the_first_versions_files_go_into_every_format(cli, format_name, file):
    done = cli("report", DATA / file, "--format", format_name)
    assert (done.returncode, "ppl_simple_reg" in done.stdout) == (0, True)
    # So that a tracking service draws them on the lines that they have always been on.
    assert "allocator=" not in done.stdout and '"allocator"' not in done.stdout


def test_the_first_versions_comparison_keeps_its_verdicts(cli):
    done = cli("compare", DATA / "format-1-paired.json", "--format", "json")
    expected = json.loads((DATA / "compared-1.json").read_text())
    # Its few rounds disagree wildly, and that release reduced them in another way.
    for found, row in zip(json.loads(done.stdout)["rows"], expected, strict=True):
        for key, value in row.items():
            assert found[key] == (pytest.approx(value, rel=0.1) if type(value) is float else value)


def test_the_groups_factors_multiply_to_the_total():
    times = {"a": 0.5, "ab": 0.8, "b": 1.1}
    before, after = (run(*(steady(n, t**power) for n, t in times.items())) for power in (0, 1))
    comparison = saved_times.comparison(before, after, 0.02)
    groups = means_by(comparison.rows, lambda row: row.model[0])
    assert [(group.name, group.mean.rows) for group in groups] == [("a", 2), ("b", 1)]
    assert groups[0].mean.bounds[0] < groups[0].mean.speedup == pytest.approx(2.5**0.5)
    assert math.prod(group.factor for group in groups) == pytest.approx(comparison.mean.speedup)


def test_a_history_as_json(report):
    row = json.loads(report("json", *awkward_runs(3)).stdout)["rows"][0]
    assert row["seconds"] == pytest.approx([1, 2, 4])
    assert [(step["since"], step["run"]) for step in row["steps"]] == [(0, 1), (1, 2)]


@pytest.mark.parametrize("command", [["report"], ["merge", "--output", "all.json"]])
@pytest.mark.parametrize("name", [".", "/", "", "absent"])
def test_what_is_no_file_gets_one_line(cli, command, name):
    assert "cannot read" in refusal(cli(*command, name))


@pytest.mark.parametrize("format_name", ["bencher", "benchstat", "pytorch-v3", "torchbench"])
def test_a_users_model_is_exported_under_its_inputs_shapes(cli, tmp_path, format_name):
    def exported(inputs):
        found = steady("mine", 1.0, size=None, version=None)
        found.inputs = inputs
        return cli(
            "report", save(run(found), tmp_path / "run.json"), "--format", format_name
        ).stdout

    assert exported("float32[3]").replace("[3]", "[4]") == exported("float32[4]")
    assert "float32[3]" in exported("float32[3]")


def test_a_case_that_took_turns_is_exported_under_another_name_than_one_timed_alone(cli, tmp_path):
    records = {"alone.json": run(steady("a", 1.0)), "paired.json": paired_run({"a": [0.0, 0.1]})}
    names = [
        next(
            iter(
                json.loads(cli("report", save(record, tmp_path / name), "--format=bencher").stdout)
            )
        )
        for name, record in records.items()
    ]
    assert names[1] == names[0].replace("threads=2", "threads=2 timed=in_turns")
