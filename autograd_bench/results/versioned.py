"""The header of every JSON file that the tool stores, and the one reader that checks it."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from autograd_bench.errors import InputError
from autograd_bench.results.text import read_text

Record = TypeVar("Record")

_MOST_DIGITS = 21


@dataclass(frozen=True)
class Format:
    """A kind of stored file. Each version has a file under tests/data/, which must keep opening."""

    name: str
    version: int
    noun: str
    """What a message calls such a file."""
    remedy: str = ""
    """What to do about a damaged one."""
    migrate: Callable[[dict[str, Any], int], None] = lambda _data, _version: None
    """The function that brings the JSON of an earlier version up to this one, in place."""

    def dumps(self, keys: Mapping[str, object], indent: int | None = None, **header: object) -> str:
        content = {"format": self.name, "version": self.version, **header, **keys}
        return json.dumps(content, default=_as_json, allow_nan=False, indent=indent) + "\n"

    def read(self, record: type[Record], file: Path) -> Record:
        return self.build(record, self.parse(read_text(file), file), file)

    def parse(self, text: str, file: object) -> dict[str, Any]:
        """Return a file's JSON object in this version, and refuse that of a later one."""
        try:
            data = json.loads(
                text,
                parse_float=_parse_finite_float,
                parse_constant=_parse_finite_float,
                parse_int=_parse_short_int,
            )
        except json.JSONDecodeError as error:
            cause = "not valid" if text.rstrip().endswith("}") else "cut off"
            raise self._error(file, error.lineno, f"the JSON is {cause} ({error.msg})") from None
        except (RecursionError, ValueError):
            cause = "the JSON nests too deeply, or has a number that is huge or not finite"
            raise self._error(file, 1, cause) from None
        if not isinstance(data, dict) or data.get("format") != self.name:
            raise self._error(file, 1, f"this JSON is not a {self.noun}")
        version = data.get("version")
        if type(version) is int and 1 <= version <= self.version:
            # What cannot be migrated is damaged, and `build` names the place.
            with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
                self.migrate(data, version)
            return data
        line = text.partition('"version"')[0].count("\n") + 1
        if type(version) is int and version > self.version:
            raise InputError(
                f"{file}, line {line}: format version {version} is newer than this tool's "
                f"{self.version}; upgrade functional-autograd-benchmark"
            )
        raise self._error(file, line, "unknown format version")

    def build(self, record: type[Record], data: dict[str, Any], file: object) -> Record:
        """Make the record, and check each value against its field's annotation."""
        import msgspec  # a command that reads no file runs without it

        try:
            built = msgspec.convert(data, record, dec_hook=lambda kind, value: kind(value))
        except msgspec.ValidationError as error:
            cause = re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))
            raise InputError(f"{file}: the {self.noun} is damaged: {cause}{self.remedy}") from None
        _set_defaults(built)
        return built

    def _error(self, file: object, line: int, cause: str) -> InputError:
        return InputError(f"{file}, line {line}: {cause}{self.remedy}")


def _as_json(value: object) -> object:
    return str(value) if isinstance(value, Path) else vars(value)


def _set_defaults(record: Any) -> None:
    """Set the fields that the file lacked. msgspec leaves them to the class, unseen by `vars`."""
    for name in record.__dataclass_fields__:
        value = vars(record).setdefault(name, getattr(record, name))
        parts = list(value.values()) if isinstance(value, dict) else value
        for part in parts if isinstance(parts, list) else [value]:
            if is_dataclass(part):
                _set_defaults(part)


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _parse_short_int(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        raise ValueError(text)
    return int(text)
