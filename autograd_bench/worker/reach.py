"""Whether some work runs certain Python functions."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Iterator

from autograd_bench.protocol import Spans


class Reach:
    """A watch on the functions that start within some lines."""

    def __init__(self, spans: Spans) -> None:
        self._spans = {os.path.realpath(file): lines for file, lines in spans.items()}
        # By identity: the same function in two files makes code objects that compare equal.
        self._seen: dict[int, CodeType] = {}
        self.by_stage: dict[str, set[str]] = {}
        """The names of those that the latest work of each stage ran."""

    @contextlib.contextmanager
    def watching(self, stage: str) -> Iterator[None]:
        seen = self._seen  # an inner watch goes on with what an outer one has seen

        def watch(frame: FrameType, _event: str, _argument: object) -> None:
            seen[id(frame.f_code)] = frame.f_code

        # Not a profile function, which would also be called for every built-in and every return.
        threading.settrace(watch if self._spans else None)
        sys.settrace(watch if self._spans else None)
        try:
            yield
        finally:
            sys.settrace(None)
            threading.settrace(None)
            real = {file: os.path.realpath(file) for file in {c.co_filename for c in seen.values()}}
            self.by_stage[stage] = {
                code.co_name
                for code in seen.values()
                for first, last in self._spans.get(real[code.co_filename], ())
                if first <= code.co_firstlineno <= last and code.co_name != "<module>"
            }
            seen.clear()
