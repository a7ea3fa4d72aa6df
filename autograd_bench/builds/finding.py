"""From a BUILD on the command line to the way of starting a worker on it."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import InputError
from autograd_bench.results.text import read_text
from autograd_bench.results.versioned import Format

MANIFEST = "snapshot.json"
_FORMAT = Format("autograd-bench snapshot", 1, "manifest of a snapshot")
_INTERPRETERS_IN_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def packages_of(snapshot: Path) -> Path:
    return snapshot.resolve() / "site-packages"


@dataclass
class _Manifest:
    python: str
    torch: str = ""


def manifest_text(python: str, version: str) -> str:
    return _FORMAT.dumps(_Manifest(python, version), indent=2)


def find_build(text: str | None, settings: dict[str, str]) -> Interpreter:
    """An interpreter, a virtualenv or conda folder, or a snapshot; by default, our interpreter."""
    if text is None:
        return Interpreter(settings=settings)
    # Links stay unresolved: a virtualenv's interpreter is a link to one that lacks its packages.
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if os.path.isfile(path / MANIFEST):
        return Interpreter(_interpreter_of(path / MANIFEST), settings, packages_of(path))
    for candidate in (path, *(path / name for name in _INTERPRETERS_IN_A_FOLDER)):
        if os.path.isfile(candidate):
            return Interpreter(str(candidate), settings)
    if os.path.isdir(path):
        raise InputError(f"{text} is no build: the folder has neither bin/python nor {MANIFEST}")
    if on_path := shutil.which(text):
        return Interpreter(os.path.abspath(on_path), settings)
    raise InputError(f"no build at {text!r}; give an interpreter, its environment or a snapshot")


def _interpreter_of(path: Path) -> str:
    python = _FORMAT.loads(_Manifest, read_text(path), path).python
    if not os.path.isfile(python):
        raise InputError(f'the snapshot needs {python}, which is gone; edit "python" in {path}')
    return python
