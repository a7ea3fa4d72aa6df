"""From an exception to a status and one line that names the cause."""

from __future__ import annotations

import os
import re
import sysconfig
import traceback

import torch

import autograd_bench
from autograd_bench.errors import CaseFailure, InputError, Status
from autograd_bench.protocol import Failure, Refusal
from autograd_bench.worker.model.binding import GENERATED
from autograd_bench.worker.remedies import with_remedy

# Torch has no exception types for these, only messages. Each of the unsupported ones names the op.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")
_UNSUPPORTED = re.compile(
    r"derivative for .* is not implemented"
    r"|Trying to use forward AD with"
    r"|[Bb]atching rule not implemented"
    r"|We do not yet support|vmap: .* (?:is|are) not (?:yet )?supported"
    r"|You must implement the (?:jvp|backward) function"
    r"|must override the setup_context staticmethod"
    r"|does not have vmap support"
    r"|marked with @once_differentiable"
    r"|Double backwards is not supported|does not currently support double backward"
    r"|don't yet support saved tensor hooks"
)
# The one such gap whose message names no op.
_LSTM_WITHOUT_WORKSPACE = "argument #22 'workspace'"
_TORCH = os.path.dirname(torch.__file__) + os.sep
_NOT_THE_MODEL = (
    _TORCH,
    os.path.dirname(autograd_bench.__file__) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    "<frozen",
    GENERATED,
)
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_LONGEST_SOURCE_LINE = 80


def describe(error: BaseException) -> Failure | Refusal:
    if isinstance(error, InputError):
        return Refusal(str(error))
    if isinstance(error, CaseFailure):
        return Failure(error.status, error.message, error.tried)
    first_line = _first_line(error)
    if _LSTM_WITHOUT_WORKSPACE in first_line:
        message = "aten::mkldnn_rnn_layer cannot be differentiated by torch.func under no_grad"
        return Failure("unsupported", with_remedy(message))
    status = _status(error)
    if status == "unsupported":
        return Failure(status, _first_sentence(error))
    cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
    return Failure(status, _placed(cause, error))


def unsupported(error: BaseException) -> CaseFailure:
    """For an error that the model's own line set off."""
    return CaseFailure("unsupported", _placed(_first_sentence(error), error))


def _first_line(error: BaseException) -> str:
    first, second, *_ = [*str(error).strip().splitlines(), "", ""]
    return f"{first} {second}".strip() if first.endswith(":") else first


def _first_sentence(error: BaseException) -> str:
    """What follows it is advice for torch's own developers."""
    return with_remedy(_first_line(error).partition(". ")[0])


def _status(error: BaseException) -> Status:
    from_torch = isinstance(error, RuntimeError)
    if isinstance(error, MemoryError) or (from_torch and _OUT_OF_MEMORY.search(str(error))):
        return "out-of-memory"
    return "unsupported" if from_torch and _UNSUPPORTED.search(str(error)) else "failed"


def _placed(cause: str, error: BaseException) -> str:
    """With the innermost line of the model's own code, or else of a library, or else of torch."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_MODEL)]
    outside = outside or [frame for frame in frames if frame.filename.startswith(_TORCH)]
    if not outside:
        return cause
    frame = ([f for f in outside if not _INSTALLED.search(f.filename)] or outside)[-1]
    line = f" (in: {frame.line[:_LONGEST_SOURCE_LINE]})" if frame.line else ""
    return f"{os.path.basename(frame.filename)}, line {frame.lineno}: {cause}{line}"
