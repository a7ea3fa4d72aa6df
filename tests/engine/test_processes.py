"""Real parents and forks: what they are given, and what is left when one is killed."""

import ctypes.util
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from commands import (
    LIGHT,
    fresh_tool,
    is_gone,
    models,
    rows_of,
    started,
    tool,
    wait_until,
)
from fork_server import Fork

from autograd_bench.cli.main import main
from autograd_bench.engine import addresses as drawing
from autograd_bench.engine.file_guard import FileGuard
from autograd_bench.errors import InputError
from autograd_bench.output import console
from autograd_bench.protocol import ADDRESS_SEED
from autograd_bench.results.reading import read

BRIEFLY = (*LIGHT, "--task-filter", "vjp")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and needs glibc")


def circumstances(folder, *flags, command="run", run=tool, **variables):
    """Of each worker that loaded the model: its parent, and the allocator's variables."""
    environment = os.environ | {"LOGS": str(folder)} | variables
    getter = models("two_sided.py", "logs_its_circumstances")
    output = ("--output", folder / "out.json", "--num-iters", 2)
    done = run(command, *getter, *BRIEFLY, *output, *flags, env=environment)
    assert done.returncode == 0, done.stderr
    return [line.split() for line in (folder / "circumstances").read_text().splitlines()]


def test_workers_are_forks_of_a_new_parent_in_each_round_and_retain_memory(tmp_path):
    logged = circumstances(tmp_path, "--no-keep", run=fresh_tool)
    assert {(origin, retains) for origin, _, retains in logged} == {("forked", "0")}
    assert len({parent for _, parent, _ in logged}) == 3
    assert read(tmp_path / "out.json").before.settings.allocator == "retain"


def test_a_process_that_has_started_a_thread_is_not_forked(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[999], daemon=True).start()"
    )
    logged = circumstances(tmp_path, "--allocator", "system", PYTHONPATH=str(tmp_path))
    assert {(origin, retains) for origin, _, retains in logged} == {("spawned", "None")}


def test_one_sides_own_allocator_setting_leaves_both_sides_alone(tmp_path):
    logged = circumstances(tmp_path, "--after-env", "MALLOC_MMAP_MAX_=7", command="ab")
    assert {retains for *_, retains in logged} == {"None", "7"}
    assert read(tmp_path / "out.json").after.settings.allocator == "system"


def addresses(folder, *flags, **options):
    """Of each worker: its round's seed, and where things lie, such as a library and its stack."""
    flags += ("--after-env", "LONGER=environment")
    environment = os.environ | {"LOGS": str(folder)}
    getter = models("two_sided.py", "logs_its_addresses")
    done = fresh_tool("ab", *getter, *BRIEFLY, *flags, env=environment, **options)
    assert done.returncode == 0, done.stderr
    return {tuple(line.split()) for line in (folder / "addresses").read_text().splitlines()}


@pytest.fixture
def drawn_addresses():
    if subprocess.run(["setarch", "--addr-no-randomize", "true"], capture_output=True).returncode:
        pytest.skip("a sandbox keeps the kernel's random addresses")


def test_the_sides_of_a_round_share_their_addresses_and_rounds_do_not(tmp_path, drawn_addresses):
    seeds, libraries, stacks = zip(*addresses(tmp_path, "--num-iters", 2), strict=True)
    assert len(seeds) == len(set(seeds)) >= 2
    assert len(set(libraries)) > 1 < len(set(stacks))


def test_a_sandbox_that_keeps_the_kernels_addresses_still_gets_the_rounds_seed(monkeypatch):
    refusing = SimpleNamespace(personality=lambda _flags: -1)
    monkeypatch.setattr(drawing.ctypes, "CDLL", lambda _name: refusing)
    with drawing.drawn_from(7, ["python"], {}) as environment:
        assert environment[ADDRESS_SEED].startswith("7 ")


def test_a_limit_on_the_address_space_leaves_the_addresses_to_the_kernel(tmp_path):
    def limit():
        psutil.Process().rlimit(psutil.RLIMIT_AS, (2**36, 2**36))

    seeds, *_ = zip(*addresses(tmp_path, "--num-iters", 0, preexec_fn=limit), strict=True)
    assert len(seeds) == 2 * len(set(seeds))


def test_a_crash_on_a_shared_cpu_is_charged_to_its_own_side():
    getter = models("two_sided.py", "crashes_on_a_shared_cpu")
    flags = ("--after-env", "SIDE=after", "--num-threads", 1, "--format", "json")
    (row,) = rows_of(tool("ab", *getter, *BRIEFLY, *flags)).values()
    assert row["verdict"] == "broken"


