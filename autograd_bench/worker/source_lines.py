"""Finds, in a stack, the line that a user can act on."""

from __future__ import annotations

import os
import re
import sysconfig
import traceback
from traceback import FrameSummary
from typing import Sequence

import torch

import autograd_bench

GENERATED = "<autograd-bench>"
"""The file name of generated code."""

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = (os.path.dirname(autograd_bench.__file__) + os.sep, GENERATED)
_PYTHONS = (sysconfig.get_path("stdlib") + os.sep, "<frozen")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")


def is_the_models(file: str) -> bool:
    """The user's own, or a library's. Libraries may be installed below Python's own folder."""
    is_pythons = file.startswith(_PYTHONS) and not _INSTALLED.search(file)
    return not (is_pythons or file.startswith((_TORCH, *_OURS)))


def culprits(stack: Sequence[FrameSummary]) -> list[FrameSummary]:
    """The model's innermost line, or else torch's. A library's is followed by the user's own."""
    of_model = [frame for frame in stack if is_the_models(frame.filename)]
    if not of_model:
        return [frame for frame in stack if frame.filename.startswith(_TORCH)][-1:]
    own = [frame for frame in of_model if not _INSTALLED.search(frame.filename)][-1:]
    return own if own and own[0] is of_model[-1] else [of_model[-1], *own]


def spelled(frame: FrameSummary) -> str:
    """A function that was copied from a notebook or a script has no file, but still its name."""
    place = frame.name if frame.filename.startswith("<") else os.path.basename(frame.filename)
    return f"{place}, line {frame.lineno}"


def here() -> str:
    """Within an operator's handler: where the model called it."""
    stack = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    return ", called from ".join(map(spelled, culprits(stack[::-1])))
