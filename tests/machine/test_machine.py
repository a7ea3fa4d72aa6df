"""What the tool reads of the machine, and what it keeps to itself."""

import sys
from types import SimpleNamespace

import pytest
from commands import refusal

from autograd_bench import privacy
from autograd_bench.engine.setup import claim_machine
from autograd_bench.machine import allocator, gpu, host, load
from autograd_bench.machine.cgroup import Cgroup
from autograd_bench.output import console
from autograd_bench.plan.request import Request
from autograd_bench.results.records import GpuState

VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "job/cpu.stat": "usage_usec 9\nthrottled_usec 1500000",
    "job/memory.max": "1000",
    "job/memory.current": "700",
    "job/memory.stat": "active_file 50\ninactive_file 150",
    "job/step/memory.max": "max",
    "job/step/memory.current": "10",
}
VERSION_1 = {
    "membership": "4:cpu,cpuacct:/job\n3:memory:/job\n",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "250000",
    "cpu/job/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.stat": "throttled_time 1500000000",
    "memory/job/memory.limit_in_bytes": "1000",
    "memory/job/memory.usage_in_bytes": "700",
    "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 200",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["version 1", "version 2"])
def test_a_cgroups_limits(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    group = Cgroup(tmp_path, tmp_path / "membership")
    assert (group.cores(), group.free_bytes(), group.throttled_seconds()) == (2.5, 500, 1.5)


def test_without_cgroups_there_are_no_limits(tmp_path):
    group = Cgroup(tmp_path, tmp_path / "absent")
    assert (group.cores(), group.free_bytes(), group.throttled_seconds()) == (None, None, 0)


@pytest.mark.parametrize(
    ("variable", "cores", "threads", "for_rank"),
    [
        ("", 2, 1, 2),
        ("", 64, 1, 10),
        ("32", 2, 32, 32),
        ("4,2", 8, 4, 4),
        ("0", 3, 1, 3),
        ("many", 3, 1, 3),
    ],
)
def test_the_default_threads(monkeypatch, variable, cores, threads, for_rank):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    monkeypatch.setattr(host, "usable_cores", lambda: cores)
    assert claim_machine(Request()).threads == threads
    assert claim_machine(Request(), on_all_cores=True).threads == for_rank
    assert claim_machine(Request(num_threads=5)).threads == 5


def test_names_and_the_home_folder_are_hidden_and_can_be_restored(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setattr(privacy, "_names_to_mask", lambda: {"<host>": "lab-7", "<user>": "ada"})
    text = "/home/ada/m.py on lab-7, /scratch/ada/x, /home/adam and adaptive"
    assert privacy.scrub(text) == "~/m.py on <host>, /scratch/<user>/x, /home/<user> and adaptive"
    assert privacy.restore(privacy.scrub_reversibly(text)) == text


def test_a_cgroups_soft_limit_binds_too(tmp_path):
    files = {
        "membership": "0::/",
        "memory.max": "max",
        "memory.high": "900",
        "memory.current": "700",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert Cgroup(tmp_path, tmp_path / "membership").free_bytes() == 200


@pytest.mark.parametrize(("answer", "cores"), [("8\n", 8), ("", 12)], ids=["Apple's", "Intel's"])
def test_a_macs_efficiency_cores_get_no_threads(monkeypatch, answer, cores):
    monkeypatch.setattr(host.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(host.subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=answer))
    monkeypatch.setattr(host.psutil, "cpu_count", lambda logical: 12)
    monkeypatch.setattr(host, "allowed_cpus", lambda: list(range(12)))
    monkeypatch.setattr(Cgroup, "cores", lambda _self: None)
    assert host.usable_cores() == cores


def test_load_is_read_from_our_own_cpus_when_others_are_offline(monkeypatch):
    times = [SimpleNamespace(user=seconds, system=0) for seconds in (1, 20, 300)]
    monkeypatch.setattr(load.psutil, "cpu_times", lambda percpu: times)
    monkeypatch.setattr(host, "text_or_nothing", lambda _path: "0,2-3\n")
    monkeypatch.setattr(load, "allowed_cpus", lambda: [2])
    monkeypatch.setattr(load, "_limits", load._limits.__wrapped__)
    assert load.LoadMeter(lambda: 0)._read_cpu_times().busy == 20


@pytest.mark.parametrize("command", [["ab"], ["rank", "--model", "maml", "--want", "jvp"]])
def test_a_missing_scipy_is_noticed_before_any_measuring(cli, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert "missing scipy" in refusal(cli(*command))


def test_a_gpus_driver_clock_and_other_tenants_are_read(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text(
        '#!/bin/sh\ncase "$2" in *driver*) echo 580.65;;'
        ' *clocks*) echo "1410, 0x0000000000000004";;'
        " *) echo 7; echo 8; echo 9;; esac"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (gpu.driver_version("GPU-1"), gpu.state("GPU-1", 2)) == (
        "580.65",
        GpuState(1410, True, 1),
    )
    program.unlink()
    assert (gpu.driver_version("GPU-1"), gpu.state("GPU-1", 2)) == (None, None)


def test_the_retaining_policy_reaches_the_mimalloc_that_torch_has_on_aarch64():
    assert allocator.variables("retain", [{}])["MIMALLOC_PURGE_DELAY"] == "-1"


def test_a_line_of_progress_is_written_in_one_piece(monkeypatch):
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=(pieces := []).append, flush=list))
    console.note("round 1")
    assert pieces == ["round 1\n"]
