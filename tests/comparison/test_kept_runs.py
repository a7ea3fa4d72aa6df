"""The three classic commands: `run` keeps its build, and `compare` times two of them in turns."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import layouts
import pytest
from commands import (
    COMPARE_SCRIPT,
    DATA,
    LIGHT,
    RUN_SCRIPT,
    execute,
    forked,
    refusal,
    rows_of,
    started,
    tool,
    wait_until,
)

import autograd_bench
from autograd_bench.builds import kept, restoring
from autograd_bench.engine.launch import Interpreter, Restored
from autograd_bench.results.reading import read

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, and a compiler")

# Its parts change neither a count nor a value, so nothing but the kept files can tell them apart.
MODEL = """
import os, pathlib, torch
import helper, installed

def step(device):
    try:
        optional = open("optional.txt").read()
    except OSError:
        optional = "none"
    parts = ["model-1", helper.NAME, installed.NAME, open("data.txt").read(), optional]
    parts += [os.environ.get("TORCH_MODE", "unset"), getattr(torch.autograd, "PATCH", "unpatched")]
    os.environ.get("SERVICE")
    with open("log", "a") as log:
        print(*parts, file=log)
    hidden = os.popen("cat unseen.txt").read()
    return lambda x: eval(hidden, {"x": x}).sum(), torch.ones(3)
