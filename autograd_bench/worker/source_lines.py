"""Finds, in a stack, the line that a user can act on."""

from __future__ import annotations

import os
import traceback
from traceback import FrameSummary
from typing import Sequence

import torch

import autograd_bench
from autograd_bench.worker.used_files import is_installed, is_pythons

GENERATED = "<autograd-bench>"
"""The file name of generated code."""

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = (os.path.dirname(autograd_bench.__file__) + os.sep, GENERATED)


def is_the_models(file: str) -> bool:
    """Tell whether a file is the user's or a library's, and not Python's, torch's or ours."""
    return not (is_pythons(file) or file.startswith((_TORCH, *_OURS)))


def is_the_users(file: str) -> bool:
    """Tell whether a file is the user's own, and not an installed library's."""
    return is_the_models(file) and not is_installed(file)


def culprits(stack: Sequence[FrameSummary]) -> list[FrameSummary]:
    """Return the model's innermost line in a traceback, or else torch's.

    A library's is followed by the user's own.
    """
    model_frames = [frame for frame in stack if is_the_models(frame.filename)]
    if not model_frames:
        return [frame for frame in stack if frame.filename.startswith(_TORCH)][-1:]
    own = [frame for frame in model_frames if not is_installed(frame.filename)][-1:]
    return own if own and own[0] is model_frames[-1] else [model_frames[-1], *own]


def format_place(frame: FrameSummary) -> str:
    """Format a frame's place.

    A function that was copied from a notebook or a script has no file, but still its name.
    """
    place = frame.name if frame.filename.startswith("<") else os.path.basename(frame.filename)
    return f"{place}, line {frame.lineno}"


def current_model_line() -> str:
    """Return the line at which the model called the operator that is being handled."""
    stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    return ", called from ".join(map(format_place, culprits(stack[::-1])))
