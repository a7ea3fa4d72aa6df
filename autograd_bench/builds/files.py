"""The files of kept builds, each stored once under a key that is made from its contents."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autograd_bench.builds import cache
from autograd_bench.digests import short_hash
from autograd_bench.results.writing import replace_atomically

_EXECUTABLE = "x"
# A file that was written within this many nanoseconds could change again, and keep its times.
_COARSEST_TICK = 2 * 10**9
_FICLONE = 0x40049409


def folder() -> Path:
    return cache.kept_folder() / "files"


def path_of(key: str) -> Path:
    return folder() / key


def key_of(file: Path) -> str:
    """Return the key that the file would be stored under. Hard links share one mode, too."""
    digest = hashlib.sha256()
    with file.open("rb") as content:
        while block := content.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:32] + _EXECUTABLE * bool(file.stat().st_mode & 0o100)


def has_key(file: str, key: str) -> bool:
    return os.path.isfile(file) and key_of(Path(file)) == key


def is_intact(key: str) -> bool:
    """Tell whether a key is stored. A file that root has edited through a link is removed."""
    if not has_key(str(path_of(key)), key):
        path_of(key).unlink(missing_ok=True)
    return path_of(key).exists()


def keys_of(files: Iterable[str]) -> dict[str, str]:
    """Return each file's key by its path. One that has not been touched is not hashed again."""
    memo, began = cache.kept_folder() / "keys.json", time.time_ns()
    known: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError):
        known = json.loads(memo.read_bytes())
    states = {path: os.stat(path) for path in sorted(set(files))}
    # A program can set any time of a file but `st_ctime`.
    stamps = {
        path: f"{s.st_dev} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}"
        for path, s in states.items()
    }
    new = [path for path in stamps if stamps[path] not in known]
    with ThreadPoolExecutor(4) as threads:
        hashed = dict(zip(new, threads.map(key_of, map(Path, new)), strict=True))
    keys = {path: hashed.get(path) or known[stamp] for path, stamp in stamps.items()}
    settled = (path for path in keys if states[path].st_ctime_ns < began - _COARSEST_TICK)
    if os.name == "posix":  # elsewhere that is the time of its creation
        replace_atomically(memo, json.dumps({stamps[path]: keys[path] for path in settled}))
    return keys


def sizes() -> dict[str, int]:
    """Return the size of everything that is stored, by its key."""
    if not folder().exists():
        return {}
    return {entry.name: entry.stat().st_size for entry in os.scandir(folder())}


def put(file: Path, key: str) -> None:
    """Store a copy of a file under its key, unless the store has it already."""

    def copy(draft: Path) -> None:
        clone(file, draft)
        if key_of(draft) != key.removesuffix(_EXECUTABLE):
            raise OSError(f"{file} changed while it was being copied")

    _write(key, copy)


def put_listing(keys: Mapping[str, str]) -> str:
    """Store a list of files with their keys, and return the list's own key."""
    content = json.dumps(keys, sort_keys=True).encode()
    key = short_hash(content, 32)
    _write(key, lambda draft: draft.write_bytes(content))
    return key


def read_listing(key: str) -> dict[str, str]:
    keys: dict[str, str] = json.loads(path_of(key).read_bytes())
    return keys


def _write(key: str, fill: Callable[[Path], object]) -> None:
    """Give a file its key only when it is whole. The caller holds the cache's lock."""
    if path_of(key).exists():
        return
    draft = path_of("draft")
    draft.unlink(missing_ok=True)
    try:
        fill(draft)
        draft.chmod(0o555 if key.endswith(_EXECUTABLE) else 0o444)
        draft.replace(path_of(key))
    finally:
        draft.unlink(missing_ok=True)


def link_into(top: Path, keys: Mapping[str, str]) -> None:
    """Give stored files their places in a new folder."""
    for parent in {"", *map(os.path.dirname, keys)}:
        (top / parent).mkdir(parents=True, exist_ok=True)
    for place, key in keys.items():
        try:
            os.link(path_of(key), top / place)
        except OSError:  # some file systems have no hard links
            shutil.copy(path_of(key), top / place)


def clone(source: Path, copy: Path) -> None:
    """Copy a file, by a reflink if possible. A rebuild would write through a hard link."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), source.open("rb") as original, copy.open("wb") as twin:
            fcntl.ioctl(twin, _FICLONE, original.fileno())
            return
    shutil.copyfile(source, copy)
