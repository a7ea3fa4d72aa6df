"""The files of kept builds, each stored once under a key that is made from its contents."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from autograd_bench.builds import cache, copying
from autograd_bench.digests import short_hash

_EXECUTABLE = "x"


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
        copying.clone(file, draft)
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


def tree(name: str, part: str, keys: Mapping[str, str]) -> Path:
    """Return a folder with the stored files at their places. The caller holds the cache's lock.

    It stays for later commands, so that Python compiles its files only once.
    """
    top = cache.kept_folder() / "trees" / name / part
    if not top.exists():
        shutil.rmtree(draft := top.with_name("draft"), ignore_errors=True)
        for parent in {"", *map(os.path.dirname, keys)}:
            (draft / parent).mkdir(parents=True, exist_ok=True)
        for place, key in keys.items():
            try:
                os.link(path_of(key), draft / place)
            except OSError:  # some file systems have no hard links
                shutil.copy(path_of(key), draft / place)
        draft.rename(top)
    return top.resolve()


def remove_trees_but(names: Collection[str]) -> None:
    if not cache.other_users():
        for top in cache.kept_folder().glob("trees/*"):
            if top.name not in names:
                shutil.rmtree(top, ignore_errors=True)
