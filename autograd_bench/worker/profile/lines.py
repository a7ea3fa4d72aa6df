"""Gives a call's operators, allocations and time to the innermost lines of the user's project.

A tracer puts a mark on the profiler's timeline at each such line. What a backward node does outside
the project's own code goes to the forward line that made the node.
"""

from __future__ import annotations

import linecache
import os
import sys
from collections import Counter
from types import FrameType
from typing import Any, Callable, Sequence

from autograd_bench.protocol import Traced
from autograd_bench.results.profiles import Tally
from autograd_bench.worker import source_lines
from autograd_bench.worker.profile import profiler

# Each mark takes about a kilobyte in the profiler.
_MOST_MARKS = 300_000


class _Tracer:
    def __init__(self, also: Sequence[str]) -> None:
        self._also = tuple(also)
        self.names: dict[str, str | None] = {}
        """The path as in a wheel of each file that ran, or None if it is not the project's."""
        self._stack: list[str] = []
        self.marks: list[tuple[str, int]] = []
        """The innermost line and the number of the project's frames, at each mark."""
        self.runs: Counter[str] = Counter()

    def trace(self, call: Callable[[], object]) -> None:
        earlier = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            call()
        finally:
            sys.settrace(earlier)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if (file := frame.f_code.co_filename) not in self.names:
            self.names[file] = self._name_of(file, frame.f_globals.get("__package__") or "")
        if not self.names[file] or len(self.marks) > _MOST_MARKS:
            return None
        self._stack.append("")
        return self._on_line(frame, event, argument)

    def _name_of(self, file: str, package: str) -> str | None:
        """Return a file's name in its package, or None if its lines are not traced."""
        name = "/".join([*filter(None, package.split(".")), os.path.basename(file)])
        if not file.endswith(".py") or package.startswith("autograd_bench"):
            return None
        is_named = name in self._also or name.partition("/")[0].partition(".")[0] in self._also
        return name if is_named or source_lines.is_the_users(file) else None

    def _on_line(self, frame: FrameType, event: str, _argument: object) -> Any:
        if len(self.marks) > _MOST_MARKS:
            return None
        mark, stack = profiler.mark_begins(), self._stack
        if event == "return":
            stack.pop()
        else:
            stack[-1] = f"{self.names[frame.f_code.co_filename]}:{frame.f_lineno}"
            self.runs[stack[-1]] += event == "line"
        self.marks.append((stack[-1] if stack else "", len(stack)))
        profiler.mark_ends(mark)
        return self._on_line


def costs_by_line(call: Callable[[], object], also: Sequence[str], in_full: bool) -> Traced | None:
    tracer = _Tracer(also)
    events = profiler.timeline(lambda: tracer.trace(call), memory=in_full)
    if not 0 < len(tracer.marks) == sum(event.kind == "mark" for event in events) <= _MOST_MARKS:
        return None
    files = {name: file for file, name in tracer.names.items() if name and in_full}
    sources = {name: "".join(linecache.getlines(file)) for name, file in files.items()}
    return Traced(_by_place(events, tracer.marks), dict(tracer.runs), sources)


def _by_place(
    events: Sequence[profiler.Event], marks: Sequence[tuple[str, int]]
) -> dict[str, Tally]:
    """Return the costs of each line. Those outside the project are under the empty name."""
    calls: Counter[str] = Counter()
    nanoseconds, sizes = calls.copy(), calls.copy()
    makers: dict[int, str] = {}
    nodes: list[tuple[str, int]] = []  # each running one's maker, and the depth at its start
    (line, depth), remaining, place, last = ("", 0), iter(marks), "", events[0].nanoseconds
    for time, kind, number in events:
        if kind != "unmark":  # the tracer's own time is nobody's
            nanoseconds[place] += time - last
        last = time
        if kind == "mark":
            line, depth = next(remaining)
        elif kind == "node":
            nodes.append((makers.get(number, place), depth))
        elif kind == "node's end":
            nodes.pop()
        place = nodes[-1][0] if nodes and depth <= nodes[-1][1] else line
        calls[place] += kind == "operator"
        sizes[place] += number if kind == "allocation" else 0
        if kind in ("operator", "function") and number >= 0:
            makers[number] = place  # the last operator to see a number is the one that took it
    return {name: Tally(calls[name], nanoseconds[name] / 1e9, 0, sizes[name]) for name in calls}
