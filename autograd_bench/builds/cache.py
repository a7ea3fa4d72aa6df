"""The cache's folder and locks, and the scratch folder of each command that uses it."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from autograd_bench.engine.launch import cache_folder
from autograd_bench.engine.scratch import in_use, own_folder_in
from autograd_bench.errors import InputError, trying_to
from autograd_bench.output import console
from autograd_bench.results import migration

ROOM_HINT = "`autograd-bench cache --clear` makes room, and XDG_CACHE_HOME moves the cache"
RECORD = "build.json"
"""The name of the file that makes a folder an entry of the store."""
_PARTS = ("builds", "downloads", "code", "compiled", "searches", "kept")


folder = cache_folder


def kept_folder() -> Path:
    return folder() / "kept"


def make_kept_folder() -> None:
    """Make the folder of kept runs, which only this user may read: it has their own files."""
    folder().mkdir(parents=True, exist_ok=True)
    kept_folder().mkdir(mode=0o700, exist_ok=True)
    for part in ("files", "runs", "comparisons", "flags"):
        (kept_folder() / part).mkdir(exist_ok=True)


def scratch() -> Path:
    """Return this command's own folder in the cache. While it has one, nobody clears the cache."""
    return _scratch_in(folder())


@functools.cache
def _scratch_in(top: Path) -> Path:
    with locked():
        return own_folder_in(top / "running")[0]


def other_users() -> list[str]:
    """Return the ids of the other processes that use the cache. The caller holds its lock."""
    users = {own.name.partition("-")[0] for own in in_use(folder() / "running")}
    return sorted(users - {str(os.getpid())})


def downloads() -> Path:
    """Return the folder that uv caches its downloads in.

    Builds are hard links into it, so they share what they have in common.
    """
    return folder() / "downloads"


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Hold the cache's lock. Say so if another command has to be waited for."""
    import filelock

    with trying_to(f"write to {folder()}", ROOM_HINT):
        folder().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder() / "builds.lock")
        try:
            held = lock.acquire(timeout=0)
        except filelock.Timeout:
            console.tell("waiting for another command that writes to the cache")
            held = lock.acquire()
        with held:
            yield


def size_of(top: Path) -> int:
    """Return a folder's size in bytes, counting a file with several links once."""
    stats = (os.lstat(Path(root, name)) for root, _, names in os.walk(top) for name in names)
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())


def clear() -> None:
    """Empty the cache, unless another command is using it."""
    with locked():
        if others := other_users():
            raise InputError(
                f"the cache is in use by process {', '.join(others)}; clear it when that has ended"
            )
        # First, so that an interruption leaves no part of a build that passes for a whole one.
        for record in folder().glob(f"builds/*/{RECORD}"):
            record.unlink()
        shutil.rmtree(kept_folder() / "runs", ignore_errors=True)
        migration.clear_away_old_folders(folder())
        for part in _PARTS:
            shutil.rmtree(folder() / part, ignore_errors=True)
