"""Copies a build of torch, so that it outlives a rebuild, and proves the copy whole."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_bench.builds import finding, store
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import InputError
from autograd_bench.plan.tasks import APIS
from autograd_bench.results.records import Build


@dataclass(frozen=True)
class Snapshot:
    build: Build
    files: int
    bytes: int
    new_bytes: int
    """The bytes that it does not share with other snapshots and kept builds."""


def take(interpreter: Interpreter, setup: Setup, folder: Path) -> Snapshot:
    """Keep the build in `folder`, which afterwards is a proven snapshot or as it was."""
    if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
        raise InputError(f"{folder} exists already; choose a new or an empty folder")
    with Pool(setup, [interpreter]) as pool:
        original = preflight.describe_builds(pool)[0].build
        listed = preflight.list_files(pool)
    files = {place: Path(file) for place, file in listed.items()}
    target = folder.resolve()
    if target.is_relative_to(files["torch/__init__.py"].parent.resolve()):
        raise InputError(f"{folder} lies inside the torch that it would copy")

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as drafts:
            draft = Path(drafts, target.name)
            packages = finding.packages_of(draft)
            packages.mkdir(parents=True)
            new_bytes = store.export(files, packages)
            manifest = finding.Manifest(interpreter.python, original.version)
            (draft / finding.MANIFEST).write_text(finding.FORMAT.dumps(vars(manifest), indent=2))
            (draft / ".gitignore").write_text("*\n")  # it often lies inside the checkout
            _require_a_working_copy(replace(interpreter, snapshot=packages), setup, original)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write the snapshot {folder}: {error}") from None
    return Snapshot(original, len(files), sum(map(os.path.getsize, files.values())), new_bytes)


def _require_a_working_copy(copy: Interpreter, setup: Setup, original: Build) -> None:
    # Both APIs, so that the proof covers what a first derivative imports.
    with Pool(setup, [copy], APIS) as pool:
        try:
            copied = preflight.describe_builds(pool)[0].build
        except InputError as error:
            raise InputError(f"refused the snapshot: {error}") from None
    if copied.digest != original.digest:
        raise InputError("refused the snapshot: it differs from the build; was that being rebuilt?")
