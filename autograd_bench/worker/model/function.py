"""A user's function with its inputs, as a function of the tensors to differentiate by."""

from __future__ import annotations

import operator
import random
import re
import sys
import zlib
from dataclasses import replace
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Wrt
from autograd_bench.worker.device import CPU, Device
from autograd_bench.worker.model import parameters, values
from autograd_bench.worker.model.binding import (
    PARAMETERS,
    Binding,
    Place,
    is_bare,
    parameters_of,
    varied_places,
)
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.side_effects import SideEffects, is_changed

_MOST_SHAPES_SPELLED_OUT = 4
_FLOAT32 = Precision()
_LACKS_A_GRAPH = re.compile(r"requires?[ _]grad")

Subclass = TypeVar("Subclass", bound="Function")


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def signature_of(tensors: Sequence[Tensor]) -> str:
    """Return the tensors' dtypes and shapes as text, or a digest if there are many."""
    shapes = [f"{str(x.dtype).split('.')[-1]}{list(x.shape)}" for x in tensors]
    spelled_out = ", ".join(shapes)
    if len(shapes) <= _MOST_SHAPES_SPELLED_OUT:
        return spelled_out
    digest, elements = zlib.crc32(spelled_out.encode()), sum(x.numel() for x in tensors)
    return f"{len(shapes)} tensors, {elements} values, shapes {digest:08x}"


def _hides_tensors(leaf: object) -> bool:
    attributes = [] if callable(leaf) or isinstance(leaf, Tensor) else getattr(leaf, "__dict__", {})
    return any(map(values.is_differentiable, values.leaves(attributes)))


class Function:
    """A function of dense real tensors alone: its other arguments are held constant."""

    refusal: CaseFailure | None = None
    """The reason why it cannot stand for the module as a function of its parameters."""
    differentiates_itself = True
    """Whether it needs grad mode, as is assumed until a first call has shown otherwise."""

    def __init__(
        self,
        function: Callable[..., Any],
        given: Any,
        seed: int,
        wrt: Wrt = None,
        device: Device = CPU,
        precision: Precision = _FLOAT32,
        spares_its_inputs: bool = False,
        is_tried: bool = True,
    ) -> None:
        """Wrap a function, given a sequence of its arguments, or its one tensor or dict.

        Unless it `is_tried`, it is not called, and is fit only for a training step.
        """
        self.seed, self.wrt, self.device, self._given = seed, wrt, device, given
        self.precision, self._spares_its_inputs = precision, spares_its_inputs
        self.side_effects = SideEffects(function, given)
        arguments = [given] if is_bare(given) else given
        varied = varied_places(function, arguments, wrt)
        self._bind(Binding(function, arguments, varied, is_bare(given)))
        self.output: Any = self._try() if is_tried else None
        """The function's output: one tensor, or a tuple of several."""
        self.outputs = tuple(values.tensors(self.output))
        if self.binding.positions == [PARAMETERS] and not spares_its_inputs:
            self.reseed()

    def _try(self) -> Any:
        """Call the function, bind it again as that shows to be needed, and return its output."""
        with self.side_effects.watching(self.device):
            output, cloned = self._first_call()
        picks = values.outputs_of(output)
        if cloned or picks != values.WHOLE:
            self._bind(replace(self.binding, outputs=picks, cloned=cloned))
            self.side_effects.restore()
            output = self.forward()
        if self.binding.positions == [PARAMETERS] and not self._spares_its_inputs:
            self._keep_the_modules_own_gradient()
        self._require_that_inputs_arrive()
        return values.with_tensors(output, Tensor.detach)

    def _keep_the_modules_own_gradient(self) -> None:
        try:
            binding = parameters.binding_with_true_gradient(
                self.binding, self.precision, self.reseed
            )
        except CaseFailure as refusal:  # a training step swaps nothing, and can still be timed
            binding, self.refusal = self.binding, refusal
        if binding is not self.binding:
            self._bind(binding)

    @property
    def subject(self) -> str | None:
        """What is differentiated, if the function is a module with parameters."""
        if not parameters_of(self.binding.function):
            return None
        return "parameters" if self.binding.positions == [PARAMETERS] else "inputs"

    def _require_that_inputs_arrive(self) -> None:
        """Refuse a mapping that makes its tensors anew at each access, and so would ignore `x`."""
        for value in filter(values.has_holders, self.binding.inputs):
            probe = values.with_tensors(value, Tensor.detach)
            if not all(map(operator.is_, values.tensors(probe), values.tensors(probe))):
                raise CaseFailure(
                    "failed", f"cannot put other tensors into a {type(value).__name__}"
                )

    def _bind(self, binding: Binding) -> None:
        scope = binding.run()
        self.binding = binding
        self.function: Callable[..., Any] = self.precision.around(scope["f"])
        self.inputs = tuple(tensor.detach() for tensor in values.tensors(scope["x"]))

    def _first_call(self) -> tuple[Any, tuple[Place, ...]]:
        """Call the function once, and return its value and the tensors that it changed.

        It gets copies, so no harm is done.
        """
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
        """Call the function, and find out whether it needs inputs that require grad."""
        self.differentiates_itself = False
        try:
            return self.evaluate(function, inputs)
        except RuntimeError as error:
            if not _LACKS_A_GRAPH.search(str(error)):
                raise
        # It calls torch.autograd.grad, as many a PINN does, or it hooks one of its tensors.
        self.differentiates_itself = True
        return self.evaluate(function, inputs)

    @property
    def remark(self) -> str | None:
        """What had to be done to call the function again and again, and what is left out."""
        binding, remarks = self.binding, []
        if binding.cloned:
            remarks.append(
                f"the function changes {binding.name_of(binding.cloned[0])} in place, so each call "
                "gets a clone, which is timed too; clone it in the function, or avoid the in-place "
                "operator"
            )
        if binding.reaches_parameters == "by copying":
            remarks.append(
                "swapping the parameters would miss a use of one, so each call copies the module's "
                "structure, which is timed too"
            )
        opaque = [leaf for leaf in values.leaves(list(binding.inputs)) if _hides_tensors(leaf)]
        if opaque and binding.positions != [PARAMETERS]:
            remarks.append(
                f"the tensors inside its {type(opaque[0]).__name__} are held constant; pass them "
                "in a dataclass, a dict or a tuple to differentiate by them"
            )
        return "; ".join(remarks) or None

    def forward(self) -> Any:
        """Call the plain function at its own inputs."""
        return self.evaluate(self.function)

    def evaluate(self, function: Callable[..., Any], inputs: Sequence[Tensor] = ()) -> Any:
        """Call the function with no graph recorded, if it can do without one."""
        inputs = inputs or self.inputs
        if self.differentiates_itself:
            inputs = values.requiring_grad(inputs)
        with torch.set_grad_enabled(self.differentiates_itself):
            return function(*inputs)

    def varying(self: Subclass, wrt: Wrt) -> Subclass:
        """Return the same function, to be differentiated by other tensors."""
        self.side_effects.restore()
        function, spares = self.binding.function, self._spares_its_inputs
        return type(self)(
            function, self._given, self.seed, wrt, self.device, self.precision, spares
        )

    def reseed(self) -> None:
        """Reset the generators and the layers' state, so that the next call repeats the last."""
        seed_everything(self.seed)
        self.side_effects.restore()

    @property
    def signature(self) -> str:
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
