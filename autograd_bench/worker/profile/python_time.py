"""Where the interpreter spends a call's time."""

from __future__ import annotations

import cProfile
import os
import statistics
from collections import defaultdict
from typing import Any, Callable

import torch

_ABOVE_TORCH = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep


def by_function(call: Callable[[], object], calls: int) -> dict[str, float]:
    """Each function's typical self time, under a name that is the same on any build."""
    found = [_of_one_call(call) for _ in range(calls)]
    return {name: statistics.median(one[name] for one in found) for name in found[-1]}


def _of_one_call(call: Callable[[], object]) -> dict[str, float]:
    profiler = cProfile.Profile()
    profiler.runcall(call)
    seconds: dict[str, float] = defaultdict(float)
    for entry in profiler.getstats():
        if not _belongs_to_its_caller(entry.code):
            built_in = (sub for sub in entry.calls or () if _belongs_to_its_caller(sub.code))
            seconds[_name(entry.code)] += entry.inlinetime + sum(sub.inlinetime for sub in built_in)
    return seconds


def _belongs_to_its_caller(code: Any) -> bool:
    """Nobody can act on "time.sleep grew". Torch's own native calls stay apart, as operators."""
    return isinstance(code, str) and "torch" not in code and "built-in method apply" not in code


def _name(code: Any) -> str:
    if isinstance(code, str):
        return code
    file = code.co_filename
    place = file[len(_ABOVE_TORCH) :] if file.startswith(_ABOVE_TORCH) else os.path.basename(file)
    return f"{code.co_name} in {place}"
