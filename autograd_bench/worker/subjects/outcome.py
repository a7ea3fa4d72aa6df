"""The plain calls of a check, for every kind of subject, and what they leave behind.

A result is what three calls in a row leave: their values, gradients and changed tensors. Nothing
watches these calls, so they alone give a case its status and its length.
"""

from __future__ import annotations

import sys
from collections import abc
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.protocol import Settled
from autograd_bench.results.records import CALLS_OF_A_RESULT, TensorForm, TensorSketch
from autograd_bench.worker.model import fingerprint, state, values
from autograd_bench.worker.model.function import seed_everything
from autograd_bench.worker.subjects.base import Subject
from autograd_bench.worker.timing.loop import MOST_COMPILING_CALLS, Call, compilations

# The built-in models keep no state, which the light ones show for all.
_SECONDS_OF_A_HEAVY_MODEL = 0.02
_MOST_NUMBERS = 64
_NONE = TensorSketch(0, 0.5, 0.0, [0.0] * 8, form=TensorForm("None"))


def fingerprint_of(subject: Subject, call: Call, nudge: int = 0) -> list[TensorSketch]:
    """Make three calls in a row, and reduce each tensor that the first and the last leave."""
    subject.reseed()
    _prepare(subject, call)
    originals = [(tensor, tensor.clone()) for tensor in subject.inputs if nudge]
    try:
        inputs = _nudged_inputs(subject, nudge)
        first = last = _left_behind(subject, call, inputs)
        is_heavy = subject.source.is_ours and call.seconds > _SECONDS_OF_A_HEAVY_MODEL
        if not is_heavy or any(tensor.is_a_change for tensor in first):
            _prepare(subject, call)
            _plainly(subject, call, call.run)
            _prepare(subject, call)
            inputs = _nudged_inputs(subject, nudge) if call.prepare else inputs  # new ones
            last = _left_behind(subject, call, inputs)
        return [*first, *(replace(tensor, call=CALLS_OF_A_RESULT) for tensor in last)]
    finally:
        values.overwrite(originals)


def settle(subject: Subject, call: Call) -> Settled:
    """Go on calling for as long as anything is compiled, and say what the plain calls showed."""
    seen, quiet = subject.first_calls, 0
    for _ in range(MOST_COMPILING_CALLS + CALLS_OF_A_RESULT):
        if (compiled := compilations()) == seen.compiled_before or quiet == CALLS_OF_A_RESULT:
            count, seconds = max(0, compiled - seen.compiled_before), seen.compile_seconds or None
            imports = [name for name in list(sys.modules) if name not in subject.session.inherited]
            return Settled(call.seconds, count, seconds, seen.remark, imports)
        _prepare(subject, call)
        _plainly(subject, call, call.run)
        quiet = quiet + 1 if compilations() == compiled else 0
    remark = "its calls go on compiling, which is timed too"
    return Settled(call.seconds, compilations() - seen.compiled_before, None, remark)


def _prepare(subject: Subject, call: Call) -> None:
    seed_everything(subject.seed)  # so that dropout drops the same values each time
    call.get_ready()


def _plainly(subject: Subject, call: Call, work: Callable[[], object]) -> object:
    """Make one call, and note how long it took."""
    device = subject.session.device
    subject.session.still_working()
    with subject.first_calls.timing_compilations():
        began, returned = device.clock(), work()
        call.seconds = (device.clock() - began) / 1e9
    subject.first_calls.calls += 1
    return returned


def _nudged_inputs(subject: Subject, nudge: int) -> Sequence[Tensor]:
    inputs = subject.inputs
    if nudge:
        inputs = fingerprint.nudged(inputs, subject.precision, nudge)
        values.overwrite(zip(subject.inputs, inputs))  # for a call that has them in its variables
    return inputs


