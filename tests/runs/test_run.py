"""`run`, through real workers."""

import getpass
import json
import os
import platform
import pty
import re
import select
import signal
import sys
import tempfile

import psutil
import pytest
from commands import (
    COMPARE_SCRIPT,
    LIGHT,
    ROOT,
    RUN_SCRIPT,
    USER_MODELS,
    execute,
    fresh_tool,
    is_gone,
    models,
    refusal,
    rows_of,
    started,
    tool,
    wait_until,
)
from fork_server import Fork

from autograd_bench.cli.main import main
from autograd_bench.results.reading import read

CUBES = (*models("sound.py", "cubes"), "--task-filter", "vjp", *LIGHT)


def stored(path):
    return read(path).before


@pytest.fixture(scope="module")
def classic_run(tmp_path_factory):
    """All nine models, by the classic script and with abbreviated flags, from another folder."""
    folder = tmp_path_factory.mktemp("classic")
    flags = "--quick --rounds 2 --num-iter 3 --g -1 --num-t 1 --task-f=vjp,hvp --run --o before.txt"
    flags += " --no-keep"
    return folder, execute([sys.executable, RUN_SCRIPT, *flags.split()], cwd=folder)


def test_every_model_runs_under_both_apis_and_they_agree(classic_run):
    folder, done = classic_run
    assert done.returncode == 0, done.stderr
    results = stored(folder / "before.txt").results
    assert len(results) == 9 * 2 * 2
    assert all(r.status == "ok" and r.cross_checked and r.peak_bytes > 0 for r in results)


def test_num_iters_counts_the_calls_of_all_rounds(classic_run):
    for result in stored(classic_run[0] / "before.txt").results:
        assert sorted(len(round_.seconds) for round_ in result.rounds) == [1, 2]
        assert all(round_.control for round_ in result.rounds)


def test_the_table_and_the_console_are_what_the_classic_readers_expect(classic_run):
    folder, done = classic_run
    header, rule, *lines = (folder / "before.txt").read_text().splitlines()
    assert (header, rule) == ("| model | task | mean | var |", "| -- | -- | -- | -- |")
    assert len(lines) == 36
    for line in lines:
        model, task, mean, variance = (cell.strip() for cell in line.strip("|").split("|"))
        assert float(mean) > 0 and float(variance) >= 0
        task = re.sub("functorch (.*)", r"\1 using Functorch", task)
        assert f"Results for model {model} on task {task}: {mean}s (var: {variance})" in done.stdout
    assert "round 2 of 2: multiheadattn" in done.stderr


def test_the_compare_script_finds_its_default_files(classic_run):
    folder, _ = classic_run
    for ending in ("txt", "json"):
        (folder / f"after.{ending}").write_bytes((folder / f"before.{ending}").read_bytes())
    done = execute([sys.executable, COMPARE_SCRIPT], cwd=folder)
    assert done.stdout.startswith("**0 faster, 0 slower, ")
    assert len(re.findall(r"\| 1\.000?x", done.stdout)) == 36


def test_nothing_names_the_host_the_user_or_their_home(classic_run):
    folder, done = classic_run
    text = done.stdout + (folder / "before.json").read_text()
    assert f"/{getpass.getuser()}/" not in text
    assert not re.search(rf"[ \"]{re.escape(platform.node())}[ \"]", text)


