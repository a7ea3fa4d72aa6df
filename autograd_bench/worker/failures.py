"""From an exception to a status and one line that names the cause."""

from __future__ import annotations

import re
import textwrap
import traceback
from pathlib import Path
from types import FrameType

import torch
from torch.nn.utils.rnn import PackedSequence

from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.remedies import with_remedy
from autograd_bench.worker import source_lines
from autograd_bench.worker.model.side_effects import SideEffects

# Torch has no exception types for these, only messages.
_HOST_IS_FULL = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")
_DEVICE_IS_FULL = re.compile(
    r"(?:CUDA|HIP|XPU|MPS backend)(?: error:)? out of memory|_STATUS_\w*ALLOC(?:ATION)?_FAILED"
    r"|_OUT_OF_DEVICE_MEMORY"
)
# So the driver answers a second process where the GPU's compute mode is exclusive.
_DEVICE_IS_TAKEN = re.compile(r"(?:is/)?are busy or unavailable")
# Each of these names the op.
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
    r"|does not support 3rd\+ order derivatives"
    r"|don't yet support saved tensor hooks"
)
# Once the function itself has run, these are limits of one way to differentiate it.
_LIMITS = re.compile(
    r"appears to not have been used in the graph|does not require grad and does not have a grad_fn"
    r"|^vmap: |functorch transform|Cannot access data pointer|mutate a captured Tensor"
    r"|ZeroTensors are immutable|[Ss]parse|Could not run '|cudnn RNN backward can only be called"
    r"|^aten::alias\(\) Expected a value|set a forward gradient that has a different size"
)
_LACKS_STORAGE = re.compile(r"data pointer|doesn't have storage|access storage")
_CHECKPOINT_ERROR = re.compile(r"setup_context|implement the jvp|vmap support|[Cc]heckpoint")
_LSTM_WITHOUT_WORKSPACE = "argument #22 'workspace'"
_LONGEST_SOURCE_LINE, _LONGEST_CAUSE = 80, 240


def describe(
    error: BaseException,
    side_effects: SideEffects | None = None,
    is_ranking: bool = False,
    is_operator: bool = False,
) -> CaseFailure | InputError:
    """Turn an exception into a row's status and message.

    `side_effects` describes the function, once that has run.
    """
    if isinstance(error, (CaseFailure, InputError)):
        return error
    first_line = _first_line(error)
    if shortage := _describe_lack_of_memory(error, first_line):
        return CaseFailure("out-of-memory", shortage)
    if isinstance(error, RuntimeError):
        if side_effects and (cause := _describe_changing_layer(error, side_effects)):
            return CaseFailure("unsupported", cause)
        if limit := _describe_unsupported(error, first_line, has_run=bool(side_effects)):
            if not is_operator:
                limit = with_remedy(_with_the_custom_function(limit, error), is_ranking)
            return CaseFailure("unsupported", limit)
    cause = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
    # An operator's sample is known to run, so what fails is a way of differentiating it.
    return CaseFailure("unsupported" if is_operator else "failed", _with_source_line(cause, error))


def _with_the_custom_function(cause: str, error: BaseException) -> str:
    """Name the Function that torch's message speaks of, if the failed call was inside one."""
    for frame in reversed(_frames(error)):
        for name in ("cls", "self", "ctx", "autograd_function"):
            value = frame.f_locals.get(name)
            value = getattr(type(value), "_forward_cls", value)
            is_a_function = isinstance(value, type) and issubclass(value, torch.autograd.Function)
            if is_a_function and not str(value.__module__).startswith("torch."):
                return f"the custom Function {getattr(value, '__name__', '')}: {cause}"
    return cause


def unrepeatable(error: BaseException) -> CaseFailure:
    """Describe the failure of a statement that ran once and cannot be repeated."""
    cause = f"{type(error).__name__}: {_first_line(error).partition('. ')[0].rstrip('.')}"
    remedy = "make in the statement whatever it uses up"
    if "a second time" in cause:
        remedy = "pass retain_graph=True, or build the graph in the statement"
    return CaseFailure("failed", f"the statement cannot be repeated: {cause}; {remedy}")


