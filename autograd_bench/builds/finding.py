"""From a BUILD on the command line to the way of starting a worker on it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench.builds.installing import RELEASE, Installer
from autograd_bench.builds.revisions import REVISION, Repository
from autograd_bench.engine.launch import Interpreter
from autograd_bench.errors import InputError
from autograd_bench.privacy import scrub
from autograd_bench.results.text import read_text
from autograd_bench.results.versioned import Format

MANIFEST = "snapshot.json"
_FORMAT = Format("autograd-bench snapshot", 1, "manifest of a snapshot")
_INTERPRETERS_IN_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_LABELLED = re.compile(r"([^=<>~!/\\]+)=([^=].*)")
_A_REQUIREMENT = re.compile(r"torch ?[<>~!=]")


def packages_of(snapshot: Path) -> Path:
    return snapshot.resolve() / "site-packages"


@dataclass
class Manifest:
    python: str
    torch: str = ""


def manifest_text(manifest: Manifest) -> str:
    return _FORMAT.dumps(manifest, indent=2)


def manifest_of(snapshot: Path) -> Manifest:
    return _FORMAT.loads(Manifest, read_text(snapshot / MANIFEST), snapshot / MANIFEST)


def label_and_name(text: str) -> tuple[str, str]:
    """Of `LABEL=BUILD`. A bare build is its own label."""
    labelled = _LABELLED.fullmatch(text)
    if labelled and not (os.path.lexists(text) or text.startswith((REVISION, "torch="))):
        return labelled[1], labelled[2]
    return text, text


def is_installed_by_us(text: str) -> bool:
    name = label_and_name(text)[1]
    return name.startswith(RELEASE) or name.endswith(".whl")


def find_builds(
    sides: Sequence[tuple[str | None, dict[str, str]]], installer: Installer
) -> list[Interpreter]:
    """For the sides of one comparison, each a build and its variables.

    A revision runs on the torch of the first side that is none, and those get the working tree.
    """
    labels, names = zip(
        *(label_and_name(text) if text else (None, text) for text, _ in sides), strict=True
    )
    revisions = [name for name in names if name and name.startswith(REVISION)]
    repository = Repository(revisions[0]) if revisions else None
    # What is quick to refuse comes before any install.
    projects = {name: repository.revision(name) for name in revisions if repository}
    others = [name for name in names if name not in projects] or [None]
    in_order = sorted(others, key=lambda name: is_installed_by_us(name or ""))
    found = {name: find_build(name, {}, installer) for name in in_order}
    tree = repository.working_tree() if repository else None
    return [
        replace(
            found[others[0] if name in projects else name],
            settings=variables,
            project=projects.get(name, tree),
            label=label and scrub(label),
        )
        for label, name, (_, variables) in zip(labels, names, sides, strict=True)
    ]


def find_build(
    text: str | None, settings: dict[str, str], installer: Installer | None = None
) -> Interpreter:
    """An interpreter, an environment or a snapshot; by default, our interpreter.

    With an installer, also a version of torch or a wheel.
    """
    if text is None:
        return Interpreter(settings=settings)
    # Links stay unresolved: a virtualenv's interpreter is a link to one that lacks its packages.
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if text.endswith(".whl") or (_A_REQUIREMENT.match(text) and not os.path.lexists(path)):
        path = _installed(text, path, installer)
    if os.path.isfile(path / MANIFEST):
        return Interpreter(_interpreter_of(path), settings, packages_of(path))
    for candidate in (path, *(path / name for name in _INTERPRETERS_IN_A_FOLDER)):
        if os.path.isfile(candidate):
            return Interpreter(str(candidate), settings)
    if os.path.isdir(path):
        raise InputError(f"{text} is no build: the folder has neither bin/python nor {MANIFEST}")
    if on_path := shutil.which(text):
        return Interpreter(os.path.abspath(on_path), settings)
    kinds = "an interpreter, its environment or a snapshot"
    if re.fullmatch(r"\d+\.\d[\w.+]*", text) and installer:
        raise InputError(f"no build at {text!r}; did you mean {RELEASE}{text}?")
    if installer:
        kinds = f"{RELEASE}VERSION, a wheel, {REVISION}REV, {kinds}"
    raise InputError(f"no build at {text!r}; give {kinds}")


def _installed(text: str, path: Path, installer: Installer | None) -> Path:
    if not installer:
        raise InputError(
            f"{text} never changes, so it needs no snapshot and takes no build command"
        )
    if not text.endswith(".whl"):
        return installer.release(text)
    if not os.path.isfile(path):
        raise InputError(f"there is no wheel at {text}")
    return installer.wheel(path)


def _interpreter_of(snapshot: Path) -> str:
    if not os.path.isfile(python := manifest_of(snapshot).python):
        raise InputError(
            f'the snapshot needs {python}, which is gone; edit "python" in {snapshot / MANIFEST}'
        )
    return python
