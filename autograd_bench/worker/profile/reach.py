"""Whether a call runs certain Python functions."""

from __future__ import annotations

import os
import sys
import threading
from types import CodeType, FrameType
from typing import Callable


def runs_any_of(call: Callable[[], object], spans: dict[str, list[list[int]]]) -> bool:
    """Make a call, and tell whether it runs a function that starts within these lines."""
    # By identity: the same function in two files makes code objects that compare equal.
    seen: dict[int, CodeType] = {}

    def watch(frame: FrameType, _event: str, _argument: object) -> None:
        seen[id(frame.f_code)] = frame.f_code

    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    wanted = {os.path.realpath(file): lines for file, lines in spans.items()}
    return any(
        first <= code.co_firstlineno <= last
        for code in seen.values()
        for first, last in wanted.get(os.path.realpath(code.co_filename), ())
    )