def _left_behind(subject: Subject, call: Call, inputs: Sequence[Tensor]) -> list[TensorSketch]:
    """Make a call, and reduce what it returns, the gradients after it, and what it changes."""
    tensors = state.named_tensors({**subject.state(), **call.leaves})
    before = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    gradients = {name: tensor.grad for name, tensor in tensors.items() if tensor.is_leaf}
    try:
        returned = _plainly(
            subject, call, partial(call.result, inputs) if call.result else call.run
        )
        if isinstance(returned, (abc.Iterator, abc.Awaitable)):
            kind = type(returned).__name__
            subject.first_calls.remark = f"it returns a {kind}, which nothing consumes"
        after = state.named_tensors({**subject.state(), **call.leaves})
        sketches = [*_returned(subject, returned), *_gradients(subject, after, gradients)]
        _require_finite(subject, sketches)
        return [*sketches, *_changes(subject, after, before)]
    finally:
        for name in gradients.keys() & call.leaves.keys():
            tensors[name].grad = gradients[name]


def _print(subject: Subject, tensor: Tensor, name: str | None = None) -> TensorSketch:
    real = fingerprint.as_real(tensor)
    shape = [] if tensor.is_nested else list(tensor.shape)
    dtype = str(tensor.dtype).rpartition(".")[2]
    form = TensorForm(dtype, shape, tensor.device.type, tensor.requires_grad)
    epsilon = subject.precision.epsilon(real.dtype)
    return replace(fingerprint.sketch_of(real), epsilon=epsilon, name=name, form=form)


def _returned(subject: Subject, returned: object) -> list[TensorSketch]:
    """Reduce a value's tensors and its None's, or else its floats and arrays, such as a loss."""
    leaves = [
        leaf for leaf in values.leaves(returned) if getattr(leaf, "is_meta", None) is not True
    ]
    if any(isinstance(leaf, Tensor) for leaf in leaves):
        parts = [leaf for leaf in leaves if leaf is None or isinstance(leaf, Tensor)]
        return [_NONE if part is None else _print(subject, part) for part in parts]
    numbers = [(type(leaf).__name__, _as_tensor(leaf)) for leaf in leaves[:_MOST_NUMBERS]]
    return [
        replace(_print(subject, tensor), form=TensorForm(kind, list(tensor.shape)))
        for kind, tensor in numbers
        if tensor is not None
    ]


def _as_tensor(value: Any) -> Tensor | None:
    array = getattr(sys.modules.get("numpy"), "ndarray", ())
    is_numeric = type(value) is float or (type(value) is array and value.dtype.kind == "f")
    # Whatever their own width, these were most likely computed in float32.
    return torch.tensor(value * 1.0, dtype=torch.float32, device="cpu") if is_numeric else None


def _gradients(
    subject: Subject, tensors: Mapping[str, Tensor], earlier: Mapping[str, Tensor | None]
) -> Iterator[TensorSketch]:
    for name, tensor in tensors.items():
        if name in earlier and tensor.is_leaf and tensor.grad is not None:
            yield _print(subject, tensor.grad, name)


def _changes(
    subject: Subject, tensors: Mapping[str, Tensor], earlier: Mapping[str, Tensor]
) -> Iterator[TensorSketch]:
    """Reduce what the call added to each tensor, in which a small update shows at its own scale."""
    for name, tensor in tensors.items():
        new, old = tensor.detach(), earlier.get(name)
        if old is None or (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
            yield replace(_print(subject, tensor, name), is_a_change=True)
        elif not values.are_equal(new, old):
            whole = _print(subject, tensor, name)
            new, old = fingerprint.as_real(new), fingerprint.as_real(old).nan_to_num(0, 0, 0)
            # The sum was rounded at the scale of the whole tensor.
            rounding = torch.finfo(new.dtype).eps * whole.norm
            change = _print(subject, new - old, name)
            yield replace(change, is_a_change=True, noise=rounding, form=whole.form)


def _require_finite(subject: Subject, sketches: list[TensorSketch]) -> None:
    for number, tensor in enumerate(sketches, 1):
        if tensor.non_finite and not subject.may_be_non_finite:
            raise CaseFailure("wrong", f"tensor {number} of the result has NaN or infinite values")
