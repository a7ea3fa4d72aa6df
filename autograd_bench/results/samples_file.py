"""The versioned JSON file that holds every sample."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_bench import __version__
from autograd_bench.errors import InputError
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.results.text import read_text
from autograd_bench.results.versioned import Format

# In version 2 a run has an allocator, a round may be in CPU time, and a comparison may have been
# resumed. The defaults of those fields are what version 1 meant.
FORMAT = Format("autograd-bench", 2, "result file")

_OPENING = re.compile(rf'\s*\{{\s*"format"\s*:\s*"{FORMAT.name}"')
_KINDS: dict[str, type[Run | PairedRun]] = {"run": Run, "paired": PairedRun}


def path_beside(table: Path) -> Path:
    """`before.txt` has `before.json`. Other endings stay, so `run.1` and `run.2` do not collide."""
    if table.suffix.lower() in (".txt", ".json"):
        return table.with_suffix(".json")
    return Path(f"{table}.json")


def without_twins(paths: Sequence[Path]) -> list[Path]:
    """A glob finds a run twice: as its table, and as its samples."""
    return [path for path in paths if (beside := path_beside(path)) == path or beside not in paths]


def dumps(record: Run | PairedRun) -> str:
    kind = next(name for name, record_type in _KINDS.items() if isinstance(record, record_type))
    return FORMAT.dumps(record, kind=kind, tool=__version__)


def _without_values(found: dict[str, object]) -> dict[str, object]:
    if "case" in found:
        found["fingerprint"] = found["fine_fingerprint"] = None
    return found


def loads(text: str, name: str, with_values: bool = True) -> Run | PairedRun:
    """Checking the values' fingerprints is most of the work, which a long history leaves out."""
    data = FORMAT.parse(text, name, None if with_values else _without_values)
    if str(data.get("kind")) not in _KINDS:
        raise InputError(f"{name}, line 1: unknown kind of result file")
    _complete_the_earliest_form(data)
    return FORMAT.build(_KINDS[data["kind"]], data, name)


def _complete_the_earliest_form(data: dict[str, Any]) -> None:
    """It lacks two fields. Its control work was timed apart from the calls, and goes unused."""
    with contextlib.suppress(KeyError, TypeError):  # decoding will name what is damaged
        if "cpus" not in data["machine"] and all("control" in r for r in data["readings"]):
            data["machine"]["cpus"] = data["machine"]["cores"]
            for reading in data["readings"]:
                reading["began"] = 0.0


def is_ours(path: Path) -> bool:
    """Whether a file is a result file, even a cut-off one, and no other JSON of the same name."""
    text = ""
    try:
        data = json.loads(text := read_text(path))
    except (InputError, ValueError, RecursionError):
        return bool(_OPENING.match(text))
    return isinstance(data, dict) and data.get("format") == FORMAT.name and "version" in data