"""
AS_AT_FIRST = "model-1 helper-1 installed-1 data-1 none unset unpatched"
# So wide a threshold has its verdict after the fewest rounds.
QUICKLY = ("--threshold", 1000)
FLAGS = ("--model", "model.py:step", "--task-filter", "vjp", "--num-iters", 1, *LIGHT)


class Project:
    def __init__(self, folder):
        self.folder, self.variables = folder, {"PYTHONPATH": str(folder / "site-packages")}
        (folder / "site-packages").mkdir()
        self.reset()

    def reset(self):
        for name, text in {
            "model.py": MODEL,
            "helper.py": "NAME = 'helper-1'",
            "site-packages/installed.py": "NAME = 'installed-1'",
            "data.txt": "data-1",
            "unseen.txt": "x.sin()",
        }.items():
            (self.folder / name).write_text(text)
        (self.folder / "optional.txt").unlink(missing_ok=True)
        shutil.rmtree(self.folder / "site-packages/installed", ignore_errors=True)

    def edit(self, name):
        file = self.folder / name
        file.write_text(file.read_text().replace("-1", "-2"))

    def __call__(self, *arguments, python=sys.executable, **variables):
        options = {"cwd": self.folder, "env": os.environ | self.variables | variables}
        return tool(*arguments, python=python, **options)

    def run(self, output, *flags, **options):
        done = self("run", *FLAGS, "--output", output, *flags, **options)
        assert done.returncode == 0, done.stderr
        return done

    def compare(self, *flags, **variables):
        """Returns its JSON, and the versions of the model that it loaded."""
        (self.folder / "log").write_text("")
        done = self("compare", *flags, "--format", "json", **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), set((self.folder / "log").read_text().splitlines())

    def obstacle(self, *flags, **variables):
        document, _ = self.compare(*QUICKLY, *flags, **variables)
        assert not document["paired"] and document["rows"][0]["speedup"]
        assert document["warnings"][0].startswith("only the saved times were judged, as ")
        return document["warnings"][0]


class ByTheScripts(Project):
    """Nothing stands in for anything here."""

    def __call__(self, command, *arguments):
        script = {"run": RUN_SCRIPT, "compare": COMPARE_SCRIPT}[command]
        environment = os.environ | self.variables
        return execute([sys.executable, script, *arguments], cwd=self.folder, env=environment)


@pytest.fixture(scope="module")
def with_a_baseline(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    assert "kept this build for `compare`" in project.run("before.txt").stderr
    return project


@pytest.fixture
def project(with_a_baseline):
    yield with_a_baseline
    with_a_baseline.reset()


def test_a_rebuilt_torch_is_timed_beside_the_old_one(tmp_path):
    layout, project = layouts.wheel(tmp_path), ByTheScripts(tmp_path)
    project.variables["PYTHONPATH"] += os.pathsep + str(layout.sources)
    project.run("before.txt")
    layouts.rewrite(layout.sources / "torch/autograd/__init__.py", lambda old: old + b"PATCH='new'")
    layouts.rewrite(layout.libraries / "libshm.so", lambda old: old + b"rebuilt")
    assert " KiB more in " in project.run("after.txt").stderr
    shutil.rmtree(layout.sources / "torch")

    first, loaded = project.compare(*QUICKLY)
    assert loaded == {AS_AT_FIRST, AS_AT_FIRST.replace("unpatched", "new")}
    assert first["paired"] and not any("against itself" in warning for warning in first["warnings"])
    changed = first["builds"][1]["changes"]["files"]
    assert changed == ["torch/autograd/__init__.py", "libshm.so"]


def test_the_samples_of_the_turns_are_saved_and_a_budget_adds_to_them(project):
    project.run("after.txt")
    first, loaded = project.compare(*QUICKLY)
    assert first["paired"] and loaded
    assert project.compare(*QUICKLY) == (first, set())
    reported = project("report", "before.txt", "after.txt", *QUICKLY, "--format=json")
    assert json.loads(reported.stdout) == first
    assert not project.compare("--budget", 0)[0]["paired"]

    runs = [read(project.folder / name).before for name in ("before.txt", "after.txt")]
    earlier = read(kept.comparison_file(*runs)).after.results[0].rounds
    project.compare("--budget", 10, "--threshold", 0)
    later = read(kept.comparison_file(*runs)).after.results[0].rounds
    assert later[: len(earlier)] == earlier != later


def test_the_users_own_files_and_settings_are_put_back(project):
    project.edit("model.py")
    project.edit("helper.py")
    project.run("after.txt", TORCH_MODE="2")
    (project.folder / "helper.py").unlink()
    document, loaded = project.compare(*QUICKLY, TORCH_MODE="3")
    after = "model-2 helper-2 installed-1 data-1 none 2 unpatched"
    assert loaded == {AS_AT_FIRST, after}
    assert document["after"]["environment"] == {"TORCH_MODE": "2"}
    assert document["builds"][1]["changes"]["files"] == ["helper.py", "model.py"]

    (project.folder / "log").write_text("")
    done = project("explain", "before.txt", "after.txt", "--rounds", 1, "--format", "json")
    assert rows_of(done)["step"]["before"]["operator_calls"] > 0
    assert set((project.folder / "log").read_text().splitlines()) == loaded


def test_a_kept_run_serves_as_a_build(project):
    project.edit("helper.py")
    (project.folder / "log").write_text("")
    done = project("ab", "--before", "before.txt", *FLAGS)
    loaded = set((project.folder / "log").read_text().splitlines())
    assert loaded == {AS_AT_FIRST, AS_AT_FIRST.replace("helper-1", "helper-2")}
    assert "which differs in helper.py" in done.stdout and "identical" not in done.stdout
    project.edit("data.txt")
    assert "data.txt has changed since" in refusal(project("ab", "--before", "before.txt", *FLAGS))


def test_two_terminals_pair_and_an_unchanged_build_is_named_so(project):
    terminal = {"TERM": "vt52", "OLDPWD": "/", "SHLVL": "7", "SSH_TTY": "/dev/pts/9"}
    terminal |= {"TMUX_PANE": "%3", "WINDOWID": "52428807", "XDG_SESSION_ID": "c12", "_": "/x"}
    project.run("after.txt", **terminal)
    done = project("compare", *QUICKLY)
    assert done.stderr.startswith("the builds now take turns")
    assert "; the builds are identical" in done.stdout.splitlines()[0]
    assert "was it rebuilt?" in done.stdout and "The sides took turns" in done.stdout


def test_a_file_outside_the_kept_build_that_changed_is_named(project):
    project.edit("data.txt")
    project.run("after.txt")
    assert "data.txt has changed since before.txt was made" in project.obstacle()


def test_an_installed_package_that_was_replaced_is_timed_as_each_run_had_it(project):
    """Conda's next build of torch brings another mpmath, which has other files."""
    (project.folder / "site-packages/installed.py").unlink()
    (project.folder / "site-packages/installed").mkdir()
    (project.folder / "site-packages/installed/__init__.py").write_text("from .part import NAME")
    (project.folder / "site-packages/installed/part.py").write_text("NAME = 'installed-2'")
    project.run("after.txt")
    expected = {AS_AT_FIRST, AS_AT_FIRST.replace("installed-1", "installed-2")}
    document, loaded = project.compare(*QUICKLY)
    assert document["paired"] and loaded == expected
    assert "installed.py" in document["builds"][1]["changes"]["files"]


def test_a_file_that_only_the_second_run_had_is_named(project):
    (project.folder / "optional.txt").write_text("new")
    project.run("after.txt")
    assert "optional.txt, which its run did not" in project.obstacle()


@pytest.mark.parametrize(
    ("code", "change"), [("x.cos()", "gives other values"), ("x.clone().sin()", "has other exact")]
)
def test_a_change_that_no_file_shows_is_caught_by_the_counts_and_values(project, code, change):
    project.run("after.txt")
    (project.folder / "unseen.txt").write_text(code)
    assert f"step vjp now {change}" in project.obstacle()


