"""The cache of installed builds. A build is whole once it has its name, and never changes."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autograd_bench.engine.launch import cache_folder as folder
from autograd_bench.errors import InputError
from autograd_bench.results.text import read_text
from autograd_bench.results.versioned import Format

__all__ = ["ROOM_HINT", "Entry", "clear", "downloads", "entries", "folder", "made", "size_of"]

ROOM_HINT = "`autograd-bench cache --clear` makes room, and XDG_CACHE_HOME moves the cache"
_RECORD = "build.json"
_FORMAT = Format(
    "autograd-bench build", 1, "record of a build", "; run: autograd-bench cache --clear"
)
_PARTS = ("builds", "downloads", "bytecode", "searches")


@dataclass
class Entry:
    name: str
    """As it was asked for."""
    torch: str
    python: str
    packages: list[str] = field(default_factory=list)


def downloads() -> Path:
    """uv's own cache. Builds are hard links into it, so they share what they have in common."""
    return folder() / "downloads"


def made(key: str, make: Callable[[Path], Entry], tell: Callable[[str], None]) -> Path:
    """The build's folder. If there is none yet, `make` fills a draft, which then takes its name."""
    build = folder() / "builds" / key
    if (build / _RECORD).exists():
        return build
    with _locked(tell):
        if not (build / _RECORD).exists():
            for stale in (build, *build.parent.glob(".draft-*")):
                shutil.rmtree(stale, ignore_errors=True)
            build.parent.mkdir(exist_ok=True)
            # A name of its own: an installer can outlive a command that was killed.
            with tempfile.TemporaryDirectory(None, ".draft-", build.parent, True) as drafts:
                draft = Path(drafts, key)
                record = _FORMAT.dumps(make(draft), indent=2)
                (draft / _RECORD).write_text(record)
                draft.rename(build)
    return build


@contextlib.contextmanager
def _locked(tell: Callable[[str], None]) -> Iterator[None]:
    import filelock

    try:
        folder().mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder() / "builds.lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            tell("waiting for another command's install")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise InputError(f"cannot write to {folder()}: {error.strerror}; {ROOM_HINT}") from None


def entries() -> dict[Path, Entry]:
    records = sorted(folder().glob(f"builds/[!.]*/{_RECORD}"))
    return {file.parent: _FORMAT.loads(Entry, read_text(file), file) for file in records}


def size_of(top: Path) -> int:
    """A file with several links counts once."""
    stats = (os.lstat(Path(root, name)) for root, _, names in os.walk(top) for name in names)
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())


def clear(tell: Callable[[str], None]) -> None:
    with _locked(tell):
        # First, so that an interruption leaves no part of a build that passes for a whole one.
        for record in folder().glob(f"builds/*/{_RECORD}"):
            record.unlink()
        for part in _PARTS:
            shutil.rmtree(folder() / part, ignore_errors=True)
