"""The header of every JSON file that the tool stores, and the one reader that checks it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from autograd_bench.errors import InputError
from autograd_bench.results.decoding import DecodeError, decode

Record = TypeVar("Record")


@dataclass(frozen=True)
class Format:
    """Each of its versions has a file under tests/data/, which has to keep opening."""

    name: str
    version: int
    noun: str
    """What a message calls such a file."""
    remedy: str = ""
    """For a damaged one."""

    def dumps(self, record: object, indent: int | None = None, **header: object) -> str:
        content = {"format": self.name, "version": self.version, **header, **vars(record)}
        return json.dumps(content, default=vars, allow_nan=False, indent=indent) + "\n"

    def parse(
        self, text: str, file: object, hook: Callable[[dict[str, Any]], Any] | None = None
    ) -> dict[str, Any]:
        """The JSON object, of this version or an earlier one."""
        try:
            data = json.loads(text, object_hook=hook)
        except json.JSONDecodeError as error:
            cause = "not valid" if text.rstrip().endswith("}") else "cut off"
            raise self._error(file, error.lineno, f"the JSON is {cause} ({error.msg})") from None
        except (RecursionError, ValueError):
            raise self._error(file, 1, "the JSON nests too deeply or has a huge number") from None
        if not isinstance(data, dict) or data.get("format") != self.name:
            raise self._error(file, 1, f"this JSON is not a {self.noun}")
        version = data.get("version")
        if type(version) is int and 1 <= version <= self.version:
            return data
        line = text.partition('"version"')[0].count("\n") + 1
        if type(version) is int and version > self.version:
            raise InputError(
                f"{file}, line {line}: format version {version} is newer than this tool's "
                f"{self.version}; upgrade functional-autograd-benchmark"
            )
        raise self._error(file, line, "unknown format version")

    def build(self, record: type[Record], data: dict[str, Any], file: object) -> Record:
        try:
            return decode(record, data)
        except DecodeError as error:
            raise InputError(f"{file}: the {self.noun} is damaged: {error}{self.remedy}") from None

    def loads(self, record: type[Record], text: str, file: object) -> Record:
        return self.build(record, self.parse(text, file), file)

    def _error(self, file: object, line: int, cause: str) -> InputError:
        return InputError(f"{file}, line {line}: {cause}{self.remedy}")