def test_bytecode_is_never_stale_and_is_cached_outside_the_users_folders(tmp_path):
    flags = ("--setup", "import neighbour", "--stmt", "neighbour.check()", "--num-iters", 0, *LIGHT)
    statuses = []
    for number in "12":
        (tmp_path / "neighbour.py").write_text(f"def check(): assert {number} == 1")
        os.utime(tmp_path / "neighbour.py", (1e9, 1e9))
        statuses.append(tool("run", *flags, cwd=tmp_path).returncode)
    assert (statuses, os.listdir(tmp_path)) == ([0, 1], ["neighbour.py"])


def test_bytecode_is_cached_even_where_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "cache").touch()
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path)}
    (tmp_path / "neighbour.py").write_text("")
    flags = ("--setup", "import neighbour", "--stmt", "1", "--num-iters", 0, *LIGHT)
    assert tool("run", *flags, cwd=tmp_path, env=os.environ | variables).returncode == 0
    assert list(tmp_path.glob("autograd-bench-code-*/*.pyc"))


def test_the_next_command_removes_a_killed_ones_temporary_folder(tmp_path):
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}}
    with started("run", "--stmt", "__import__('time').sleep(99)", *LIGHT, **options) as process:
        (left,) = wait_until(lambda: list(tmp_path.glob(f"autograd-bench-*/{process.pid}-*")))
        process.send_signal(signal.SIGKILL)
        process.wait()
    assert left.exists()
    assert tool("run", "--stmt", "1", "--num-iters", 0, *LIGHT, **options).returncode == 0
    assert not list(tmp_path.glob("autograd-bench-*/*-*"))


@pytest.mark.parametrize(
    ("folder", "cause"),
    [("cache/autograd-bench", "was moved or changed"), ("src", "was it rebuilt")],
)
def test_a_cache_that_was_moved_is_not_taken_for_a_rebuild(tmp_path, monkeypatch, folder, cause):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (file := tmp_path / folder / "module.py").parent.mkdir(parents=True)
    file.touch()
    (guard := FileGuard()).watch([str(file)])
    file.parent.rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=cause):
        guard.require_unchanged()


@pytest.mark.parametrize("victim", ["tool", "parent", "fork"])
def test_a_kill_leaves_no_process_behind_and_loses_no_finished_row(tmp_path, victim):
    output, seen = tmp_path / "ab.json", set()
    getters = models("two_sided.py", "doubles_after", "waits_once_the_other_is_decided")
    flags = ("--after-env", "SIDE=after", "--threshold", 20, "--rounds", 10, "--format", "json")
    arguments = list(map(str, ["ab", *getters, *BRIEFLY, *flags, "--output", output]))

    def command():
        """The other model has to learn of the verdict before its own next round."""
        verdict = "verdict on doubles_after vjp: slower"
        console.note = lambda line: line.startswith(verdict) and (tmp_path / "decided").touch()
        sys.exit(main(arguments))

    with Fork(command, tmp_path, os.environ | {"LOGS": str(tmp_path)}) as process:
        waiting = tmp_path / "waiting"
        fork = psutil.Process(
            int(wait_until(lambda: waiting.exists() and waiting.read_text()).split()[0])
        )
        seen.update(psutil.Process(process.pid).children(recursive=True))
        target = {"tool": process.pid, "parent": fork.ppid(), "fork": fork.pid}[victim]
        os.kill(target, signal.SIGKILL)
        (tmp_path / "decided").unlink()
        done = process.wait()
    wait_until(lambda: all(map(is_gone, seen)))
    assert len(seen) >= 4
    assert done.returncode == (-signal.SIGKILL if victim == "tool" else 0)
    rows = rows_of(tool("compare", output, "--format", "json"))
    assert rows["doubles_after"]["verdict"] == "slower"
    assert rows["waits_once_the_other_is_decided"]["verdict"] == "unsure"


@pytest.mark.parametrize("name", ["mimalloc", "jemalloc"])
def test_another_allocator_can_be_preloaded(name):
    if not (library := ctypes.util.find_library(name)):
        pytest.skip(f"needs lib{name}")
    flags = ("--stmt", "torch.ones(2**18)", *LIGHT, "--rounds", 1, "--allocator", "retain")
    limits = ("--max-memory", "2G", "--format", "json")
    (row,) = rows_of(tool("ab", "--after-env", f"LD_PRELOAD={library}", *flags, *limits)).values()
    assert row["speedup"], row


def test_each_build_has_a_cache_of_compiled_code_of_its_own(tmp_path):
    setup = "import os; print(os.environ['TORCHINDUCTOR_CACHE_DIR'], file=open('log', 'a'))"
    done = tool("run", "--setup", setup, "--stmt", "1", *LIGHT, "--num-iters", 0, cwd=tmp_path)
    assert f"checksum {os.path.basename((tmp_path / 'log').read_text().split()[0])})" in done.stdout
