"""Snapshots, kept runs and `bisect --repo` on a project that is built as PyTorch is.

scikit-build-core installs it in editable mode: its Python files stay in the checkout, and a library
that CMake compiles from a submodule goes to site-packages. The rest of it is the installed torch.
"""

import json
import os
import shutil
import subprocess
import sys

import layouts
import pytest
from commands import LIGHT, RUN_SCRIPT, execute, rows_of, tool
from histories import commit, git

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, ["cmake", "ninja", "cc"])),
    reason="needs CMake, Ninja and a C compiler",
)

FILES = {
    "pyproject.toml": """
[build-system]
build-backend = "scikit_build_core.build"
requires = ["scikit-build-core"]
[project]
name = "torch"
version = "9"
[tool.scikit-build]
build-dir = "build"
wheel.packages = ["torch"]
sdist.include = ["torch"]
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.15)
project(torch C)
add_library(torch_scale SHARED third_party/scale/scale.c)
install(TARGETS torch_scale DESTINATION torch/lib)
file(WRITE ${CMAKE_BINARY_DIR}/generated.py "FRESH = True\\n")
install(FILES ${CMAKE_BINARY_DIR}/generated.py DESTINATION torch)
""",
    "torch/scaling.py": """
import ctypes, os, torch.generated
_folder = os.path.dirname(torch.generated.__file__)
factor = ctypes.CDLL(os.path.join(_folder, "lib", "libtorch_scale.so")).factor
assert torch.generated.FRESH
""",
}
CASE = ("--setup", "from torch.scaling import factor", "--stmt", "factor() * torch.ones(2)", *LIGHT)
# What an installer does with the editable wheel.
BUILD = """
import sys, tempfile, zipfile
from scikit_build_core.build import build_editable
site = sys.argv[1]
with tempfile.TemporaryDirectory() as folder:
    zipfile.ZipFile(f"{folder}/{build_editable(folder)}").extractall(site)
"""


def source(factor):
    return {"scale.c": f"int factor(void) {{ return {factor}; }}\n"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Returns the layout, the command that builds it, and its commits by their subjects."""
    folder = tmp_path_factory.mktemp("source")
    layout, library = layouts.checkout(folder), folder / "scale"
    library.mkdir()
    repo, submodule = layout.sources, layout.sources / "third_party/scale"
    for each in (repo, library):
        git(each, "init", "--initial-branch", "work")
    right, wrong = (commit(library, f"Return {n}", source(n)) for n in (2, 3))
    git(
        repo,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        library,
        submodule.relative_to(repo),
    )
    (repo / "torch/generated.py").write_text("FRESH = False\n")  # as an older build left it
    commits = {}
    for subject, pin in {"Start": right, "Tidy": right, "Bump": wrong}.items():
        git(submodule, "checkout", pin)
        git(repo, "add", submodule)
        commits[subject] = commit(repo, subject, FILES)
    (folder / "build.py").write_text(BUILD)
    command = f"{sys.executable} {folder / 'build.py'} {layout.libraries.parents[1]}"
    yield layout, command, commits
    shutil.rmtree(folder)


def build(project, subject):
    layout, command, commits = project
    git(
        layout.sources,
        "checkout",
        "--recurse-submodules",
        "work" if subject == "Bump" else commits[subject],
    )
    subprocess.run(command, shell=True, cwd=layout.sources, check=True, capture_output=True)


def test_a_kept_run_outlives_a_rebuild_of_the_library(project, tmp_path):
    python = project[0].environment / "bin/python"
    tools = os.environ | {"PYTHONPATH": str(layouts.tool_dependencies(tmp_path))}
    build(project, "Start")
    flags = (*CASE, "--num-iters", 1, "--output", "before.txt")
    assert "kept this" in execute([python, RUN_SCRIPT, *flags], cwd=tmp_path, env=tools).stderr
    build(project, "Bump")
    # The import hook lists every module, and the metadata's folder is named after the version.
    (project[0].sources / "torch/novel.py").touch()
    layouts.rewrite(project[0].sources / "pyproject.toml", lambda old: old.replace(b'"9"', b'"10"'))
    shutil.rmtree(next(project[0].libraries.parents[1].glob("torch-9.dist-info")))
    subprocess.run(project[1], shell=True, cwd=project[0].sources, check=True, capture_output=True)
    git(project[0].sources, "checkout", "pyproject.toml")
    sides = ("--before", "before.txt", "--after", python)
    done = tool("ab", *sides, *CASE, "--num-iters", 0, "--format", "json", cwd=tmp_path, env=tools)
    assert [row["verdict"] for row in rows_of(done).values()] == ["differs"]
    document = json.loads(done.stdout)
    assert document["builds"][1]["changes"]["files"] == ["torch/novel.py", "libtorch_scale.so"]
    assert "against itself" not in str(document["warnings"])


def test_a_search_finds_the_commit_that_moved_the_submodule_and_builds_nothing_twice(project):
    layout, command, commits = project
    git(layout.sources, "checkout", "--recurse-submodules", "work")
    ends = ("--repo", layout.sources, "--good", commits["Start"], "--bad", "HEAD")
    flags = ("--build-command", f"echo >> builds; {command}", "--build", layout.environment, *CASE)
    done = tool("bisect", *ends, *flags)
    assert done.stdout.startswith(f"First bad commit: {commits['Bump']} Bump\n"), done.stderr
    assert "statement`: The values differ" in done.stdout.splitlines()[-1]
    assert git(layout.sources, "status", "--short", "--branch", "--untracked-files=no") == "## work"
    builds = (layout.sources / "builds").read_text()
    assert tool("bisect", *ends, *flags).stdout == done.stdout
    assert (layout.sources / "builds").read_text() == builds
    assert not list(layout.sources.glob(".git/autograd-bench/*/good"))


def test_an_editable_reinstall_by_setuptools_at_another_commit_still_takes_turns(tmp_path):
    layout = layouts.checkout(tmp_path)
    python, site = layout.environment / "bin/python", layout.libraries.parents[1]
    tools = os.environ | {"PYTHONPATH": str(layouts.tool_dependencies(tmp_path))}

    def install(version):
        for earlier in (*site.glob("__editable__*"), *site.glob("torch-*.dist-info")):
            shutil.rmtree(earlier) if earlier.is_dir() else earlier.unlink()
        setup = f"name='torch', version='{version}', packages=['torch']"
        (layout.sources / "setup.py").write_text(f"import setuptools; setuptools.setup({setup})")
        code = BUILD.replace("scikit_build_core.build", "setuptools.build_meta")
        subprocess.run([sys.executable, "-c", code, site], cwd=layout.sources, check=True)
        return next(site.glob("__editable__*finder.py")).name

    hook, case = (
        install("2.13.0a0+git1111111"),
        ("--stmt", "torch.ones(2)", "--num-iters", 1, *LIGHT),
    )
    execute([python, RUN_SCRIPT, *case, "--output", "before.txt"], cwd=tmp_path, env=tools)
    layouts.rewrite(layout.sources / "torch/version.py", lambda old: old + b"# another commit")
    assert install("2.13.0a0+git2222222") != hook
    done = tool("compare", "before.txt", "--budget", 0.1, "--format=json", cwd=tmp_path, env=tools)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["builds"][1]["changes"]["files"] == ["torch/version.py"]