def test_a_variable_that_may_be_a_secret_is_stored_nowhere_and_is_named(project):
    project.run("after.txt", SERVICE="hunter2hunter2")
    assert "the variable SERVICE had another value when after.txt" in project.obstacle()
    stored = [
        *kept.comparison_file(*read(project.folder / "after.txt").sides * 2)
        .parents[1]
        .glob("[rc]*/*")
    ]
    for file in (*stored, project.folder / "after.json"):
        assert b"hunter2" not in file.read_bytes()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_preloaded_library_that_was_rebuilt_is_named(tmp_path):
    project, library = Project(tmp_path), tmp_path / "libextra.so"
    for output in ("before.txt", "after.txt"):
        source = f'char name[] = "{output}";'.encode()
        subprocess.run(["cc", "-shared", "-xc", "-o", library, "-"], input=source, check=True)
        project.run(output, LD_PRELOAD=str(library))
    assert "libextra.so has changed since before.txt" in project.obstacle()


def test_a_python_that_was_replaced_is_named(tmp_path):
    project, python = Project(tmp_path), tmp_path / "venv" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--copies", python.parents[1]])
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "installed.pth").write_text(str(layouts.INSTALLED))
    project.run("before.txt", python=python)
    layouts.rewrite(python, lambda old: old + b"rebuilt")
    python.chmod(0o755)
    project.run("after.txt", python=python)
    assert "bin/python has changed since before.txt" in project.obstacle()


def test_nothing_that_a_result_file_says_is_run(project):
    data = json.loads((project.folder / "before.json").read_text())
    data["arguments"] = ["--stmt", "open('owned', 'w')"]
    (project.folder / "foreign.json").write_text(json.dumps(data))
    reason = project.obstacle("before.txt", "foreign.json")
    assert "the build of foreign.json is not in this user's cache" in reason
    assert not (project.folder / "log").read_text()
    assert "not in this user's cache" in refusal(project("explain", "before.txt", "foreign.json"))
    assert "not in this user's cache" in refusal(project("ab", "--before", "foreign.json"))


