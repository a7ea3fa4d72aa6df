"""Turns the costs of lines into those of functions, and tells which functions were edited."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from autograd_bench.builds.differences import Definition, definitions
from autograd_bench.protocol import Traced
from autograd_bench.results.profiles import Tally

_TOP_LEVEL = "<module>"


class Sources:
    """The files of the project that ran on one side. A function's key is `FILE:NAME`."""

    def __init__(self, traced: Traced) -> None:
        self._texts = traced.sources
        self._keys = {"": ""}
        self.totals = self.by_function(traced.places)
        self.runs: dict[str, int] = defaultdict(int)
        """How many lines each function has executed."""
        for place, count in traced.runs.items():
            self.runs[self.key_of(place)] += count
        self._traced = traced

    def key_of(self, place: str) -> str:
        """Return the function that holds a line. The empty place, outside the project, has none."""
        if place not in self._keys:
            file, _, line = place.rpartition(":")
            around = (
                d for d in self._definitions_in(file) if d.first_line <= int(line) <= d.last_line
            )
            inner = max(around, key=lambda definition: definition.first_line, default=None)
            self._keys[place] = f"{file}:{inner.name if inner else _TOP_LEVEL}"
        return self._keys[place]

    def by_function(self, places: Mapping[str, Tally]) -> dict[str, Tally]:
        totals: dict[str, Tally] = defaultdict(Tally)
        for place, tally in places.items():
            totals[self.key_of(place)] += tally
        return totals

    def code_of(self, key: str) -> list[str]:
        file, _, name = key.rpartition(":")
        return [
            definition.code for definition in self._definitions_in(file) if definition.name == name
        ]

    def lacks(self, key: str) -> bool:
        """Tell whether a function's file is known, and does not have it."""
        return key.rpartition(":")[0] in self._texts and not self.code_of(key)

    def lines_of(self, key: str) -> dict[str, tuple[int, tuple[int, int]]]:
        """Return each line of the function that ran, by its text: its number, and what it did."""
        lines: dict[str, tuple[int, tuple[int, int]]] = {}
        for place, runs in self._traced.runs.items():
            if self.key_of(place) == key and runs:
                file, _, number = place.rpartition(":")
                text = self._texts.get(file, "").split("\n")[int(number) - 1 :][:1]
                work = self._traced.places.get(place, Tally()).calls, runs
                lines.setdefault("".join(text).strip(), (int(number), work))
        return lines

    def _definitions_in(self, file: str) -> list[Definition]:
        return _definitions(self._texts.get(file, ""))


def line_that_changed(key: str, before: Sources, after: Sources) -> int | None:
    """Return the function's new line that does most, or else the one whose work moved most."""
    old, new = before.lines_of(key), after.lines_of(key)

    def change(text: str) -> tuple[bool, list[int]]:
        was, now = (side[text][1] if text in side else (0, 0) for side in (old, new))
        return text not in old, [
            abs(second - first) for first, second in zip(was, now, strict=True)
        ]

    text = max(old | new, key=change, default=None)
    return None if text is None else (new.get(text) or old[text])[0]


@lru_cache(maxsize=256)
def _definitions(text: str) -> list[Definition]:
    try:
        return list(definitions(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
        return []