def test_pytorchs_smoke_test_reads_through_a_handle_that_it_holds(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as held:
        flags = "--num-iters 0 --task-filter vjp --model-filter ppl_simple_reg --gpu -1 --output"
        done = execute([sys.executable, RUN_SCRIPT, *flags.split(), held.name], cwd=tmp_path)
        assert done.returncode == 0
        assert held.read().decode().splitlines()[2:] == [
            "| ppl_simple_reg | vjp | nan | nan |",
            "| ppl_simple_reg | functorch vjp | nan | nan |",
        ]


def test_a_users_functions_run_as_they_are_written(tmp_path):
    getters = models("sound.py", "cubes", "vector_valued", "with_constants", "mostly_rounding")
    flags = "--set n=300000 --dtype float64 --num-iters 0 --gpu -1 --max-memory 4G"
    output = tmp_path / "run.json"
    tool("run", *getters, *flags.split(), "--task-filter", "vhp jacfwd", "--output", output)
    results = {str(result.case.row): result for result in stored(output).results}
    assert results["cubes vhp"].inputs == "float64[300000]"
    assert results["vector_valued vhp"].cross_checked
    assert results["cubes jacfwd"].status == "out-of-memory"
    assert results["cubes jacfwd"].message.startswith("not tried: jacfwd of 300,000 inputs")
    ok = [row for row, result in results.items() if result.status == "ok" and result.cross_checked]
    assert len(ok) == 2 + 4 + 4 + 2


def test_json_has_the_documented_keys_and_the_threads_follow_the_environment(tmp_path):
    output = tmp_path / "run.json"
    flags = ["--api", "autograd", "--gpu", -1, "--num-iters", 1, "--task-filter", "vhp"]
    done = tool(
        *("run", *models("sound.py", "linear"), *flags, "--format", "json", "--output", output),
        env=os.environ | {"OMP_NUM_THREADS": "300"},
    )
    row = rows_of(done)["linear"]
    assert (row["task"], row["api"], row["status"]) == ("vhp", "autograd", "ok")
    assert row["seconds"] > 0 and row["peak_bytes"] > 0
    assert stored(output).settings.threads == 300
    assert "warning: 300 threads share" in done.stderr


def test_a_terminal_gets_a_bar_with_the_time_remaining():
    ours, theirs = pty.openpty()
    terminal, environment = os.ttyname(theirs), os.environ | {"TERM": "xterm", "COLUMNS": "100"}

    def on_the_terminal():
        sys.stdout = sys.stderr = open(terminal, "w")  # noqa: SIM115
        sys.exit(main(list(map(str, ["run", *CUBES, "--num-iters", 1]))))

    shown = b""
    with Fork(on_the_terminal, ROOT, environment) as process:
        while process.wait(0.01).returncode is None or select.select([ours], [], [], 0)[0]:
            shown += os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b""
        assert process.wait().returncode == 0, shown
    os.close(ours)
    os.close(theirs)
    assert re.search(rb"\d:\d\d:\d\d.* left", shown)
    assert b"Results for model cubes on task vjp" in shown


def test_a_missing_getter_is_refused_and_an_earlier_file_is_kept(tmp_path):
    output = tmp_path / "before.txt"
    output.write_text("earlier")
    done = tool("run", *models("sound.py", "cubs"), *LIGHT, "--output", output)
    assert "no function 'cubs'; did you mean cubes?" in refusal(done)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_missing_package_gets_the_command_that_installs_it():
    done = execute([sys.executable, "-S", RUN_SCRIPT])  # -S hides site-packages
    assert refusal(done).endswith("-m pip install charset_normalizer filelock msgspec psutil scipy")


def test_list_and_compare_work_while_torch_is_broken(tmp_path, classic_run):
    (tmp_path / "torch.py").write_text("raise ImportError('half rebuilt')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    table = classic_run[0] / "before.txt"
    for arguments, text in (
        (["list"], "| resnet18 |"),
        (["compare", table, table], "**0 faster, 0 slower, "),
        (["ab", "--help"], "--before-env"),
    ):
        done = fresh_tool(*arguments, env=environment)
        assert (done.returncode, text in done.stdout) == (0, True)
    assert refusal(tool("run", env=environment)).endswith("ImportError: half rebuilt")


@pytest.mark.parametrize(
    ("how", "status"),
    [(signal.SIGINT, 130), (signal.SIGKILL, -9)],
)
def test_a_stopped_run_leaves_readable_files_and_no_worker_and_resumes(tmp_path, how, status):
    output, gate = tmp_path / "before.txt", tmp_path / "gate"
    model = tmp_path / "gated.py"
    model.write_text((USER_MODELS / "gated.py").read_text())
    getters = ["--model", f"{model}:quick", "--model", f"{model}:waits"]
    arguments = ["run", *getters, "--task-filter", "vjp", *LIGHT, "--rounds", 1, "--output", output]
    with started(*arguments) as process:
        wait_until((tmp_path / "waiting").exists)
        wait_until(lambda: output.exists() and stored(output).results[0].status)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(how)
        assert process.wait().returncode == status
        assert "Traceback" not in process.stderr
    wait_until(lambda: workers and all(map(is_gone, workers)))
    assert [result.status for result in stored(output).results] == ["ok", None]
    assert not stored(output).finished

    gate.touch()
    if how == signal.SIGINT:
        done = tool("run", "--resume", "--output", output, "--seed", 1)
        assert refusal(done).endswith("it had seed 0, and now it is 1")
    assert tool("run", "--resume", "--output", output).returncode == 0
    assert [len(result.rounds) for result in stored(output).results] == [1, 1]
    assert json.loads(output.with_suffix(".json").read_text())["finished"]


def test_a_model_file_that_is_edited_in_the_middle_ends_the_run(tmp_path):
    model = tmp_path / "restless.py"
    model.write_text(
        "import torch\n"
        "def restless(device):\n"
        "    with open(__file__, 'a') as file: file.write('# edited')\n"
        "    return torch.sin, torch.rand(3)\n"
    )
    done = tool("run", "--model", f"{model}:restless", "--task-filter", "vjp", *LIGHT)
    assert done.returncode == 2
    assert done.stderr.endswith("error: restless.py changed in the middle of the run\n")


def test_an_interrupted_run_of_version_1_is_finished_under_the_system_allocator(tmp_path):
    output = tmp_path / "run.json"
    tool("run", *CUBES, "--rounds", 2, "--allocator", "system", "--output", output)
    data = json.loads(output.read_text()) | {"version": 1, "finished": False}
    data["arguments"] = [w for w in data["arguments"] if w not in ("--allocator", "system")]
    del data["settings"]["allocator"], data["settings"]["allocator_variables"]
    del data["results"][0]["rounds"][1]
    output.write_text(json.dumps(data))
    assert tool("run", "--resume", "--output", output).returncode == 0
    run = stored(output)
    assert (run.settings.allocator, len(run.results[0].rounds)) == ("system", 2)
