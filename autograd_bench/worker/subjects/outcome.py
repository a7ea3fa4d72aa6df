"""A call's result, which is all that it leaves behind: its value, gradients and changed tensors."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Mapping

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.results.records import TensorPrint
from autograd_bench.worker.model import fingerprint, state, values
from autograd_bench.worker.subjects.base import Subject
from autograd_bench.worker.timing.loop import Call


def fingerprint_of(subject: Subject, call: Call, nudge: int = 0) -> list[TensorPrint]:
    """Make a call from the seeded state, reduce each tensor of its result, and undo its nudge."""
    subject.reseed()  # so that dropout drops the same values each time
    if call.prepare:
        call.prepare()
    inputs, originals = subject.inputs, [tensor.clone() for tensor in subject.inputs if nudge]
    if nudge:
        inputs = fingerprint.nudged(inputs, subject.precision, subject.context.device, nudge)
        values.overwrite(zip(subject.inputs, inputs))  # for a call that has them in its variables
    tensors = state.named_tensors({**call.leaves, **subject.state()})
    before = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    gradients = {name: tensor.grad for name, tensor in tensors.items() if tensor.is_leaf}
    try:
        returned = call.result(inputs) if call.result else call.run()
        prints = [_print(subject, t) for t in values.tensors(returned) if not t.is_meta]
        after = state.named_tensors({**call.leaves, **subject.state()})
        prints += _gradients(subject, after, gradients)
        _require_finite(subject, prints)
        return [*prints, *_changes(subject, after, before)]
    finally:
        values.overwrite(zip(subject.inputs, originals))
        for name in gradients.keys() & call.leaves.keys():
            tensors[name].grad = gradients[name]


def _print(subject: Subject, tensor: Tensor, name: str | None = None) -> TensorPrint:
    real = fingerprint.as_real(tensor)
    epsilon = subject.precision.epsilon(real.dtype)
    return replace(fingerprint.tensor_print(real), epsilon=epsilon, name=name)


def _gradients(
    subject: Subject, tensors: Mapping[str, Tensor], earlier: Mapping[str, Tensor | None]
) -> Iterator[TensorPrint]:
    for name, tensor in tensors.items():
        if name in earlier and tensor.is_leaf and tensor.grad is not None:
            yield _print(subject, tensor.grad, name)


def _changes(
    subject: Subject, tensors: Mapping[str, Tensor], earlier: Mapping[str, Tensor]
) -> Iterator[TensorPrint]:
    """Reduce what the call added to each tensor, in which a small update shows at its own scale."""
    for name, tensor in tensors.items():
        new, old = tensor.detach(), earlier.get(name)
        if old is None or (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
            yield replace(_print(subject, new, name), is_a_change=True)
        elif not values.are_equal(new, old):
            new, old = fingerprint.as_real(new), fingerprint.as_real(old).nan_to_num(0, 0, 0)
            # The sum was rounded at the scale of the whole tensor.
            rounding = torch.finfo(new.dtype).eps * fingerprint.tensor_print(new).norm
            yield replace(_print(subject, new - old, name), is_a_change=True, noise=rounding)


def _require_finite(subject: Subject, prints: list[TensorPrint]) -> None:
    for number, tensor in enumerate(prints, 1):
        if tensor.non_finite and not subject.may_be_non_finite:
            raise CaseFailure("wrong", f"tensor {number} of the result has NaN or infinite values")
