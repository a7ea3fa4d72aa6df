"""The versioned JSON file that holds every sample."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_bench import __version__
from autograd_bench.errors import InputError
from autograd_bench.results.decoding import DecodeError, decode
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.results.text import read_text

FORMAT = "autograd-bench"
# Every version has a file under tests/data/, which has to keep opening.
# 2: a run has an allocator, a round may be in CPU time, and a comparison may have been resumed.
#    The defaults of those fields are what version 1 meant.
FORMAT_VERSION = 2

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
    header = {"format": FORMAT, "version": FORMAT_VERSION, "kind": kind, "tool": __version__}
    return json.dumps(header | vars(record), default=vars, allow_nan=False) + "\n"


def _without_values(found: dict[str, object]) -> dict[str, object]:
    if "case" in found:
        found["fingerprint"] = found["fine_fingerprint"] = None
    return found


def loads(text: str, name: str, with_values: bool = True) -> Run | PairedRun:
    """Checking the values' fingerprints is most of the work, which a long history leaves out."""
    try:
        data = json.loads(text, object_hook=None if with_values else _without_values)
    except json.JSONDecodeError as error:
        cause = "cut off" if not text.rstrip().endswith("}") else "not valid"
        raise InputError(
            f"{name}, line {error.lineno}: the JSON is {cause} ({error.msg})"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{name}, line 1: the JSON nests too deeply or has a huge number"
        ) from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{name}, line 1: this JSON is not a result file, as --output writes it")

    version = data.get("version")
    if type(version) is int and version > FORMAT_VERSION:
        raise InputError(
            f"{name}, line {_line_of_version(text)}: format version {version} is newer than this "
            f"tool's {FORMAT_VERSION}; upgrade functional-autograd-benchmark"
        )
    if version not in range(1, FORMAT_VERSION + 1) or str(data.get("kind")) not in _KINDS:
        raise InputError(f"{name}, line {_line_of_version(text)}: unknown format version or kind")
    _complete_the_earliest_form(data)
    try:
        return decode(_KINDS[data["kind"]], data)
    except DecodeError as error:
        raise InputError(f"{name}: the result file is damaged: {error}") from None


def _complete_the_earliest_form(data: dict[str, Any]) -> None:
    """It lacks two fields. Its control work was timed apart from the calls, and goes unused."""
    with contextlib.suppress(KeyError, TypeError):  # decoding will name what is damaged
        if "cpus" not in data["machine"] and all("control" in r for r in data["readings"]):
            data["machine"]["cpus"] = data["machine"]["cores"]
            for reading in data["readings"]:
                reading["began"] = 0.0


def _line_of_version(text: str) -> int:
    return text.partition('"version"')[0].count("\n") + 1


def is_ours(path: Path) -> bool:
    """Whether a file is a result file, sound or not, and not something else of the same name."""
    try:
        return f'"{FORMAT}"' in read_text(path)
    except InputError:
        return False
