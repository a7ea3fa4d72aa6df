"""Builds by name: real uv, on an index that the test serves."""

import json
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from commands import DATA, LIGHT, is_gone, refusal, started, tool, wait_until
from indexes import wheel

from autograd_bench.builds import cache, finding, installing, store, uv, uv_settings
from autograd_bench.builds.installing import Installer
from autograd_bench.comparison.request import InstallingRequest
from autograd_bench.errors import InputError

STATEMENT = ("--setup", "import release", "--stmt", "torch.ones(release.SIZE)", *LIGHT)


def loaded(environment, module="release"):
    code = f"import {module}; print({module}.VERSION)"
    return subprocess.check_output([environment / "bin/python", "-c", code], text=True).strip()


def test_a_build_is_installed_once_and_then_needs_no_index(index, said):
    wheel(index.folder, "9.1.0")
    first = Installer().release("torch==9.1.0")
    assert loaded(first) == "9.1.0" and said[0] == "installing torch==9.1.0"
    index.on_request = said.append
    said.clear()
    assert Installer().release("torch==9.1.0") == first
    assert said == []


def test_a_run_on_the_cpu_takes_the_cpu_wheel_where_there_is_one(index):
    for version in ("9.1.0+cpu", "9.1.0+cu130", "9.2.0", "9.3.0.dev20260101+cpu"):
        wheel(index.folder, version)
    on_the_cpu = Installer(is_for_the_cpu=True)
    assert loaded(on_the_cpu.release("torch==9.1.0")) == "9.1.0+cpu"
    assert loaded(on_the_cpu.release("torch==9.1.0+cu130")) == "9.1.0+cu130"
    assert loaded(on_the_cpu.release("torch==9.2")) == "9.2.0"
    assert loaded(on_the_cpu.release("torch==9.3.0.dev20260101")) == "9.3.0.dev20260101+cpu"
    assert loaded(Installer().release("torch==9.1.0")) == "9.1.0+cu130"


def test_pytorchs_own_index_serves_only_a_user_without_an_index_of_their_own(index, monkeypatch):
    wheel(index.folder, "9.1.0")
    wheel(index.folder / "whl/cpu", "9.1.0+cpu")
    wheel(index.folder / "whl/nightly/cpu", "9.2.0.dev20260101+cpu")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setattr(installing, "_INDEX_OF_PYTORCH", f"{index.url}/whl")
    assert loaded(Installer(True).release("torch==9.1")) == "9.1.0"

    monkeypatch.setattr(uv_settings.UvSettings, "has_own_index", False)
    assert loaded(Installer(True).release("torch==9.1.0")) == "9.1.0+cpu"
    assert loaded(Installer(True).release("torch==9.2.0.dev20260101")).endswith("101+cpu")
    wheel(index.folder, "2.0", "helper")
    wheel(index.folder / "whl/cpu", "1.0", "helper")
    with_helper = Installer(True, ["helper>=2"]).release("torch==9.1.0")
    assert (loaded(with_helper), loaded(with_helper, "helper")) == ("9.1.0+cpu", "2.0")
    with pytest.raises(InputError, match="the index has no nothing"):
        Installer(True, ["nothing"]).release("torch==9.1.0")
    with pytest.raises(InputError, match="say which kind of nightly"):
        Installer().release("torch==9.2.0.dev20260102")


@pytest.mark.parametrize("variable", ["UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"])
def test_the_users_settings_say_where_wheels_come_from(index, monkeypatch, variable):
    wheel(index.folder, "9.0.0")
    file = wheel(index.folder / "other", "9.1.0")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv(variable, str(file.parent) if "LINKS" in variable else f"{index.url}/other")
    assert loaded(Installer().release("torch==9.1.0")) == "9.1.0"


def test_further_packages_make_a_build_of_their_own(index):
    wheel(index.folder, "9.1.0")
    wheel(index.folder, "1.5", "helper", requires=["torch>=9"])
    plain, with_helper = (Installer(False, p).release("torch==9.1.0") for p in ([], ["helper"]))
    assert plain != with_helper and loaded(with_helper, "helper") == "1.5"
    with pytest.raises(InputError, match="the index has no nothing"):
        Installer(False, ["nothing"]).release("torch==9.1.0")


def test_a_build_gets_what_the_chosen_models_import(index):
    wheel(index.folder, "9.1.0")
    wheel(index.folder, "1.5", name="scipy")
    plain, for_all = (
        InstallingRequest(model_filter=models).installer(["torch==9.1.0"])
        for models in ("resnet18", "")
    )
    assert not plain.packages
    assert loaded(for_all.release("torch==9.1.0"), "scipy") == "1.5"


