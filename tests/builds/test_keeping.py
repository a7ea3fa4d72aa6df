"""The cache of kept builds, with a few small files in the place of torch."""

import errno
import json
import os
import time
from types import SimpleNamespace

import pytest
from factories import run, steady

from autograd_bench.builds import cache, files, keeping, kept
from autograd_bench.engine.launch import Interpreter
from autograd_bench.plan.request import Request
from autograd_bench.protocol import UsedFiles

MEGABYTE = 2**20


@pytest.fixture
def keep(tmp_path, monkeypatch, said):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(keeping.LIMIT_VARIABLE, "3500K")

    def of(name, since=float("inf"), **contents):
        """Returns the run's record, if it was kept, and what the user was told."""
        for place, content in contents.items():
            (tmp_path / place).write_bytes(content)
        torch_files = {f"torch/{place}": str(tmp_path / place) for place in contents}
        used = UsedFiles(others=[str(tmp_path / "data")])
        observed = keeping.Observed(Interpreter(), torch_files, used, since)
        said.clear()
        record = run(steady(name, 1.0), digest=repr(contents)[:20])
        (tmp_path / name).touch()
        keeping.keep(record, tmp_path / name, Request(), [], observed)
        time.sleep(0.01)  # a file's time ticks coarsely
        return kept.find(record), *said

    return of


def library(letter):
    return letter.encode() * MEGABYTE


def names():
    return sorted(os.path.basename(record.name) for record in kept.records())


def test_a_further_build_takes_only_the_room_of_what_changed(keep):
    keep("first", library=library("a"), source=b"old")
    before = cache.size_of(cache.folder())
    _, told = keep("second", library=library("a"), source=b"newer")
    assert "5 B more" in told
    assert cache.size_of(cache.folder()) - before < 20_000  # with the record of its variables


def test_a_rebuild_in_place_does_not_reach_the_kept_file(keep, tmp_path):
    record, _ = keep("first", library=b"old")
    with (tmp_path / "library").open("r+b") as file:
        file.write(b"new")
    torch, _ = kept.laid_out(record)
    assert (torch / "torch" / "library").read_bytes() == b"old"


def test_the_least_recently_used_run_goes_first(keep):
    first, _ = keep("a", library=library("a"))
    keep("b", library=library("b"))
    keep("c", library=library("c"))
    kept.laid_out(first)
    keep("d", library=library("d"))
    assert names() == ["a", "c", "d"]
    assert sum(files.sizes().values()) < 3.1 * MEGABYTE


def test_a_run_that_was_made_again_goes_before_the_baseline_and_any_other_loss_is_told(keep):
    keep("before", library=library("a"))
    keep("after", library=2 * library("b"))
    _, told = keep("after", library=2 * library("c"))
    assert names() == ["after", "before"] and told.startswith("kept")
    _, told, _ = keep("third", library=library("d"))
    assert told.endswith("before is no longer kept")


def test_the_last_run_is_never_dropped_to_make_room(keep):
    keep("before", library=2 * library("a"))
    record, told = keep("after", library=2 * library("b"))
    assert (record, names()) == (None, ["before"])
    assert "it would take 4 MiB beside the last run's, and the limit is 3.42 MiB" in told


def test_most_of_the_free_disk_is_left_alone(keep, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2 * MEGABYTE))
    assert keep("a", library=library("a"))[0] is None


def test_a_full_disk_costs_nothing_that_was_kept_and_leaves_nothing(keep, monkeypatch):
    def clone(source, copy, whole=files.clone):
        whole(source, copy)
        if source.name == "library":
            raise OSError(errno.ENOSPC, "No space left on device")

    keep("before", library=library("a"))
    stored = files.sizes()
    monkeypatch.setattr(files, "clone", clone)
    record, told = keep("after", source=b"new", library=library("b"))
    assert (record, files.sizes()) == (None, stored)
    assert "was not kept" in told and "No space left" in told


def test_a_file_that_changed_during_the_run_rules_out_keeping(keep, tmp_path):
    (tmp_path / "data").write_text("edited")
    assert "data changed during the run" in keep("a", since=time.time() - 60, library=b"")[1]


def test_only_this_user_can_read_what_is_kept(keep):
    keep("a", library=b"")
    assert cache.kept_folder().stat().st_mode & 0o077 == 0


def test_kept_runs_are_listed_and_cleared(keep, cli):
    keep("before.txt", library=library("a"))
    assert "before.txt" in cli("cache").stdout and "1 kept run" in cli("cache").stdout
    (listed,) = json.loads(cli("cache", "--format", "json").stdout)["runs"]
    assert listed["torch"] == "2.13.0" and MEGABYTE <= listed["bytes"] < 1.1 * MEGABYTE
    assert cli("cache", "--clear").returncode == 0
    assert not (kept.records() or files.sizes())


@pytest.mark.parametrize("compiles", [None, "inductor"])
def test_torchs_tests_and_programs_are_not_kept_nor_its_headers_unless_the_run_compiled(
    tmp_path, monkeypatch, compiles
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "file").touch()
    places = ["__init__.py", "bin/torch_shm_manager", "include/a.h", "bin/protoc", "test/a_test"]
    torch_files = {f"torch/{place}": str(tmp_path / "file") for place in places}
    observed, side = keeping.Observed(Interpreter(), torch_files, UsedFiles(), 0), run()
    keeping.keep(side, tmp_path / "run", Request(compile=compiles), [], observed)
    assert set(kept.find(side).torch_files()) == set(list(torch_files)[: 3 if compiles else 2])


def test_a_file_is_hashed_again_only_if_it_was_touched(tmp_path, monkeypatch):
    (file := tmp_path / "library.so").write_bytes(b"old")
    cache.make_kept_folder()
    monkeypatch.setattr(files, "_COARSEST_TICK", -(10**9))
    first, times = files.keys_of([str(file)]), file.stat()
    with monkeypatch.context() as patch:
        patch.setattr(files, "key_of", None)
        assert files.keys_of([str(file)]) == first
    while file.stat().st_ctime_ns == times.st_ctime_ns:
        file.write_bytes(b"new")
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert files.keys_of([str(file)]) != first
