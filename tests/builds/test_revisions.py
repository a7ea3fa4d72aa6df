"""`git:REV`: each side imports its own copy of the user's project, however that is installed."""

import gc
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from commands import LIGHT, refusal, rows_of, tool
from histories import git
from layouts import INSTALLED

from autograd_bench.builds.revisions import Repository

MODEL = """
import torch

def step(device):
    def function(x):
        from shapes import scaling  # late, so that the proof has to come after a call
        return scaling.scale(x)
    return function, (torch.ones(3, device=device),)

def alone(device):
    return torch.sin, (torch.ones(3, device=device),)
"""
HOOK = """
import importlib.util, os, sys

class Editable:
    def find_spec(self, name, path=None, target=None):
        place = os.path.join({root!r}, *name.split("."))
        for file in (place + "/__init__.py", place + ".py"):
            if name.startswith("shapes") and os.path.exists(file):
                return importlib.util.spec_from_file_location(name, file)

sys.meta_path.insert(0, Editable())
"""
CASE = ("--model", "bench.py:step", "--task-filter", "vjp", *LIGHT)


def scaling(factor):
    return f"def scale(x):\n    return {factor} * x\n\ndef unused():\n    pass\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "A change")


def project(folder, root="."):
    folder.mkdir()
    git(folder, "init", "--initial-branch", "main")
    files = {"__init__.py": "", "scaling.py": scaling(2)}
    commit(
        folder,
        {
            ".gitignore": ".venv\n_version.py\n*.so\n",
            **{f"{root}/shapes/{n}": t for n, t in files.items()},
        },
    )
    write(folder, {"bench.py": MODEL})
    return folder


def environment(folder, files):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    write(
        Path(sysconfig.get_path("purelib", vars={"base": folder})),
        {"a.pth": f"{INSTALLED}\n", **files},
    )
    return folder


def state(folder):
    """Without the environment, where Python compiles an import hook as it starts."""
    files = (file for file in folder.rglob("*") if file.is_file() and ".venv" not in file.parts)
    return {file: file.read_bytes() for file in files}


@pytest.mark.parametrize(
    ("root", "install"),
    [(".", "none"), ("src", "none"), ("src", "path"), ("python", "hook"), (".", "copy")],
)
def test_each_side_runs_its_own_copy_and_the_tree_is_untouched(tmp_path, root, install):
    tree = project(tmp_path / "my project", root)
    write(tree / root, {"shapes/scaling.py": scaling(3)})
    files = {
        "none": {},
        "path": {"shapes.pth": f"{tree / root}\n"},
        "hook": {"hook.py": HOOK.format(root=str(tree / root)), "hook.pth": "import hook\n"},
        "copy": {"shapes/__init__.py": "", "shapes/scaling.py": "raise SystemExit('stale')"},
    }
    build, earlier = environment(tree / ".venv", files[install]), state(tree)
    done = tool("ab", "--before", "git:main", "--after", build, *CASE, "--rounds", 1, cwd=tree)
    assert "| step | vjp |  |  | **differs** |" in done.stdout
    assert "- Before: commit " in done.stdout and "- After: the working tree " in done.stdout
    assert f"which differs in {Path(root, 'shapes/scaling.py')}.\n" in done.stdout
    assert "no case ran" not in done.stdout and "against itself" not in done.stdout
    assert state(tree) == earlier


def test_a_change_that_no_case_runs_is_pointed_out(tmp_path):
    tree = project(tmp_path / "project")
    write(tree, {"shapes/scaling.py": scaling(2).replace("pass", "return 1")})
    done = tool("ab", "--before", "git:main", *CASE, "--rounds", 1, cwd=tree)
    assert "; the cases may have missed the change" in done.stdout.splitlines()[0]
    assert "no case ran a changed function (unused), so this table says nothing" in done.stdout


def test_a_side_that_would_not_run_its_own_copy_is_refused(tmp_path):
    tree = project(tmp_path / "project")
    done = tool("ab", "--before", "git:main", "--model", "bench.py:alone", *LIGHT, cwd=tree)
    assert done.returncode == 2 and "imports nothing from the project" in done.stderr
    write(tree, {"bench.py": MODEL + f"open({str(tree / 'notes')!r})"})
    commit(tree, {"notes": "old"})
    write(tree, {"notes": "new"})
    done = tool("ab", "--before", "git:main", *CASE, cwd=tree)
    assert done.returncode == 2 and "uses notes from the working tree" in done.stderr


def test_a_statement_imports_the_project_too_and_its_history_is_searched(tmp_path):
    tree = project(tmp_path / "project", "src")
    for number, factor in enumerate((2, 3, 3)):
        commit(tree, {"src/shapes/scaling.py": scaling(factor), "notes": str(number)})
    case = ("--setup", "from shapes.scaling import scale", "--stmt", "scale(torch.ones(2))", *LIGHT)
    done = tool(
        "bisect", "--good", "git:main~3", "--bad", "git:main", *case, "--format=json", cwd=tree
    )
    assert json.loads(done.stdout)["build"] == "git:" + git(tree, "rev-parse", "main~1")[:12]
    assert [row["verdict"] for row in rows_of(done).values()] == ["differs"]
    again = tool("bisect", "--good", "git:main~3", "--bad", "git:main", *case, cwd=tree)
    assert "going on from" in again.stderr and "trying" not in again.stderr