def _describe_lack_of_memory(error: BaseException, first_line: str) -> str | None:
    text = str(error) if isinstance(error, RuntimeError) else ""
    if _DEVICE_IS_TAKEN.search(text):
        return f"{first_line}; the GPU admits one process at a time, and another one has it"
    if _DEVICE_IS_FULL.search(text):
        cause = ". ".join(first_line.split(". ")[:2]).rstrip(".")
        return (
            _with_source_line(cause, error) + "; the GPU's own memory is full: try a smaller size"
        )
    if isinstance(error, MemoryError) or _HOST_IS_FULL.search(text):
        return _with_source_line(f"{type(error).__name__}: {first_line}".rstrip(": "), error)
    return None


def _describe_changing_layer(error: BaseException, side_effects: SideEffects) -> str | None:
    inside = {id(frame.f_locals.get("self")) for frame in _frames(error)}
    layers = [layer for layer in side_effects.changing_layers if id(layer) in inside]
    if layers or "modified by an inplace operation" in str(error):
        return side_effects.change_of_state(layers)
    return None


def _describe_unsupported(error: BaseException, first_line: str, has_run: bool) -> str | None:
    """Say which of torch's limits an error is, or return None for any other error."""
    sentence = first_line.partition(". ")[0]  # what follows is advice for torch's own developers
    if _LSTM_WITHOUT_WORKSPACE in first_line:
        return "aten::mkldnn_rnn_layer cannot be differentiated by torch.func under no_grad"
    if has_run and (cause := _describe_by_where_it_passed(error, first_line)):
        return cause
    if has_run and first_line.startswith("vmap: It looks like"):
        return _with_source_line(sentence, error)
    if _UNSUPPORTED.search(str(error)):
        return sentence
    is_limit = isinstance(error, NotImplementedError) or _LIMITS.search(str(error))
    return _with_source_line(sentence, error, even_in_torch=False) if has_run and is_limit else None


def _describe_by_where_it_passed(error: BaseException, first_line: str) -> str | None:
    """Name a limit that torch's message does not, by the frames that the error came through."""
    frames = _frames(error)
    files = {Path(frame.f_code.co_filename).parts[-2:] for frame in frames}
    is_reentrant = any(
        frame.f_globals.get("__name__") == "torch.utils.checkpoint"
        and (frame.f_locals.get("use_reentrant") or frame.f_code.co_name == "backward")
        for frame in frames
    )
    if is_reentrant and _CHECKPOINT_ERROR.search(str(error)):
        cause = _with_source_line("this cannot go through a reentrant checkpoint", error)
        return f"{cause}; pass use_reentrant=False to torch.utils.checkpoint"
    # Batch sizes and cuDNN's weights are read by an address, which a transform's wrappers lack.
    if _LACKS_STORAGE.search(str(error)):
        if any(isinstance(x, PackedSequence) for frame in frames for x in frame.f_locals.values()):
            cause = _with_source_line("this cannot go through a packed sequence", error)
            return f"{cause}; give the RNN the padded batch, and mask its output"
        if ("modules", "rnn.py") in files and torch.backends.cudnn.is_available():
            return "aten::_cudnn_rnn cannot be differentiated by torch.func"
    if "match the broadcast shape" in first_line and ("_functorch", "vmap.py") in files:
        cause = "an operator writes in place to a tensor that vmap has not batched"
        return _with_source_line(cause, error)
    return None


def _frames(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _first_line(error: BaseException) -> str:
    first, second, *_ = [*str(error).strip().splitlines(), "", ""]
    return f"{first} {second}".strip() if first.endswith(":") else first


def _with_source_line(cause: str, error: BaseException, even_in_torch: bool = True) -> str:
    """Add the place and a remedy to an error's message.

    Only torch's own words are cut short, so that the place and a remedy always show.
    """
    if len(cause) > _LONGEST_CAUSE:
        cause = textwrap.wrap(cause, _LONGEST_CAUSE)[0] + "..."
    frames = source_lines.culprits(traceback.extract_tb(error.__traceback__))
    if not frames or not (even_in_torch or source_lines.is_the_models(frames[0].filename)):
        return cause
    code = frames[0].line
    details = [f"in: {code[:_LONGEST_SOURCE_LINE]}"] if code else []
    details += [f"called from {source_lines.format_place(frame)}" for frame in frames[1:]]
    remark = f" ({'; '.join(details)})" if details else ""
    return f"{source_lines.format_place(frames[0])}: {cause}{remark}"
