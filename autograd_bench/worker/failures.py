"""From an exception to a status and one line that names the cause."""

from __future__ import annotations

import os
import re
import sysconfig
import traceback

import torch

import autograd_bench
from autograd_bench.errors import CaseFailure, InputError, Status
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
    r"|Double backwards is not supported"
)
# The one such gap whose message names no op.
_LSTM_WITHOUT_WORKSPACE = "argument #22 'workspace'"
_NOT_THE_MODEL = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(autograd_bench.__file__) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
    "<",
)


def describe(error: BaseException) -> dict[str, object]:
    if isinstance(error, InputError):
        return {"refusal": str(error)}
    if isinstance(error, CaseFailure):
        return {"status": error.status, "message": error.message, "tried": error.tried}
    first_line = str(error).strip().partition("\n")[0]
    if _LSTM_WITHOUT_WORKSPACE in first_line:
        message = "aten::mkldnn_rnn_layer cannot be differentiated by torch.func under no_grad"
        return {"status": "unsupported", "message": with_remedy(message)}
    status = _status(error)
    if status == "unsupported":
        # What follows the first sentence is advice for torch's own developers.
        return {"status": status, "message": with_remedy(first_line.partition(". ")[0])}
    cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
    return {"status": status, "message": _place(error) + cause}


def _status(error: BaseException) -> Status:
    from_torch = isinstance(error, RuntimeError)
    if isinstance(error, MemoryError) or (from_torch and _OUT_OF_MEMORY.search(str(error))):
        return "out-of-memory"
    return "unsupported" if from_torch and _UNSUPPORTED.search(str(error)) else "failed"


def _place(error: BaseException) -> str:
    """The innermost line of the model's own code."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(_NOT_THE_MODEL):
            return f"{os.path.basename(frame.filename)}, line {frame.lineno}: "
    return ""