def test_a_result_file_is_found_however_it_was_saved_again(project):
    text = json.dumps(json.loads((project.folder / "before.json").read_text()), indent=2)
    (project.folder / "copy.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert kept.find(read(project.folder / "copy.json").before)


@pytest.mark.parametrize("flags", [["--no-keep"], ["--num-iters", 0]])
def test_some_runs_keep_nothing(project, flags):
    assert "kept this build" not in project.run("after.txt", *flags).stderr
    assert not kept.find(read(project.folder / "after.txt").before)


def test_a_build_that_cannot_be_kept_does_not_fail_the_run(project):
    done = project.run("after.txt", AUTOGRAD_BENCH_CACHE_LIMIT="1K")
    assert "this build was not kept" in done.stderr and "the limit is 1 KiB" in done.stderr
    assert "the build of after.txt is not in this user's cache" in project.obstacle()


def test_a_resumed_run_is_kept_with_all_that_it_uses(project):
    project.run("after.txt", "--no-keep")
    data = json.loads((project.folder / "after.json").read_text()) | {"finished": False}
    data["arguments"].remove("--no-keep")
    (project.folder / "after.json").write_text(json.dumps(data))
    assert project("run", "--resume", "--output", "after.txt").returncode == 0
    assert "helper" in kept.find(read(project.folder / "after.txt").before).own_modules


def test_ctrl_c_prints_the_table_so_far_and_the_cache_cannot_be_cleared_meanwhile(project):
    project.run("after.txt")
    runs = [read(project.folder / name).before for name in ("before.txt", "after.txt")]
    options = {"cwd": project.folder, "env": os.environ | project.variables}
    with started("compare", "--threshold", 0, **options) as process:
        wait_until(kept.comparison_file(*runs).exists)
        assert "another compare is timing these two runs" in refusal(
            project("compare", "--budget", 9)
        )
        assert re.search(rf"in use by .*\b{process.pid}\b", refusal(tool("cache", "--clear")))
        process.send_signal(signal.SIGINT)
        done = process.wait()
    assert done.returncode == 130 and "| step | vjp |" in done.stdout
    document, loaded = project.compare()
    assert document["paired"] and not loaded


def test_the_python_functions_keep_and_compare(tmp_path):
    options = {"stmt": "x.sin()", "setup": "x = torch.ones(2)", "num_iters": 1, "gpu": -1}
    runs = forked(lambda: [autograd_bench.run(**options, output=tmp_path / name) for name in "ab"])
    assert "The sides took turns" in repr(
        forked(lambda: autograd_bench.compare(*runs, threshold=1000))
    )
    assert "The sides took turns" not in repr(autograd_bench.compare(*runs, budget=0))


def test_a_baseline_that_was_not_kept_makes_no_further_run(project):
    project.run("old.txt", "--no-keep", "--allocator", "system")
    document, loaded = project.compare("old.txt", "before.txt")
    assert not loaded and document["rows"][0]["reason"] == "unlike-settings"


def test_one_run_is_timed_against_the_build_as_it_is_now(project):
    project.edit("helper.py")
    document, loaded = project.compare("before.txt", *QUICKLY, "--max-memory", "4G")
    assert loaded == {AS_AT_FIRST, AS_AT_FIRST.replace("helper-1", "helper-2")}
    assert document["paired"] and document["builds"][1]["changes"]["files"] == ["helper.py"]

    # Nothing is saved that the next edit could be answered from.
    (project.folder / "model.py").write_text(MODEL.replace(".sum()", ".sum() * 2"))
    done = project("compare", "before.txt", "--fail-on", "differs")
    assert done.returncode == 1 and "**differs**" in done.stdout


def test_the_filters_choose_the_rows_that_take_turns(tmp_path):
    flags = ("--model", "ppl_simple_reg", "--task-filter", "vjp,jvp", "--num-iters", 1, *LIGHT)
    for name in ("before.txt", "after.txt"):
        assert tool("run", *flags, "--output", name, cwd=tmp_path).returncode == 0
    for files in (["before.txt"], []):
        done = tool(
            "compare", *files, "--task-filter", "jvp", *QUICKLY, "--format=json", cwd=tmp_path
        )
        assert [(task, row["verdict"]) for task, row in rows_of(done, "task").items()] == [
            ("jvp", "same")
        ]
    assert "no model matches" in refusal(tool("compare", "--model-filter", "detr", cwd=tmp_path))

    # The rows that were left out are timed when they are asked for.
    done = tool("compare", *QUICKLY, "--format=json", cwd=tmp_path)
    assert [row["reason"] for row in rows_of(done, "task").values()] == ["interval"] * 2, (
        done.stdout
    )


def test_compare_says_when_the_build_on_disk_is_no_longer_the_second_runs(project):
    project.run("after.txt")
    assert "no longer" not in str(project.compare(*QUICKLY)[0]["warnings"])
    project.edit("helper.py")
    warning = project.compare(*QUICKLY)[0]["warnings"][0]
    assert "the build on disk is no longer that of after.txt, as helper.py has changed" in warning


def test_a_moved_folder_and_a_shell_without_an_unread_token_still_take_turns(tmp_path):
    (folder := tmp_path / "old name").mkdir()
    project = Project(folder)
    project.run("before.txt", HF_TOKEN="hunter2hunter2")
    project.edit("helper.py")
    project.run("after.txt", HF_TOKEN="hunter2hunter2")
    project.folder = folder.rename(tmp_path / "new name")
    project.variables = {"PYTHONPATH": str(project.folder / "site-packages")}
    document, loaded = project.compare(*QUICKLY)
    assert document["paired"] and loaded == {
        AS_AT_FIRST,
        AS_AT_FIRST.replace("helper-1", "helper-2"),
    }


@pytest.mark.parametrize("name", ["PROMPT_LEN", "WINDOW_SIZE", "HISTORY_LEN"])
def test_a_variable_that_a_model_reads_matters_whatever_its_name(project, name):
    (project.folder / "model.py").write_text(MODEL.replace("TORCH_MODE", name))
    project.run("ten.txt", **{name: "10"})
    project.run("fourteen.txt", **{name: "14"})
    document, loaded = project.compare("ten.txt", "fourteen.txt", *QUICKLY)
    assert loaded == {AS_AT_FIRST.replace("unset", value) for value in ("10", "14")}
    assert document["after"]["environment"] == {name: "14"}


def test_a_data_file_that_is_opened_for_writing_too_is_an_input(project):
    (project.folder / "model.py").write_text(MODEL.replace('"data.txt"', '"data.txt", "r+"'))
    project.run("first.txt")
    project.edit("data.txt")
    project.run("second.txt")
    assert "data.txt has changed since first.txt" in project.obstacle("first.txt", "second.txt")


@pytest.mark.parametrize(("own", "expected"), [(None, "1"), ("2", "2")])
def test_both_sides_see_the_same_gpus(monkeypatch, own, expected):
    def on_card(number):
        variables = {"CUDA_VISIBLE_DEVICES": number}
        return Interpreter(restored=Restored("run", "", "", variables, [], {}, {}, [], set()))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if own:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", own)
    sides = restoring.with_their_differences([on_card("0"), on_card("1")])
    assert [side.environment({})["CUDA_VISIBLE_DEVICES"] for side in sides] == [expected] * 2


@pytest.mark.parametrize("version", range(1, kept.FORMAT.version + 1))
def test_a_stored_record_still_opens(version):
    record = kept.FORMAT.read(kept.KeptRun, DATA / f"kept-run-{version}.json")
    assert (
        record.jobs["step"].workload.getter == "step"
        and record.variables["OMP_PLACES"].value == "cores"
    )
