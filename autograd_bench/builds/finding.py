"""From a BUILD on the command line to the way of starting a worker on it."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench.builds import releases, restoring
from autograd_bench.builds.installing import RELEASE, Installer
from autograd_bench.builds.revisions import REVISION, Repository
from autograd_bench.engine.launch import Interpreter, Package
from autograd_bench.errors import InputError
from autograd_bench.plan.benchmarks import Benchmarks
from autograd_bench.privacy import scrub
from autograd_bench.results import samples_file
from autograd_bench.results.reading import read_one_side
from autograd_bench.results.versioned import Format

MANIFEST = "snapshot.json"
FORMAT = Format("autograd-bench snapshot", 1, "manifest of a snapshot")
_INTERPRETERS_IN_A_FOLDER = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_LABELLED = re.compile(r"([^=<>~!/\\]+)=([^=].*)")
_A_REQUIREMENT = re.compile(r"torch ?[<>~!=]")


def packages_of(snapshot: Path) -> Path:
    return snapshot.resolve() / "site-packages"


@dataclass
class Manifest:
    python: str
    torch: str = ""


def label_and_name(text: str) -> tuple[str, str]:
    """Split `LABEL=BUILD` into the label and the build's name. A bare build is its own label."""
    labelled = _LABELLED.fullmatch(text)
    if labelled and not (os.path.lexists(text) or text.startswith((REVISION, "torch="))):
        return labelled[1], labelled[2]
    return text, text


def is_installed_by_us(text: str) -> bool:
    """Tell whether a BUILD names a release or a wheel of torch, which goes into the cache."""
    name = label_and_name(text)[1]
    return name.startswith(RELEASE) or name.endswith(".whl")


def find_builds(
    sides: Sequence[tuple[str | None, dict[str, str]]],
    installer: Installer,
    benchmarks: Benchmarks | None = None,
) -> list[Interpreter]:
    """Resolve the builds of one comparison, each given as a name and its variables.

    A revision, or a release of a library, runs on the torch of the first side that is neither.
    """
    labels, names = zip(
        *(label_and_name(text) if text else (None, text) for text, _ in sides), strict=True
    )
    revisions = [name for name in names if name and name.startswith(REVISION)]
    repository = Repository(revisions[0]) if revisions else None
    # What is quick to refuse comes before any install.
    projects = {name: repository.revision(name, benchmarks) for name in revisions if repository}
    named = [name for name in names if name and releases.name_in(name)]
    others = [name for name in names if name not in (*projects, *named)] or [None]
    in_order = sorted(others, key=lambda name: is_installed_by_us(name or ""))
    by_name = {name: find_build(name, installer) for name in in_order}
    if len({(releases.name_in(name) or "").lower() for name in named}) > 1:
        raise InputError("the sides name releases of different packages; name those of one")
    packages = {
        name: releases.install_release(name, by_name[others[0]].python, installer) for name in named
    }
    as_it_is = next((Package(each.name, each.modules) for each in packages.values()), None)
    tree = repository.working_tree() if repository else None
    interpreters = [
        replace(
            by_name[name if name in others else others[0]],
            settings=variables,
            project=None if name in packages else projects.get(name, tree),
            package=packages.get(name, as_it_is),
            label=label and scrub(label),
        )
        for label, name, (_, variables) in zip(labels, names, sides, strict=True)
    ]
    return restoring.with_their_differences(interpreters)


def find_build(text: str | None, installer: Installer | None = None) -> Interpreter:
    """Find an interpreter, an environment, a snapshot or a kept run; by default, our interpreter.

    With an installer, it may also be a version of torch or a wheel.
    """
    if text is None:
        return Interpreter()
    # Links stay unresolved: a virtualenv's interpreter is a link to one that lacks its packages.
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if text.endswith(".whl") or (_A_REQUIREMENT.match(text) and not os.path.lexists(path)):
        path = _install(text, path, installer)
    if os.path.isfile(path / MANIFEST):
        require_intact(path)
        return Interpreter(_interpreter_of(path), snapshot=packages_of(path))
    if os.path.isfile(path) and samples_file.is_ours(samples_file.path_beside(path)):
        return restoring.build_of(read_one_side(path), text)
    for candidate in (path, *(path / name for name in _INTERPRETERS_IN_A_FOLDER)):
        if os.path.isfile(candidate):
            return Interpreter(str(candidate))
    if os.path.isdir(path):
        raise InputError(f"{text} is no build: the folder has neither bin/python nor {MANIFEST}")
    if on_path := shutil.which(text):
        return Interpreter(os.path.abspath(on_path))
    raise InputError(
        f"no build at {text!r}; {_hint_at_kinds_of_build(text, can_install=bool(installer))}"
    )


def _hint_at_kinds_of_build(text: str, can_install: bool) -> str:
    kinds = "an interpreter, its environment, a snapshot or a run's result file"
    if not can_install:
        return f"give {kinds}"
    if re.fullmatch(r"\d+\.\d[\w.+]*", text):
        return f"did you mean {RELEASE}{text}?"
    return f"give {RELEASE}VERSION, NAME==VERSION, a wheel, {REVISION}REV, {kinds}"


def _install(text: str, path: Path, installer: Installer | None) -> Path:
    """Return the cached environment of a release or a wheel, which needs an installer."""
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
    """Return the Python that a snapshot runs under, and refuse one that is gone."""
    if not os.path.isfile(python := FORMAT.read(Manifest, snapshot / MANIFEST).python):
        raise InputError(
            f'the snapshot needs {python}, which is gone; edit "python" in {snapshot / MANIFEST}'
        )
    return python


def require_intact(snapshot: Path) -> None:
    """Refuse a snapshot whose shared file was edited. Root can do that, read-only as it is."""
    taken = (snapshot / MANIFEST).stat().st_mtime
    for folder, _, names in os.walk(packages_of(snapshot)):
        for file in (os.path.join(folder, name) for name in names):
            status = os.lstat(file)
            is_shared = status.st_nlink > 1 and not status.st_mode & 0o222
            if is_shared and taken < status.st_mtime <= time.time():
                raise InputError(
                    f"{file} was edited in place, which changed every snapshot that shares it; "
                    "edit the build, and take the snapshots again"
                )
