"""Temporary folders that go even if their command is killed, since the next one removes them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from pathlib import Path

_USER = os.getuid() if hasattr(os, "getuid") else 0


def private_folder(name: str, preferred: Path | None = None) -> Path:
    """Return a folder that is this user's and can be written: the preferred one, or a temporary."""
    for folder in filter(None, [preferred, Path(tempfile.gettempdir(), f"{name}-{_USER}")]):
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.lstat().st_uid == _USER and os.access(folder, os.W_OK):
                return folder
    return Path(tempfile.mkdtemp(prefix=f"{name}-"))


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Return a new temporary folder, to be used as a context."""
    own, _ = own_folder_in(private_folder("autograd-bench"))
    return tempfile.TemporaryDirectory(dir=own, ignore_cleanup_errors=True)


@functools.cache
def own_folder_in(top: Path) -> tuple[Path, object]:
    """Make this process's folder within another, and return it with the lock that marks its use."""
    import filelock

    top.mkdir(exist_ok=True)
    with filelock.FileLock(top / "lock"):
        in_use(top)
        own = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=top))
        lock = filelock.FileLock(own / "lock", thread_local=False)
        lock.acquire()
    atexit.register(shutil.rmtree, own, ignore_errors=True)
    return own, lock


def in_use(top: Path) -> list[Path]:
    """Return the folders of the running commands, and remove those that killed ones have left."""
    import filelock

    running = []
    for folder in top.glob("*-*"):
        try:
            with filelock.FileLock(folder / "lock", timeout=0):
                pass
            shutil.rmtree(folder, ignore_errors=True)
        except filelock.Timeout:
            running.append(folder)
    return running
