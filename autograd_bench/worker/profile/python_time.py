"""Where the interpreter spends a call's time."""

from __future__ import annotations

import cProfile
import os
import re
import statistics
from collections import defaultdict
from typing import Any, Callable

import torch

import autograd_bench

_ABOVE_TORCH = os.path.dirname(os.path.dirname(torch.__file__)) + os.sep
_OUR_FOLDER = autograd_bench.__path__[0] + os.sep


def by_function(call: Callable[[], object], calls: int) -> dict[str, float]:
    """Return each function's typical self time, under a name that is the same on any build."""
    per_call = [_profile_call(call, "inlinetime") for _ in range(calls)]
    return {name: statistics.median(one[name] for one in per_call) for name in per_call[-1]}


def counts(call: Callable[[], object]) -> dict[str, int]:
    """Count the calls of each Python function, and of torch's native ones."""
    return {name: int(n) for name, n in _profile_call(call, "callcount").items()}


def _profile_call(call: Callable[[], object], figure: str) -> dict[str, float]:
    """Return one of cProfile's figures for each Python function of a call."""
    profiler = cProfile.Profile()
    profiler.runcall(call)
    totals: dict[str, float] = defaultdict(float)
    for entry in profiler.getstats():
        is_ours = getattr(entry.code, "co_filename", "").startswith(_OUR_FOLDER)
        if not (is_ours or _belongs_to_its_caller(entry.code)):
            inside = entry.calls or () if figure == "inlinetime" else ()
            built_in = (sub for sub in inside if _belongs_to_its_caller(sub.code))
            totals[_function_name(entry.code)] += sum(
                getattr(part, figure) for part in (entry, *built_in)
            )
    return totals


def _belongs_to_its_caller(code: Any) -> bool:
    """Tell whether a function's time should go to its caller, as that of `time.sleep` should.

    Torch's own native calls stay apart, as operators.
    """
    return isinstance(code, str) and "torch" not in code and "built-in method apply" not in code


def _function_name(code: Any) -> str:
    if isinstance(code, str):
        return re.sub(r" at 0x[0-9a-f]+", "", code)
    file = code.co_filename
    place = file[len(_ABOVE_TORCH) :] if file.startswith(_ABOVE_TORCH) else os.path.basename(file)
    return f"{code.co_name} in {place}"
