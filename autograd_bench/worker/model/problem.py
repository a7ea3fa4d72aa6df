"""The calls that differentiate a function."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Api, Task
from autograd_bench.units import format_bytes
from autograd_bench.worker.model import compiling, samples, values
from autograd_bench.worker.model.function import Function
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.values import requiring_grad


class Problem(Function):
    @cached_property
    def _input_direction(self) -> tuple[Tensor, ...]:
        return uniform_like(self.inputs, self.seed)

    @cached_property
    def _output_weights(self) -> tuple[Tensor, ...]:
        return uniform_like(self.outputs, self.seed)

    @cached_property
    def _by_sample(self) -> dict[str, Any]:
        """The binding's variables with the samples named. It fails if there are none."""
        if binding := samples.among_constants(self):
            return binding.run()
        raise CaseFailure(
            "unsupported", "found no samples among the inputs; name the parameters with --wrt"
        )

    def _loss_of(self, sample: Sequence[Tensor]) -> Callable[..., Any]:
        return self.precision.around(self._by_sample["loss_of"](sample))

    def refuse_if_too_dense(self, task: Task, memory_limit: int) -> None:
        """Fail a task whose whole Jacobian or Hessian cannot fit in memory."""
        inputs, outputs = self.input_elements, self.output_elements
        if task.dense_elements is None or (task.needs_scalar and outputs != 1):
            return
        memory_limit = self.device.memory_bytes() or memory_limit
        needed = task.dense_elements(inputs, outputs) * self.inputs[0].element_size()
        if needed > memory_limit:
            raise CaseFailure(
                "out-of-memory",
                f"not tried: {task.name} of {inputs:,} inputs and {outputs:,} output(s) needs at "
                f"least {format_bytes(needed)}, and the limit is {format_bytes(memory_limit)}",
                tried=False,
            )

    def bind(self, task: Task, api: Api, backend: str | None = None) -> Callable[..., Any]:
        """Return the call to time. Given other inputs, it differentiates there instead."""
        if self.refusal:
            raise self.refusal
        if task.name in ("forward", "backward"):
            function = compiling.compiled(self.function, backend)
            return self._forward(function) if task.name == "forward" else self._backward(function)
        return compiling.compiled(self._call_from_recipe(task, api), backend)

    def _forward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        tracked = requiring_grad(self.inputs)
        return lambda inputs=None: function(*(requiring_grad(inputs) if inputs else tracked))

    def _backward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a backward pass over one kept graph, so that no figure includes a forward pass."""
        directions = self._output_weights

        def pass_at(inputs: Sequence[Tensor]) -> Callable[[], Any]:
            tracked = requiring_grad(inputs)
            pairs = zip(values.tensors(function(*tracked)), directions)
            if not (live := [pair for pair in pairs if pair[0].requires_grad]):
                raise CaseFailure("unsupported", "no output depends on the inputs")
            outputs, weights = zip(*live)
            options = {"retain_graph": True, "allow_unused": True}
            return partial(torch.autograd.grad, outputs, tracked, weights, **options)

        self.reseed()
        kept = pass_at(self.inputs)
        return lambda inputs=None: pass_at(inputs)() if inputs else kept()

    def _call_from_recipe(self, task: Task, api: Api) -> Callable[..., Any]:
        recipe = task.recipe(api)
        assert recipe is not None
        function = self._as_scalar(task) if task.needs_scalar else self.function
        direction: Any = None
        if task.direction == "inputs":
            direction = self._input_direction
        elif task.direction == "output":
            drawn = self._output_weights
            direction = drawn if len(drawn) > 1 else drawn[0]
        elif task.direction == "samples":
            function, direction = self._loss_of, self._by_sample["samples"]
        if task.needs_rows and (
            len(self.inputs) + len(self.outputs) > 2 or self.inputs[0].dim() != 2
        ):
            raise CaseFailure(
                "unsupported",
                f"{task.name} needs one output, and one input with a point in each row",
            )

        def batched(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            return [torch.stack([x] * task.batch) for x in inputs] if task.batch else inputs

        usual = batched(self.inputs)

        def under_autograd(inputs: Sequence[Tensor] | None = None) -> Any:
            at = batched(inputs) if inputs else usual
            return recipe(torch.autograd.functional, function, at, direction)

        def under_func(inputs: Sequence[Tensor] | None = None) -> Any:
            with torch.no_grad():
                return recipe(torch.func, function, batched(inputs) if inputs else usual, direction)

        return under_autograd if api == "autograd" else under_func

    def _as_scalar(self, task: Task) -> Callable[..., Any]:
        """Return the function with one value, which for several is their weighted sum."""
        if self.output_elements != 1 and not task.dense_elements:
            return self._weighted_sum(self._output_weights)
        if self.output_elements != 1:
            raise CaseFailure(
                "unsupported",
                f"{task.name} needs a scalar function; this one returns {self.output_shapes}",
            )
        if len(self.outputs) == 1 and self.outputs[0].dim() == 0:
            return self.function
        return lambda *inputs: self.function(*inputs).reshape(())

    def _weighted_sum(self, weights: Sequence[Tensor]) -> Callable[..., Tensor]:
        """Return a scalar function whose second derivative holds those of all the outputs."""

        def total(*inputs: Tensor) -> Tensor:
            pairs = zip(values.tensors(self.function(*inputs)), weights)
            first, *others = ((output * weight).sum() for output, weight in pairs)
            return sum(others, first)

        return total
