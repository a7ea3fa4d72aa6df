"""PyTorch's list of its operators, with their sample inputs. This private API is used only here."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import sys
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Callable

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.operators import NOT_LISTED, PACKAGES
from autograd_bench.plan.tasks import Task
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import enlarging, values
from autograd_bench.worker.model.enlarging import Sample
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.problem import Problem

_MODULE = "torch.testing._internal.common_methods_invocations"
# Where they are installed, they would add a quarter to the start of every round.
_ONLY_FOR_TESTS = ("scipy", "pytest", "hypothesis")
_MOST_SAMPLES, _MOST_TO_ENLARGE = 20, 8


def import_list() -> Any:
    """Import PyTorch's list without the packages that only its own tests use."""
    hidden = dict.fromkeys(name for name in _ONLY_FOR_TESTS if name not in sys.modules)
    sys.modules.update(hidden)  # type: ignore[arg-type]
    try:
        return importlib.import_module(_MODULE).op_db
    finally:
        for name in hidden:
            del sys.modules[name]


@lru_cache(maxsize=None)
def _operators() -> dict[str, Any]:
    """Return PyTorch's operators by name, or refuse a build that cannot list them."""
    try:
        return {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in import_list()}
    except Exception as error:
        if getattr(error, "name", None) in (*PACKAGES, "pkg_resources", "distutils"):
            command = f"{sys.executable} -m pip install {' '.join(PACKAGES)}"
            raise InputError(f"--suite operators needs more packages; run: {command}") from None
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"this torch has no list of operators to read: {cause}") from None


def names(dtype: torch.dtype, device: Device) -> list[str]:
    """List the operators that torch can differentiate in this dtype on this device."""
    return [
        name
        for name, op in _operators().items()
        if op.supports_autograd and dtype in op.supported_backward_dtypes(device.where.type)
    ]


class Operator(Problem):
    """An operator, wrapped as a function of its sample's differentiable tensors."""

    may_give_nan = True

    def _as_scalar(self, _task: Task) -> Callable[..., Any]:
        """Return a function that sums the squared outputs, so even a linear one has a Hessian."""
        if len(self.outputs) == 1:
            return lambda *inputs: self.function(*inputs).square().sum()
        return lambda *inputs: sum(output.square().sum() for output in self.function(*inputs))


def load(
    name: str, elements: int, seed: int, device: Device, precision: Precision, tape: str | None
) -> Operator:
    """Return the operator with its inputs. The first build to load it leaves those on the tape."""
    if (op := _operators().get(name)) is None:
        raise CaseFailure("unsupported", NOT_LISTED, tried=False)
    try:
        if tape and os.path.exists(tape):
            sample, is_tiny = torch.load(tape, weights_only=False)
        else:
            sample, is_tiny = _sample(op, elements, device, precision.dtype)
            if tape:
                torch.save((sample, is_tiny), f"{tape}.{os.getpid()}")
                os.replace(f"{tape}.{os.getpid()}", tape)
        function, inputs = _as_function(op, sample)
        problem = Operator(function, inputs, seed, None, device, precision, spares_its_inputs=True)
    except (CaseFailure, MemoryError, OSError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise CaseFailure("unsupported", f"its sample does not run: {cause}") from None
    problem.has_only_a_tiny_sample = is_tiny
    return problem


def _as_function(op: Any, sample: Sample) -> tuple[Callable[..., Any], list[Tensor]]:
    """Return the operator as a function of the tensors that need gradients, and those."""
    varied = [tensor for tensor in values.tensors(sample) if tensor.requires_grad]
    build, call = enlarging.builder(sample, varied), op.get_op()

    def function(*inputs: Tensor) -> Any:
        first, args, kwargs = build(inputs)
        return call(first, *args, **kwargs)

    return function, [tensor.detach() for tensor in varied]


def _sample(op: Any, elements: int, device: Device, dtype: torch.dtype) -> tuple[Sample, bool]:
    """Return the largest sample that works, enlarged if it can be, and whether it stayed tiny."""
    listed = islice(op.sample_inputs(device.where, dtype, requires_grad=True), _MOST_SAMPLES)
    samples = [
        values.with_tensors((s.input, s.args, s.kwargs), _detach_keeping_requires_grad)
        for s in listed
    ]
    samples.sort(key=enlarging.varied_elements, reverse=True)

    def outputs_of(sample: Sample) -> int:
        return _output_elements(op, sample)

    usable = filter(outputs_of, samples)
    if (first := next(usable, None)) is None:
        raise CaseFailure("unsupported", "none of its samples has a finite gradient")
    if elements <= enlarging.varied_elements(first):
        return first, False
    for sample in chain([first], islice(usable, _MOST_TO_ENLARGE)):
        if larger := enlarging.enlarged(op.name, sample, elements, outputs_of):
            return larger, False
    return first, True


def _detach_keeping_requires_grad(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _output_elements(op: Any, sample: Sample) -> int:
    """Return the size of the outputs, or 0 unless the sample can be stored and has a gradient."""
    with contextlib.suppress(Exception):  # an operator says in its own way what it does not take
        pickle.dumps(values.with_tensors(sample, lambda _tensor: None))
        function, inputs = _as_function(op, values.with_tensors(sample, _copy))
        inputs = [tensor.requires_grad_() for tensor in inputs]
        outputs = [values.dense(y) for y in values.tensors(function(*inputs)) if y.requires_grad]
        loss = torch.stack([output.abs().square().sum() for output in outputs]).sum()
        gradients = [
            g for g in torch.autograd.grad(loss, inputs, allow_unused=True) if g is not None
        ]
        if all(values.dense(tensor).isfinite().all() for tensor in (*outputs, *gradients)):
            return sum(map(torch.numel, outputs))
    return 0


def _copy(tensor: Tensor) -> Tensor:
    """Copy a constant, since some operators write to one, as batch norm does to its statistics."""
    return tensor if tensor.requires_grad else tensor.clone()
