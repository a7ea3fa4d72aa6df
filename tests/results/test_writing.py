"""Nothing is lost: not a user's file, and not another command's results."""

import sys
from pathlib import Path

import pytest
from commands import execute, refusal, tool
from factories import paired_run, run, save, steady

from autograd_bench.results import writing
from autograd_bench.results.reading import read
from autograd_bench.results.records import Run
from autograd_bench.results.writing import Output


@pytest.mark.parametrize("output", ["bench.txt", "bench.json"])
@pytest.mark.parametrize(
    "content",
    [
        '{"dependencies": ["autograd-bench"]}',
        '{"steps": [{"format": "autograd-bench", "version": 1}]}',
        '{"format": "autograd-bench"}',
        '// {"format": "autograd-bench"',
    ],
)
def test_a_users_own_json_is_never_overwritten(cli, tmp_path, content, output):
    (tmp_path / "bench.json").write_text(content)
    assert "is not a result file" in refusal(cli("run", "--output", output))
    assert (tmp_path / "bench.json").read_text() == content


@pytest.mark.parametrize("command", ["run", "ab"])
def test_an_output_that_is_being_written_is_refused_under_either_name(tmp_path, command):
    with writing.claimed(tmp_path / "both.txt"):
        assert "another command is writing" in refusal(
            tool(command, "--output", tmp_path / "both.json")
        )
    assert not list(tmp_path.iterdir())


def test_the_lock_ends_with_a_command_that_is_killed(tmp_path):
    code = (
        "import os, sys, pathlib; from autograd_bench.results import writing\n"
        "with writing.claimed(pathlib.Path(sys.argv[1])): os._exit(9)"
    )
    assert execute([sys.executable, "-c", code, tmp_path / "run.json"]).returncode == 9
    with writing.claimed(tmp_path / "run.json") as output:
        output.save(Run([run(steady("a", 1.0))]))
    assert [file.name for file in tmp_path.iterdir()] == ["run.json"]


@pytest.mark.parametrize("format_name", ["markdown", "classic", "json"])
def test_a_comparisons_table_may_be_written_again_beside_it(cli, tmp_path, format_name):
    save(paired_run({"a": [0.1] * 6}), tmp_path / "ab.json")
    for _ in range(2):
        done = cli("compare", "ab.json", "--output", "ab.txt", "--format", format_name)
        assert (done.returncode, (tmp_path / "ab.txt").read_text()) == (0, done.stdout)
    save(run(steady("a", 1.0)), tmp_path / "other.txt")
    assert "would overwrite" in refusal(cli("compare", "ab.json", "--output", "other.txt"))


def test_a_repeated_output_keeps_the_earlier_result_and_says_where(tmp_path):
    baseline, said = run(steady("a", 1.0)), []
    file = save(baseline, tmp_path / "before.txt")
    for seconds in range(2, 16):
        output = Output(file, said.append)
        for _ in range(2):  # as a run grows
            output.save(Run([run(steady("a", seconds))]))
    assert read(Path(said[0].rpartition(" as ")[2])).before == baseline
    assert len(said) == 14 and len(list(tmp_path.glob(".earlier-results/*/before.json"))) == 10
