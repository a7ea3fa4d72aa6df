"""The calls that differentiate a function."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Api, Task
from autograd_bench.units import format_bytes
from autograd_bench.worker.model import samples
from autograd_bench.worker.model.function import Function
from autograd_bench.worker.model.noise import uniform_like


class Problem(Function):
    @cached_property
    def _input_direction(self) -> tuple[Tensor, ...]:
        return uniform_like(self.inputs, self.seed)

    @cached_property
    def _by_sample(self) -> dict[str, Any]:
        if binding := samples.among_constants(self):
            return binding.run()
        raise CaseFailure(
            "unsupported", "found no samples among the inputs; name the parameters with --wrt"
        )

    def refuse_if_too_dense(self, task: Task, memory_limit: int) -> None:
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

    def bind(self, task: Task, api: Api) -> Callable[..., Any]:
        """The call to time. Given other inputs, it differentiates there instead."""
        recipe = task.recipe(api)
        assert recipe is not None
        function = self._as_scalar(task) if task.needs_scalar else self.function
        direction: Any = None
        if task.direction == "inputs":
            direction = self._input_direction
        elif task.direction == "output":
            drawn = uniform_like(self.outputs, self.seed)
            direction = drawn if len(drawn) > 1 else drawn[0]
        elif task.direction == "samples":
            function, direction = self._by_sample["loss_of"], self._by_sample["samples"]
        if task.needs_rows and (
            len(self.inputs) + len(self.outputs) > 2 or self.inputs[0].dim() != 2
        ):
            raise CaseFailure(
                "unsupported",
                f"{task.name} needs one output, and one input with a point in each row",
            )

        def under_autograd(inputs: Sequence[Tensor] = self.inputs) -> Any:
            return recipe(torch.autograd.functional, function, inputs, direction)

        def under_func(inputs: Sequence[Tensor] = self.inputs) -> Any:
            with torch.no_grad():
                return recipe(torch.func, function, inputs, direction)

        return under_autograd if api == "autograd" else under_func

    def _as_scalar(self, task: Task) -> Callable[..., Any]:
        if self.output_elements != 1:
            raise CaseFailure(
                "unsupported",
                f"{task.name} needs a scalar function; this one returns {self.output_shapes}",
            )
        if self.output.dim() == 0:
            return self.function
        return lambda *inputs: self.function(*inputs).reshape(())
