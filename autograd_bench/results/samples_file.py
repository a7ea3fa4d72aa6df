"""The versioned JSON file that holds every sample."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import MISSING, fields
from functools import cache
from pathlib import Path
from typing import Any

from autograd_bench import __version__
from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.results import migration
from autograd_bench.results.records import Run, Side
from autograd_bench.results.text import read_text
from autograd_bench.results.versioned import Format

FORMAT = Format("autograd-bench", 4, "result file", migrate=migration.of_samples)
_OPENING = re.compile(rf'\s*\{{\s*"format"\s*:\s*"{FORMAT.name}"')


def path_beside(table: Path) -> Path:
    """Return the path of a table's samples, such as `before.json` for `before.txt`.

    Other endings stay, so `run.1` and `run.2` do not collide.
    """
    if table.suffix.lower() in (".txt", ".json"):
        return table.with_suffix(".json")
    return Path(f"{table}.json")


def without_twins(paths: Sequence[Path]) -> list[Path]:
    """Drop the second name of each run that a glob found both as a table and as samples."""
    return [path for path in paths if (beside := path_beside(path)) == path or beside not in paths]


def dumps(run: Run) -> str:
    """Return the file's text. A lone side's keys lie at the top, and paired ones have names."""
    if not run.is_paired:
        return FORMAT.dumps(vars(run.before), kind="run", tool=__version__)
    named = {"before": run.before, "after": run.after, "further": run.further}
    rest = {key: value for key, value in vars(run).items() if key != "sides"}
    return FORMAT.dumps(named | rest, kind="paired", tool=__version__)


def digest(side: Side) -> str:
    """Return a name for the run, which no way of saving its file and no later field changes."""

    def given(record: Any) -> dict[str, object]:
        defaults = _defaults(record.__class__)
        own = {k: v for k, v in vars(record).items() if k not in defaults or v != defaults[k]}
        return migration.as_first_digested(own)

    # Reading a file makes a float of a whole number that stood for one.
    plain = json.loads(json.dumps(side, default=given), parse_int=float)
    content = json.dumps(plain, sort_keys=True)
    return short_hash(content.encode(), 32)


@cache
def _defaults(record: Any) -> dict[str, object]:
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(record)
    }


def loads(text: str, name: str) -> Run:
    data = FORMAT.parse(text, name)
    if data.get("kind") == "run":
        return Run([FORMAT.build(Side, data, name)])
    if data.get("kind") != "paired":
        raise InputError(f"{name}, line 1: unknown kind of result file")
    further = data.get("further", [])
    sides = [data.get("before"), data.get("after"), *(further if type(further) is list else [None])]
    return FORMAT.build(Run, {"margin": None} | data | {"sides": sides}, name)


def is_ours(path: Path) -> bool:
    """Tell whether a file is a result file, even a cut-off one, and not some other JSON."""
    text = ""
    try:
        data = json.loads(text := read_text(path))
    except (InputError, ValueError, RecursionError):
        return bool(_OPENING.match(text))
    return isinstance(data, dict) and data.get("format") == FORMAT.name and "version" in data