def test_a_wheel_that_was_built_again_is_installed_again(index, tmp_path):
    file = wheel(tmp_path / "my wheels", "9.1.0a0+gitabc")
    assert loaded(Installer().wheel(file)) == "9.1.0a0+gitabc"
    wheel(tmp_path / "my wheels", "9.1.0a0+gitabc", source="VERSION = 'rebuilt'")
    assert loaded(Installer().wheel(file)) == "rebuilt"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--before", "torch==9.9"], "cannot install torch==9.9: the index has no torch==9.9"),
        (["--before", "torch==9.0.0"], "it has no wheel for Python 3."),
        (["--before", "torch>=9"], "names no one version"),
        (["--before", "torch=9.1.0"], "names no one version"),
        (["--before", "9.1.0"], "did you mean torch==9.1.0?"),
        (["--before", "torch-1-py3-none-any.whl"], "there is no wheel at"),
        (["--before", "index/other/other-1-py3-none-any.whl"], "no wheel of torch"),
        (["--before", "torch-2-py3-none-any.whl"], "cannot install torch-2-py3-none-any.whl"),
        (["--before", "torch==9.1.0", "--after", "nowhere"], "no build at 'nowhere'"),
        (["--with", "numpy"], "--with adds to a build named as"),
    ],
)
def test_what_cannot_be_installed_gets_one_line(index, cli, flags, cause):
    wheel(index.folder, "9.0.0", tag="cp27-cp27m-manylinux1_x86_64")
    wheel(index.folder, "9.1.0")
    wheel(index.folder, "1", "other")
    Path("torch-2-py3-none-any.whl").write_text("cut off")
    assert cause in refusal(cli("ab", *flags, *LIGHT))
    assert store.entries("release") == {}


def test_without_a_network_or_room_nothing_is_left_and_the_next_try_works(index, monkeypatch):
    wheel(index.folder, "9.1.0", requires=["nvidia_cublas"])
    wheel(index.folder, "1", "nvidia_cublas").parent.rename(index.folder / "nvidia-cublas")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="cannot fetch") as raised:
        index.on_request = lambda _path: 1 / 0
        patch.setattr(index, "handle_error", lambda *_: None)
        Installer().release("torch==9.1.0")
    assert not isinstance(raised.value, uv.Unavailable) and "\n" not in str(raised.value)

    index.on_request, usage = lambda _path: None, shutil.disk_usage(".")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"about 7.* has 2.* free"):
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2 * 2**30))
        Installer().release("torch==9.1.0")
    assert list((cache.folder() / "builds").iterdir()) == []

    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2**40))
    assert loaded(Installer().release("torch==9.1.0")) == "9.1.0"


def test_a_disk_that_fills_up_meanwhile_is_named():
    said = "  \u00d7 Failed to download\n  \u2570\u2500\u25b6 No space left on device"
    assert "is full; `autograd-bench cache --clear`" in str(uv.as_one_line_error(said))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_install_that_is_cut_off_is_never_used(index, number):
    wheel(index.folder, "9.1.0")
    is_installing, may_go_on = threading.Event(), threading.Event()

    def hold(_path):
        if list(cache.folder().glob("builds/.draft-*/*/pyvenv.cfg")):
            is_installing.set()
            may_go_on.wait(60)

    index.on_request = hold
    with started("ab", "--before", "torch==9.1.0", *STATEMENT) as process:
        assert is_installing.wait(60)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        done = process.wait()
    wait_until(lambda: children and all(map(is_gone, children)), seconds=20)
    may_go_on.set()
    if number == signal.SIGINT:
        assert (done.returncode, done.stderr.splitlines()[-1]) == (130, "interrupted")
    assert store.entries("release") == {}
    assert loaded(Installer().release("torch==9.1.0")) == "9.1.0"


def test_commands_that_want_one_build_at_once_install_it_once(index, said):
    wheel(index.folder, "9.1.0")
    with ThreadPoolExecutor(3) as threads:
        found = set(threads.map(lambda _: Installer().release("torch==9.1.0"), "abc"))
    assert len(found) == said.count("installing torch==9.1.0") == 1


def test_the_cache_is_listed_and_cleared(index, cli):
    wheel(index.folder, "9.1.0+cpu")
    folder = Installer(True).release("torch==9.1.0")
    assert "| torch==9.1.0 | 9.1.0+cpu | 3." in cli("cache").stdout
    (listed,) = json.loads(cli("cache", "--format", "json").stdout)["builds"]
    assert listed["folder"] == str(folder) and listed["bytes"] > 0
    assert cli("cache", "--clear").stderr.startswith("freed ")
    assert not folder.exists() and "holds 0 builds" in cli("cache").stdout


