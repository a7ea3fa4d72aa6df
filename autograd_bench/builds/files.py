"""The files of kept builds, each stored once under a key that is made from its contents."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autograd_bench.builds import cache
from autograd_bench.digests import short_hash

WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_EXECUTABLE = "x"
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


def keys_of(files: Iterable[str]) -> dict[str, str]:
    """Hash these files, and return each one's key by its path."""
    paths = sorted(set(files))
    with ThreadPoolExecutor(4) as threads:
        return dict(zip(paths, threads.map(key_of, map(Path, paths)), strict=True))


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


def reflink(source: Path, copy: Path) -> bool:
    """Make a copy that shares the source's blocks until either changes, and tell if that worked."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with source.open("rb") as original, copy.open("wb") as twin:
            fcntl.ioctl(twin, _FICLONE, original.fileno())
    except OSError:
        return False
    return True


def clone(source: Path, copy: Path) -> None:
    """Copy a file's contents. It is never a hard link, through which a rebuild would write."""
    if not reflink(source, copy):
        shutil.copyfile(source, copy)
