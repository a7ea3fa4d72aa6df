"""From a BUILD on the command line to the way of starting a worker on it."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import InputError
from autograd_bench.results.text import read_text

MANIFEST = "snapshot.json"
_MANIFEST_FORMAT, _MANIFEST_VERSION = "autograd-bench snapshot", 1
_INTERPRETERS_IN_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")


def packages_of(snapshot: Path) -> Path:
    return snapshot.resolve() / "site-packages"


def manifest_text(python: str, version: str) -> str:
    manifest = {"format": _MANIFEST_FORMAT, "version": _MANIFEST_VERSION}
    return json.dumps(manifest | {"python": python, "torch": version}, indent=2) + "\n"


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
    try:
        manifest = json.loads(read_text(path))
        is_ours, version = manifest["format"] == _MANIFEST_FORMAT, manifest["version"]
        if is_ours and version > _MANIFEST_VERSION:
            raise InputError(f"{path}: format version {version} is newer than this tool's")
        python = manifest["python"]
    except (ValueError, KeyError, TypeError, RecursionError):
        is_ours, python = False, None
    if not is_ours or not isinstance(python, str):
        raise InputError(f"{path} is damaged, or was not written by `autograd-bench snapshot`")
    if not os.path.isfile(python):
        raise InputError(f'the snapshot needs {python}, which is gone; edit "python" in {path}')
    return python
