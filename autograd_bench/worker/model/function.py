"""A user's function with its inputs, as a function of the tensors to differentiate by."""

from __future__ import annotations

import random
import sys
import zlib
from dataclasses import replace
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor

from autograd_bench.plan.tasks import Wrt
from autograd_bench.worker.model.binding import (
    WHOLE,
    Binding,
    is_bare,
    mapped,
    output_paths,
    tensors_of,
    varied_positions,
)

_MOST_SHAPES_SPELLED_OUT = 4

Subclass = TypeVar("Subclass", bound="Function")


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def _generator_state(device: torch.device) -> Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


class Function:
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

    def varying(self: Subclass, wrt: Wrt) -> Subclass:
        return type(self)(self.binding.function, self._given, self.seed, wrt)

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
