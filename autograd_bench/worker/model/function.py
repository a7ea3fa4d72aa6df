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
from autograd_bench.worker.device import CPU, Device
from autograd_bench.worker.model import values
from autograd_bench.worker.model.binding import PARAMETERS, Binding, Place, is_bare, varied_places
from autograd_bench.worker.model.look import Look, is_changed
from autograd_bench.worker.model.precision import Precision

_MOST_SHAPES_SPELLED_OUT = 4
_FLOAT32 = Precision()

Subclass = TypeVar("Subclass", bound="Function")


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def signature_of(tensors: Sequence[Tensor]) -> str:
    shapes = [f"{str(x.dtype).split('.')[-1]}{list(x.shape)}" for x in tensors]
    spelled_out = ", ".join(shapes)
    if len(shapes) <= _MOST_SHAPES_SPELLED_OUT:
        return spelled_out
    digest, elements = zlib.crc32(spelled_out.encode()), sum(x.numel() for x in tensors)
    return f"{len(shapes)} tensors, {elements} values, shapes {digest:08x}"


class Function:
    """A function of dense real tensors alone: its other arguments are held constant."""

    def __init__(
        self,
        function: Callable[..., Any],
        given: Any,
        seed: int,
        wrt: Wrt = None,
        device: Device = CPU,
        precision: Precision = _FLOAT32,
        spares_its_inputs: bool = False,
    ) -> None:
        """`given` is a sequence of the function's arguments, or its one tensor or dict."""
        self.seed, self.wrt, self.device, self._given = seed, wrt, device, given
        self.precision, self._spares_its_inputs, self.look = precision, spares_its_inputs, Look()
        arguments = [given] if is_bare(given) else given
        binding = Binding(function, arguments, varied_places(function, arguments, wrt))
        self._bind(replace(binding, is_bare=is_bare(given)))
        with self.look.watching(device):
            output, cloned = self._first_call()
        picks = values.outputs_of(output)
        if cloned or picks != values.WHOLE:
            self._bind(replace(self.binding, outputs=picks, cloned=cloned))
            self.look.restore()
            output = self.forward()
        self.output = values.with_tensors(output, Tensor.detach)
        """One tensor, or a tuple of several."""
        self.outputs = tuple(values.tensors(self.output))

    def _bind(self, binding: Binding) -> None:
        scope = binding.run()
        self.binding = binding
        self.function: Callable[..., Any] = self.precision.around(scope["f"])
        self.inputs = tuple(tensor.detach() for tensor in values.tensors(scope["x"]))

    def _first_call(self) -> tuple[Any, tuple[Place, ...]]:
        """Its value, and the tensors that it changed. It gets copies, so no harm is done."""
        binding = self.binding
        if self._spares_its_inputs:
            return self._first_output(self.function, self.inputs), ()
        copies = {
            id(tensor): tensor.detach().clone().requires_grad_(tensor.requires_grad)
            for place, tensor in binding.tensors.items()
            if place.position != PARAMETERS and place not in binding.varied
        }
        copied = values.with_tensors(list(binding.inputs), lambda t: copies.get(id(t), t))
        inputs = [tensor.clone() for tensor in self.inputs]
        function = self.precision.around(replace(binding, inputs=copied).run()["f"])
        output = self._first_output(function, inputs)
        pairs = dict(zip(binding.varied, zip(inputs, self.inputs)))
        for place, tensor in binding.tensors.items():
            if id(tensor) in copies:
                pairs.setdefault(place, (copies[id(tensor)], tensor))
        return output, tuple(place for place, pair in pairs.items() if is_changed(*pair))

    def _first_output(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Any:
        self.differentiates_itself = False
        try:
            return self.evaluate(function, inputs)
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
        self.differentiates_itself = True  # by torch.autograd.grad, as many a PINN does
        return self.evaluate(function, inputs)

    @property
    def change_of_inputs(self) -> str | None:
        if not self.binding.cloned:
            return None
        return (
            f"the function changes {self.binding.name_of(self.binding.cloned[0])} in place, so "
            "each call gets a clone, which is timed too; clone it in the function, or avoid the "
            "in-place operator"
        )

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
        self.look.restore()
        function, spares = self.binding.function, self._spares_its_inputs
        return type(self)(
            function, self._given, self.seed, wrt, self.device, self.precision, spares
        )

    def reseed(self) -> None:
        """So that the next call draws the same numbers, from layers in the same state."""
        seed_everything(self.seed)
        self.look.restore()

    @property
    def signature(self) -> str:
        """The inputs' types and shapes, which tell two sizes of a user's model apart."""
        return signature_of(self.inputs)

    @property
    def input_elements(self) -> int:
        return sum(tensor.numel() for tensor in self.inputs)

    @property
    def output_shapes(self) -> str:
        return " and ".join(str(list(tensor.shape)) for tensor in self.outputs)

    @property
    def output_elements(self) -> int:
        return sum(tensor.numel() for tensor in self.outputs)
