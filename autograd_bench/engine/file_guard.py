"""Notices when the code that is being timed changes on disk, as in a rebuild."""

from __future__ import annotations

import os
import re
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from autograd_bench.engine.launch import cache_folder
from autograd_bench.errors import InputError
from autograd_bench.privacy import scrub

_CODE = re.compile(r".*\.(py|pyd|dll|dylib|so[.\d]*)")
_SHARE_OF_THE_TIME = 0.02


def without_caches(files: Iterable[str]) -> list[str]:
    """Return those of the real paths that neither we nor a compiler have made on the way."""
    caches = (
        *(cache_folder() / part for part in ("code", "compiled")),
        os.environ.get("TORCHINDUCTOR_CACHE_DIR") or tempfile.gettempdir() + "/torchinductor_",
        os.environ.get("TRITON_CACHE_DIR") or os.path.expanduser("~/.triton"),
    )
    folders = tuple(os.path.realpath(str(folder)) for folder in caches)
    return [file for file in files if not file.startswith(folders)]


def _size_and_mtime(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class FileGuard:
    def __init__(self) -> None:
        self._states: dict[str, tuple[int, int] | None] = {}
        self._next_look = 0.0

    def watch(self, files: Iterable[str]) -> None:
        for file in filter(_CODE.fullmatch, without_caches(files)):
            if file not in self._states and (state := _size_and_mtime(file)):
                self._states[file] = state

    def require_unchanged(self, may_skip: bool = False) -> None:
        """Refuse to go on after a change. With `may_skip`, look only if that is due."""
        began = time.monotonic()
        if may_skip and began < self._next_look:
            return
        for file, state in self._states.items():
            if _size_and_mtime(file) == state:
                continue
            if Path(file).is_relative_to(cache := cache_folder().resolve()):
                raise InputError(f"the cache {scrub(str(cache))} was moved or changed meanwhile")
            raise InputError(f"{scrub(file)} changed in the middle of the run; was it rebuilt?")
        self._next_look = began + (time.monotonic() - began) / _SHARE_OF_THE_TIME