def test_the_versions_between_two_are_those_with_a_wheel_for_this_python(index):
    nightlies = [f"9.11.0.dev2026010{day}" for day in (1, 2, 3)]
    for version in ("9.8.0", "9.9.0", "9.9.1+cpu", "9.9.1+cu130", "9.10.0", "9.11.0", *nightlies):
        wheel(index.folder, version)
    wheel(index.folder, "9.9.2", tag="cp27-cp27m-manylinux1_x86_64")
    between = Installer().between
    assert between("torch==9.9.0", "torch==9.11.0") == ["torch==9.9.1", "torch==9.10.0"]
    assert between("torch==9.10", f"torch=={nightlies[2]}") == [
        f"torch=={v}" for v in nightlies[:2]
    ]
    with pytest.raises(InputError, match="later version"):
        between("torch==9.10.0", "torch==9.9.0")


@pytest.mark.parametrize(
    ("text", "label", "name"),
    [
        ("old=torch==2.9.1", "old", "torch==2.9.1"),
        ("my fix=git:HEAD~1", "my fix", "git:HEAD~1"),
        *((text, text, text) for text in ("torch==2.9.1", "./a=b", "git:a=b", "torch>=2", "venv")),
    ],
)
def test_a_label_is_told_from_a_build(text, label, name):
    assert finding.label_and_name(text) == (label, name)


def test_several_releases_give_one_table_that_is_saved_and_resumed(index, tmp_path):
    sources = {"9.0": "SIZE = 4", "9.1": "SIZE = 4", "9.2": "SIZE = 5", "9.3": "SIZE = None"}
    files = [wheel(index.folder, version, source=source) for version, source in sources.items()]
    later = ["torch==9.1", "wider=torch==9.2", files[3]]
    builds = ["--before", "torch==9.0", *(word for name in later for word in ("--after", name))]
    output = ("--output", tmp_path / "ab.txt")
    done = tool("ab", *builds, *STATEMENT, "--rounds", 1, *output, "--format", "json")
    rows = json.loads(done.stdout)["rows"]
    assert [row["build"] for row in rows[:2]] == ["torch==9.1", "wider"]
    assert [row["verdict"] for row in rows] == ["unsure", "differs", "broken"]
    assert rows[0]["speedup"] and done.returncode == 1

    resumed = tool("ab", "--resume", "--rounds", 2, *output, "--format", "markdown")
    assert "| model | task | torch==9.0 | torch==9.1 | wider | " in resumed.stdout
    assert "2 rounds" in resumed.stdout
    assert tool("compare", tmp_path / "ab.txt").stdout == resumed.stdout


def test_uv_takes_the_indexes_from_the_users_project_and_obeys_nothing_else(
    index, tmp_path, monkeypatch
):
    wheel(index.folder / "own", "9.1.0")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (project := tmp_path / "project").mkdir()
    files = {
        "requirements.txt": "precious==1\n",
        "pyproject.toml": f"""
            [tool.uv]
            required-version = "<0.1"
            constraint-dependencies = ["torch<2"]
            [tool.uv.pip]
            output-file = "requirements.txt"
            index-url = "{index.url}/own"
        """,
    }
    for name, text in files.items():
        (project / name).write_text(text)
    monkeypatch.chdir(project)
    assert loaded(Installer().release("torch==9.1.0")) == "9.1.0"
    assert {file.name: file.read_text() for file in project.iterdir()} == files


def test_an_indexs_password_is_on_no_command_line_and_in_no_message(index, monkeypatch):
    def look(_path):
        command_lines.extend(" ".join(child.cmdline()) for child in psutil.Process().children())

    command_lines, index.on_request = [], look
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//ada:hunter2hunter2@"))
    with pytest.raises(InputError) as raised:
        Installer().release("torch==9.1.0")
    assert any("pip compile" in line for line in command_lines)
    assert "hunter2" not in " ".join([*command_lines, str(raised.value)])


def test_the_downloads_of_an_interrupted_install_are_removed_by_the_next(index):
    wheel(index.folder, "9.1.0")
    (left := cache.downloads() / ".tmpAb12").mkdir(parents=True)
    Installer().release("torch==9.1.0")
    assert not left.exists()


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_entry_of_each_version_still_opens(tmp_path, monkeypatch, version):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (folder := cache.folder() / "builds" / "key").mkdir(parents=True)
    shutil.copy(DATA / f"build-{version}.json", folder / cache.RECORD)
    assert store.entries("release") == {
        folder: store.Entry("torch==2.9.1", "2.9.1", "3.11", ["numpy"])
    }
