"""Makes a kept run's build ready to start again, or says what stands in the way.

The danger is a change that lies outside what was kept, since both sides would then time the same
thing. So every other file and variable of the run has to be as it was.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autograd_bench.builds import cache, kept, store, variables
from autograd_bench.builds.kept import KeptRun
from autograd_bench.engine.launch import Interpreter, Restored
from autograd_bench.errors import InputError
from autograd_bench.privacy import scrub


class NotRestorable(InputError):
    """A run's build cannot be timed again as it was. The message says why, and what to do."""


def restore(record: KeptRun, name: str) -> Interpreter:
    """Return the interpreter of a kept run. `name` is that of its result file, for messages."""
    if lost := variables.lost_names(record.variables, salt=record.result):
        raise NotRestorable(
            f"the variable {lost[0]} had another value when {name} was made, which was not kept as "
            "it may be a secret; give both runs and this command one value of it"
        )
    if not (os.path.isdir(record.folder) and os.path.isfile(record.python)):
        gone = record.python if os.path.isdir(record.folder) else record.folder
        raise NotRestorable(f"{name} was made with {scrub(gone)}, which is gone; make it again")
    try:
        _require_unchanged(store.read_listing(record.outside_listing), name)
        cache.scratch()  # so that nobody removes the trees meanwhile
        with cache.locked(lambda _line: None):
            torch = store.tree(record.torch_tree, "site-packages", record.torch_files())
            own = store.tree(record.result, "own", {key: key for key in record.own_files.values()})
    except (OSError, ValueError) as error:
        raise NotRestorable(
            f"the build of {name} cannot be taken from the cache: {error}; make that run again"
        ) from None
    kept.mark_as_used(record)
    restored = Restored(
        name=name,
        torch_digest=record.torch_digest,
        torch_folder=record.torch_folder,
        folder=record.folder,
        variables=variables.restore_environment(record.variables),
        files={file: str(own / key) for file, key in record.own_files.items()},
        modules=record.own_modules,
        edited=[file for file, key in record.own_files.items() if not _has_key(file, key)],
    )
    return Interpreter(record.python, snapshot=torch, restored=restored)


def _has_key(file: str, key: str) -> bool:
    return os.path.isfile(file) and store.key_of(Path(file)) == key


def _require_unchanged(outside: dict[str, str], name: str) -> None:
    for file, key in outside.items():
        if not _has_key(file, key):
            raise NotRestorable(
                f"{scrub(file)} has changed since {name} was made, and is no part of the kept "
                "build; make that run again, or give each side its own copy of the file"
            )


def with_their_differences(interpreters: Sequence[Interpreter]) -> list[Interpreter]:
    """Make each variable in which kept builds differ a setting of its side, so that it shows."""
    inherited = [interpreter.inherited for interpreter in interpreters]
    names = {name for own in inherited for name in own}
    differing = sorted(name for name in names if len({own.get(name) for own in inherited}) > 1)
    # The threads are the command's, unless a side has a setting for them.
    shown = [name for name in differing if name not in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")]
    return [
        replace(each, settings={name: own[name] for name in shown if name in own} | each.settings)
        for each, own in zip(interpreters, inherited, strict=True)
    ]
