"""Checks that a function of a module's parameters has the gradient of the module as it is.

`functional_call` swaps the parameters for the length of one forward pass. That misses a parameter
which is also reached through a plain list, and any that a custom backward pass uses again.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace
from typing import Callable, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.worker.model import values
from autograd_bench.worker.model.binding import Binding
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.precision import Precision

_FEW_ROUNDINGS = 10
# A gradient that is only rounding is measured against this share of the largest one.
_SHARE_OF_THE_LARGEST = 0.01


def _gradients(binding: Binding, precision: Precision, reseed: Callable[[], None]) -> list[Tensor]:
    """Return the gradients of the function that a binding defines."""
    scope = binding.run()
    if binding.reaches_parameters == "in place":
        inputs = [binding.tensors[place] for place in binding.varied]
    else:
        inputs = values.requiring_grad(scope["x"])
    with contextlib.ExitStack() as stack:
        for frozen in (x for x in inputs if not x.requires_grad):
            frozen.requires_grad_()
            stack.callback(frozen.requires_grad_, False)
        reseed()
        with torch.enable_grad():
            outputs = values.tensors(precision.around(scope["f"])(*inputs))
        pairs = [pair for pair in zip(outputs, uniform_like(outputs, 0)) if pair[0].requires_grad]
        gradients: Sequence[Tensor | None] = [None] * len(inputs)
        if pairs:
            live, weights = zip(*pairs)
            gradients = torch.autograd.grad(live, inputs, weights, allow_unused=True)
    filled = (torch.zeros_like(x) if g is None else g for x, g in zip(inputs, gradients))
    dense = (values.dense(gradient).resolve_conj() for gradient in filled)
    return [torch.view_as_real(g) if g.is_complex() else g for g in dense]


def _relative_errors(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> list[float]:
    norms = [float(gradient.double().nan_to_num().norm()) for gradient in expected]
    floor = _SHARE_OF_THE_LARGEST * max(norms) or 1.0
    return [
        float((one.double() - other.double()).nan_to_num().norm()) / (norm + floor)
        for one, other, norm in zip(actual, expected, norms)
    ]


def binding_with_true_gradient(
    binding: Binding, precision: Precision, reseed: Callable[[], None]
) -> Binding:
    """Return the quickest binding whose gradient is the plain one, or refuse the function."""
    plain = replace(binding, reaches_parameters="in place")
    try:
        expected = _gradients(plain, precision, reseed)
    except Exception:  # each task will meet this error too, and report it
        return binding

    def errors_of(candidate: Binding) -> list[float]:
        return _relative_errors(_gradients(candidate, precision, reseed), expected)

    epsilon = max(precision.epsilon(gradient.dtype) for gradient in expected)
    errors: list[tuple[list[float], Binding]] = []
    for candidate in (binding, replace(binding, reaches_parameters="by copying")):
        try:
            errors.append((errors_of(candidate), candidate))
        except Exception:  # as when the module cannot be copied
            continue
        if max(errors[-1][0]) <= _FEW_ROUNDINGS * epsilon:
            return candidate
    if not errors:
        return binding
    # A GPU sums in another order each time, and a function may draw numbers that no seed governs.
    allowed = max(math.sqrt(epsilon), _FEW_ROUNDINGS * max(errors_of(plain)))
    for own, candidate in errors:
        if max(own) <= allowed:
            return candidate
    worst = errors[-1][0]
    name = binding.name_of(binding.varied[worst.index(max(worst))])
    raise CaseFailure(
        "unsupported",
        f"as a function of its parameters, the module gives {name} another gradient than "
        "backward() does; is it reached through a closure, a global or a hook?",
    )
