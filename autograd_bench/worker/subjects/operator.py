"""PyTorch's list of its operators, with their sample inputs. This private API is used only here."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import sys
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Callable, Iterator, Mapping

import torch
from torch import Tensor

from autograd_bench import protocol
from autograd_bench.errors import ABSENT, CaseFailure, InputError
from autograd_bench.plan.case import Source
from autograd_bench.plan.operators import PACKAGES
from autograd_bench.plan.tasks import Task
from autograd_bench.worker import failures
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import enlarging, state, values
from autograd_bench.worker.model.enlarging import Sample
from autograd_bench.worker.model.function import seed_everything
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.profile import costs
from autograd_bench.worker.server import Session
from autograd_bench.worker.subjects.model import Model

_MODULE = "torch.testing._internal.common_methods_invocations"
# Where they are installed, they would add a quarter to the start of every round.
_ONLY_FOR_TESTS = ("scipy", "pytest", "hypothesis")
_MOST_SAMPLES, _MOST_TO_ENLARGE = 20, 8


def import_list() -> Any:
    """Import PyTorch's list without the packages that only its own tests use."""
    hidden = dict.fromkeys(name for name in _ONLY_FOR_TESTS if name not in sys.modules)
    sys.modules.update(hidden)  # type: ignore[arg-type]
    try:
        module: Any = importlib.import_module(_MODULE)
        # It seeds and restores the generators around a random operator, which takes far longer.
        module.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)
        return module.op_db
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


class _OperatorProblem(Problem):
    """An operator, wrapped as a function of its sample's differentiable tensors."""

    def _as_scalar(self, _task: Task) -> Callable[..., Any]:
        """Return a function that sums the squared outputs, so even a linear one has a Hessian."""
        if len(self.outputs) == 1:
            return lambda *inputs: self.function(*inputs).square().sum()
        return lambda *inputs: sum(output.square().sum() for output in self.function(*inputs))


class Operator(Model):
    """One of PyTorch's operators. The first build to load it leaves its sample on the recording."""

    may_be_non_finite = True

    @classmethod
    def names(
        cls, source: Source, patterns: list[str], may_call: bool, session: Session
    ) -> protocol.Names:
        """List the operators that torch can differentiate in this dtype on this device."""
        dtype, kind = getattr(torch, source.dtype), session.device.where.type
        return {
            name: ["elements"]
            for name, op in sorted(_operators().items(), key=lambda entry: entry[0].lower())
            if op.supports_autograd and dtype in op.supported_backward_dtypes(kind)
        }

    def _problem(self) -> Problem:
        if (op := _operators().get(self.source.getter)) is None:
            raise CaseFailure("unsupported", ABSENT, tried=False)
        seed_everything(self.seed)
        device = self.session.device
        try:
            sample, self._is_tiny = self._shared_sample(op)
            seed_everything(self.seed)  # whether the sample was drawn, or read from the recording
            function, inputs = _as_function(op, sample)
            self._constants = [t for t in values.tensors(sample) if not t.requires_grad]
            self._contents = [
                (t, t.clone()) for t in self._constants if state.is_dense_with_data(t)
            ]
            problem = _OperatorProblem(
                function, inputs, self.seed, None, device, self.precision, True
            )
        except (CaseFailure, MemoryError, OSError):
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise CaseFailure("unsupported", f"its sample does not run: {cause}") from None
        self._contents = [pair for pair in self._contents if not values.are_equal(*pair)]
        return problem

    def _shared_sample(self, op: Any) -> tuple[Sample, bool]:
        recording, elements = self.source.recording, int(str(self.arguments["elements"]))
        if recording and os.path.exists(recording):
            return tuple(torch.load(recording, weights_only=False))
        made = _sample(op, elements, self.session.device, self.precision.dtype)
        if recording:
            torch.save(made, f"{recording}.{os.getpid()}")
            os.replace(f"{recording}.{os.getpid()}", recording)
        return made

    def reseed(self) -> None:
        super().reseed()
        values.overwrite(self._contents)  # such as the statistics that batch norm updates

    def state(self) -> Mapping[str, Any]:
        return {"input": list(self.inputs), "constant": self._constants}

    def describe(self) -> protocol.Loaded:
        return replace(super().describe(), has_only_a_tiny_sample=self._is_tiny)

    def saved_bytes(self, is_for_a_table: bool) -> int | None:
        return costs.saved_bytes(self.problem, with_inputs=True)

    def failure(self, error: BaseException) -> CaseFailure | InputError:
        return failures.describe(error, self.side_effects, is_operator=True)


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

    usable = (sample for sample in samples if _output_elements(op, sample))
    if (fallback := next(usable, None)) is None:
        raise CaseFailure("unsupported", "none of its samples has a finite gradient")
    # A dropout of nothing, or a clamp of everything, says nothing of the derivative.
    outputs_of = partial(_output_elements, op, has_to_tell=True)
    telling: Iterator[Sample] = filter(outputs_of, chain([fallback], usable))
    if (first := next(telling, None)) is None:
        first, telling, outputs_of = fallback, iter(samples), partial(_output_elements, op)
    if elements <= enlarging.varied_elements(first):
        return first, False
    for sample in chain([first], islice(filter(outputs_of, telling), _MOST_TO_ENLARGE)):
        if larger := enlarging.enlarged(op.name, sample, elements, outputs_of):
            return larger, False
    return first, True


def _detach_keeping_requires_grad(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def _output_elements(op: Any, sample: Sample, has_to_tell: bool = False) -> int:
    """Return the size of the outputs, or 0 unless the sample can be stored and has a gradient.

    One that has to tell needs a gradient other than zero, and an output other than its input.
    """
    with contextlib.suppress(Exception):  # an operator says in its own way what it does not take
        pickle.dumps(values.with_tensors(sample, lambda _tensor: None))
        function, inputs = _as_function(op, values.with_tensors(sample, _copy))
        inputs = [tensor.requires_grad_() for tensor in inputs]
        outputs = [values.dense(y) for y in values.tensors(function(*inputs)) if y.requires_grad]
        loss = torch.stack([output.abs().square().sum() for output in outputs]).sum()
        gradients = [
            g for g in torch.autograd.grad(loss, inputs, allow_unused=True) if g is not None
        ]
        is_idle = outputs[0] is inputs[0] or not any(values.dense(g).any() for g in gradients)
        if has_to_tell and is_idle:
            return 0
        if all(values.dense(tensor).isfinite().all() for tensor in (*outputs, *gradients)):
            return sum(map(torch.numel, outputs))
    return 0


def _copy(tensor: Tensor) -> Tensor:
    """Copy a constant, since some operators write to one, as batch norm does to its statistics."""
    return tensor if tensor.requires_grad else tensor.clone()
