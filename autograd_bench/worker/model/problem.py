"""A loaded model, and the calls that differentiate it."""

from __future__ import annotations

import random
import sys
import zlib
from dataclasses import replace
from functools import cached_property
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Api, Task, Wrt
from autograd_bench.units import format_bytes
from autograd_bench.worker.model import samples
from autograd_bench.worker.model.binding import (
    WHOLE,
    Binding,
    is_bare,
    mapped,
    output_paths,
    tensors_of,
    varied_positions,
)
from autograd_bench.worker.model.noise import uniform_like

_MOST_SHAPES_SPELLED_OUT = 4


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def _generator_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


class Problem:
    """A function of floating-point tensors alone: its other arguments are held constant."""

    def __init__(
        self, function: Callable[..., Any], given: Any, seed: int, wrt: Wrt = None
    ) -> None:
        """`given` is a sequence of the function's arguments, or its one tensor or dict."""
        self.seed, self.wrt, self._given = seed, wrt, given
        arguments = [given] if is_bare(given) else given
        varied = varied_positions(function, arguments, wrt)
        self._bind(Binding(function, arguments, varied, is_bare(given)))
        generator_before = _generator_state(self.inputs[0].device)
        output = self._first_output()
        self.is_random = not torch.equal(generator_before, _generator_state(self.inputs[0].device))
        if (paths := output_paths(output)) != WHOLE:
            self._bind(replace(self.binding, outputs=paths))
            output = self.forward()
        self.output = mapped(output, Tensor.detach)
        """One tensor, or a tuple of several."""
        self.outputs = tuple(tensors_of(self.output))

    def _bind(self, binding: Binding) -> None:
        scope = binding.run()
        self.binding = binding
        self.function: Callable[..., Any] = scope["f"]
        self.inputs = tuple(tensor.detach() for tensor in tensors_of(scope["x"]))

    def _first_output(self) -> Any:
        self.differentiates_itself = False
        try:
            return self.forward()
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
        self.differentiates_itself = True  # by torch.autograd.grad, as many a PINN does
        return self.forward()

    def forward(self) -> Any:
        return self.evaluate(self.function)

    def evaluate(self, function: Callable[..., Any], inputs: Sequence[Tensor] = ()) -> Any:
        """With no graph recorded, if the function can do without one."""
        inputs = inputs or self.inputs
        if self.differentiates_itself:
            inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        with torch.set_grad_enabled(self.differentiates_itself):
            return function(*inputs)

    def varying(self, wrt: Wrt) -> Problem:
        return Problem(self.binding.function, self._given, self.seed, wrt)

    def reseed(self) -> None:
        seed_everything(self.seed)

    @property
    def signature(self) -> str:
        """The inputs' types and shapes, which tell two sizes of a user's model apart."""
        shapes = [f"{str(x.dtype).split('.')[-1]}{list(x.shape)}" for x in self.inputs]
        spelled_out = ", ".join(shapes)
        if len(shapes) <= _MOST_SHAPES_SPELLED_OUT:
            return spelled_out
        digest = zlib.crc32(spelled_out.encode())
        return f"{len(shapes)} tensors, {self.input_elements} values, shapes {digest:08x}"

    @property
    def input_elements(self) -> int:
        return sum(tensor.numel() for tensor in self.inputs)

    @property
    def output_shapes(self) -> str:
        return " and ".join(str(list(tensor.shape)) for tensor in self.outputs)

    @property
    def output_elements(self) -> int:
        return sum(tensor.numel() for tensor in self.outputs)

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
        if (device := self.outputs[0].device).type == "cuda":
            memory_limit = torch.cuda.get_device_properties(device).total_memory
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