def test_generated_files_come_along_and_a_changed_compiled_source_is_noted(tmp_path, monkeypatch):
    monkeypatch.chdir(tree := project(tmp_path / "project"))
    commit(tree, {"shapes/kernel.cpp": "old", ".gitattributes": "shapes export-ignore"})
    write(tree, {"shapes/_version.py": "", "shapes/_kernel.so": "", "shapes/kernel.cpp": "new"})
    revision = Repository("git:main").revision("git:main")
    copy = Path(revision.copy)
    assert {"_version.py", "_kernel.so", "scaling.py"} <= {f.name for f in copy.glob("shapes/*")}
    assert revision.uncompiled == "shapes/kernel.cpp"
    del revision
    gc.collect()
    assert not copy.exists()


def statement(code, setup):
    return "--stmt", code, "--setup", setup, *LIGHT, "--num-iters", 1, "--format", "json"


def test_each_side_reads_its_own_tracked_data_and_both_get_what_git_does_not_track(tmp_path):
    tree = project(tmp_path / "project")
    write(tmp_path, {"outside.txt": "5"})
    (tree / "link.txt").symlink_to("../outside.txt")
    commit(tree, {"config.json": "2"})
    write(tree, {"config.json": "20", "shapes/table.txt": "3", "helper.py": "import shapes"})
    setup = (
        "import helper, pathlib; here = pathlib.Path(helper.shapes.__file__).parent; "
        "n = int(open('config.json').read()); "
        "m = int((here / 'table.txt').read_text() + open('link.txt').read())"
    )
    flags = (*statement("torch.ones(2) * n", setup), "--stmt", "torch.ones(2) * m")
    done = tool("ab", "--before", "git:main", *flags, cwd=tree)
    assert [row["verdict"] for row in rows_of(done).values()] == ["differs", "unsure"]
    assert json.loads(done.stdout)["builds"][1]["changes"]["files"] == ["config.json"]


def test_stashing_while_the_sides_are_timed_changes_neither(tmp_path):
    tree = project(tmp_path / "project")
    write(tree, {"shapes/scaling.py": scaling(3)})
    stash = f"import os; os.system('git -C {tree} checkout -q .'); from shapes.scaling import scale"
    done = tool("ab", "--before", "git:main", *statement("scale(torch.ones(2))", stash), cwd=tree)
    assert [row["verdict"] for row in rows_of(done).values()] == ["differs"]
    assert (tree / "shapes/scaling.py").read_text() == scaling(2)


def test_an_untracked_module_is_a_part_of_the_build(tmp_path):
    tree, output = project(tmp_path / "project"), ("--output", tmp_path / "ab.json")
    write(tree, {"shapes/new.py": "A = 1"})
    done = tool("ab", "--before", "git:main", *CASE, "--rounds", 1, *output, cwd=tree)
    assert "which differs in shapes/new.py" in done.stdout
    write(tree, {"shapes/new.py": "A = 2"})
    assert "project's files" in refusal(tool("ab", "--resume", *output, cwd=tree))


def test_a_feature_that_comes_with_its_benchmark_passes_the_gate(tmp_path):
    tree = project(tmp_path / "project")
    write(tree, {"shapes/scaling.py": scaling(2) + "shift = abs\n"})
    flags = statement("scaling.shift(torch.ones(2))", "from shapes import scaling")
    done = tool("ab", "--before", "git:main", *flags, "--fail-on", "slower,broken", cwd=tree)
    assert [row["verdict"] for row in rows_of(done).values()] == ["fixed"]
    assert (done.returncode, done.stderr.splitlines()[-1][:11]) == (0, "gate passed")


def test_bad_usage_gets_one_line(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert "needs a git repository" in refusal(cli("ab", "--before", "git:main"))
    monkeypatch.chdir(tree := project(tmp_path / "project"))
    for name in ("mian", "", "--all"):
        assert f"git has no revision {name!r}" in refusal(cli("ab", f"--before=git:{name}"))
    write(tree, {"torch/__init__.py": ""})
    assert "for torch itself" in refusal(cli("ab", "--before", "git:main"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.factor = 2", "self.factor = 2.0"),
        ("SIZE = 3", "SIZE = 1 + 2"),
        ("(SIZE)", "([SIZE])"),
    ],
    ids=["a constructor", "a constant", "what the setup calls"],
)
def test_an_edit_outside_the_timed_call_is_not_said_to_have_been_missed(tmp_path, old, new):
    source = "import torch\nSIZE = 3\ndef make():\n    return torch.ones(SIZE)\n"
    source += "class Scale:\n    def __init__(self):\n        self.factor = 2\n"
    commit(tree := project(tmp_path / "project"), {"shapes/parts.py": source})
    write(tree, {"shapes/parts.py": source.replace(old, new)})
    case = (
        "--setup",
        "from shapes.parts import *; x, s = make(), Scale()",
        "--stmt",
        "s.factor * x",
    )
    done = tool("ab", "--before", "git:main", *case, *LIGHT, "--rounds", 1, cwd=tree)
    assert "which differs in shapes/parts.py" in done.stdout and "no case ran" not in done.stdout


def test_a_repository_that_git_does_not_trust_is_not_said_to_be_missing(tmp_path):
    variables = os.environ | {
        "GIT_TEST_ASSUME_DIFFERENT_OWNER": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }
    variables |= {"GIT_CONFIG_NOSYSTEM": "1"}
    done = tool("ab", "--before", "git:main", *CASE, cwd=project(tmp_path / "p"), env=variables)
    assert "dubious ownership" in refusal(done) and "safe.directory" in done.stderr
