"""Puts Python files back as a kept run had them, under their original paths."""

from __future__ import annotations

import importlib.util
import linecache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Sequence

_copies: dict[str, str] = {}


def serve(path: str, copy: str) -> None:
    """Have the Python file at this path read from a copy from now on."""
    _copies[path] = copy


def is_served(path: str) -> bool:
    return path in _copies


def read(path: str) -> bytes:
    """Return the kept contents of a file, or else its present ones."""
    content = Path(_copies.get(path, path)).read_bytes()
    if path in _copies:
        # TorchScript and Triton compile what `inspect` gives them, which it takes from here.
        lines = importlib.util.decode_source(content).splitlines(keepends=True)
        linecache.cache[path] = len(content), None, lines, path
    return content


class KeptFinder:
    def __init__(self, files: dict[str, str], modules: dict[str, str]) -> None:
        _copies.update(files)
        self._modules = modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if (file := self._modules.get(name)) is None:
            return None
        return importlib.util.spec_from_file_location(name, file)
