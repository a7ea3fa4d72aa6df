"""A loaded model, and the calls that differentiate it."""

from __future__ import annotations

import random
import sys
import zlib
from functools import cached_property
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Api, Task
from autograd_bench.units import format_bytes
from autograd_bench.worker.noise import uniform_like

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

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], seed: int) -> None:
        varied = [
            index
            for index, value in enumerate(arguments)
            if isinstance(value, Tensor) and value.is_floating_point()
        ]
        if not varied:
            raise CaseFailure("failed", "none of the inputs is a floating-point tensor")
        self.seed = seed
        self.inputs = tuple(arguments[index].detach() for index in varied)
        self.function = _holding_others_constant(function, arguments, varied)
        generator_before = _generator_state(self.inputs[0].device)
        output = self.forward()
        self.is_random = not torch.equal(generator_before, _generator_state(self.inputs[0].device))
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            found = output.dtype if isinstance(output, Tensor) else type(output).__name__
            raise CaseFailure(
                "failed", f"the function must return a floating-point tensor, not {found}"
            )
        self.output = output

    def forward(self) -> Any:
        with torch.no_grad():
            return self.function(*self.inputs)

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
        return f"{len(shapes)} tensors, {self._input_elements} values, shapes {digest:08x}"

    @property
    def _input_elements(self) -> int:
        return sum(tensor.numel() for tensor in self.inputs)

    @cached_property
    def _input_direction(self) -> tuple[Tensor, ...]:
        return uniform_like(self.inputs, self.seed)

    def refuse_if_too_dense(self, task: Task, memory_limit: int) -> None:
        if task.dense_elements is None or (task.needs_scalar and self.output.numel() != 1):
            return
        if self.output.is_cuda:
            memory_limit = torch.cuda.get_device_properties(self.output.device).total_memory
        inputs, outputs = self._input_elements, self.output.numel()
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
        direction: Tensor | tuple[Tensor, ...] | None = None
        if task.direction == "inputs":
            direction = self._input_direction
        elif task.direction == "output":
            (direction,) = uniform_like([self.output], self.seed)

        def under_autograd(inputs: Sequence[Tensor] = self.inputs) -> Any:
            return recipe(torch.autograd.functional, function, inputs, direction)

        def under_func(inputs: Sequence[Tensor] = self.inputs) -> Any:
            with torch.no_grad():
                return recipe(torch.func, function, inputs, direction)

        return under_autograd if api == "autograd" else under_func

    def _as_scalar(self, task: Task) -> Callable[..., Any]:
        if self.output.numel() != 1:
            raise CaseFailure(
                "unsupported",
                f"{task.name} needs a scalar function; this one returns {list(self.output.shape)}",
            )
        if self.output.dim() == 0:
            return self.function
        return lambda *inputs: self.function(*inputs).reshape(())


def _holding_others_constant(
    function: Callable[..., Any], arguments: Sequence[Any], varied: list[int]
) -> Callable[..., Any]:
    if len(varied) == len(arguments):
        return function

    def of_varied(*inputs: Tensor) -> Any:
        given = dict(zip(varied, inputs))
        return function(*(given.get(index, value) for index, value in enumerate(arguments)))

    return of_varied
