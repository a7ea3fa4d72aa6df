"""From a function and its inputs, as a user gives them, to a function `f` of tensors `x` alone.

The step is written out as Python source, so that the code which `rank` prints is the code that ran.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Sequence, cast

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Wrt
from autograd_bench.units import counted

GENERATED = "<autograd-bench>"
"""The file name of generated code, in a traceback."""
WHOLE = ("",)

_PARAMETERS = (
    "names, x = zip(*((name, p.detach()) for name, p in function.named_parameters(){condition}))"
)


def is_differentiable(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def is_bare(inputs: object) -> bool:
    return isinstance(inputs, (Tensor, Mapping))


def tensors_of(value: object) -> list[Tensor]:
    """Of a floating-point tensor, or of a list or a dict that holds nothing else."""
    if type(value) in (dict, OrderedDict):
        value = list(cast(Any, value).values())
    # No subclass, such as a named tuple: the function would get a plain one back.
    members: list[Any] = list(cast(Any, value)) if type(value) in (list, tuple) else [value]
    return members if all(map(is_differentiable, members)) else []


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: mapped(member, change) for key, member in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(member, change) for member in value)
    return change(value)


def execute(source: str, names: dict[str, Any]) -> dict[str, Any]:
    scope = {"torch": torch, **names}  # with a __name__, torch.compile would try to import it
    exec(compile(source, GENERATED, "exec", dont_inherit=True), scope)
    return scope


def has_parameters(function: object) -> bool:
    return isinstance(function, torch.nn.Module) and bool(list(function.parameters()))


def varied_positions(function: object, inputs: Sequence[Any], wrt: Wrt) -> tuple[int, ...]:
    """Of the inputs to differentiate by. There are none where a module's parameters are meant."""
    floating = tuple(position for position, value in enumerate(inputs) if tensors_of(value))
    if wrt == "parameters" or (wrt is None and has_parameters(function) and not floating):
        if not has_parameters(function):
            raise CaseFailure("failed", "--wrt parameters needs an nn.Module that has some")
        if not all(map(is_differentiable, cast(torch.nn.Module, function).parameters())):
            raise CaseFailure("unsupported", "the module has complex or integer parameters")
        return ()
    if wrt is None or isinstance(wrt, str):
        if not floating:
            raise CaseFailure("failed", "none of the inputs is a floating-point tensor")
        return floating
    for position in wrt:
        if position not in floating:
            raise CaseFailure(
                "failed",
                f"--wrt {position}: of the {counted(len(inputs), 'input')}, counted from 0, "
                f"the floating-point ones are {list(floating)}",
            )
    return tuple(sorted(set(wrt)))


def output_paths(output: object) -> tuple[str, ...]:
    """How to pick the floating-point tensors out of a function's value."""
    paths = tuple(_paths(output))
    if not paths:
        found = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise CaseFailure(
            "failed", f"the function must return a floating-point tensor, not {found}"
        )
    is_plain = type(output) is tuple and len(tensors_of(output)) > 1
    return WHOLE if is_plain else paths


def _paths(value: object) -> Iterator[str]:
    if is_differentiable(value):
        yield ""
    elif isinstance(value, (Mapping, list, tuple)):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from (f"[{key!r}]{rest}" for rest in _paths(member))


@dataclass(frozen=True)
class Binding:
    function: Callable[..., Any]
    inputs: Sequence[Any]
    varied: tuple[int, ...]
    is_bare: bool = False
    """Whether the user's `inputs` is the one input itself, and not a tuple of it."""
    outputs: tuple[str, ...] = WHOLE
    """What follows the function's value, to give each output of `f`."""
    samples: tuple[int, ...] = ()
    """The positions of the inputs that hold a sample in each row."""

    @property
    def is_tuple(self) -> bool:
        """Whether `x` is a tuple of tensors, and not one tensor."""
        return len(self.varied) != 1 or not isinstance(self.inputs[self.varied[0]], Tensor)

    def run(self) -> dict[str, Any]:
        """`f` and `x`; with samples also `samples`, and `loss_of`, which gives one sample's `f`."""
        inputs = self.inputs[0] if self.is_bare else self.inputs
        return execute(self.source(), {"function": self.function, "inputs": inputs})

    def source(self) -> str:
        parts = [self._x(), self._f()]
        if self.samples:
            held = ", ".join(map(self._input, self.samples))
            parts[0] += f"\nsamples = [{held}]"
            parts.append(
                f"def loss_of(sample):\n    return lambda {self._parameters}: "
                f"{self._call(self.samples)}{self.outputs[0]}.reshape(())"
            )
        return "\n".join(parts) if parts[-1] == "f = function" else "\n\n".join(parts)

    def _input(self, position: int) -> str:
        return "inputs" if self.is_bare else f"inputs[{position}]"

    @property
    def _parameters(self) -> str:
        return "*x" if self.is_tuple else "x"

    @property
    def _varies_all(self) -> bool:
        are_tensors = all(isinstance(value, Tensor) for value in self.inputs)
        return are_tensors and 0 < len(self.varied) == len(self.inputs)

    def _x(self) -> str:
        if not self.varied:
            assert isinstance(self.function, torch.nn.Module)
            is_partly_frozen = len({p.requires_grad for p in self.function.parameters()}) > 1
            return _PARAMETERS.format(condition=" if p.requires_grad" if is_partly_frozen else "")
        if not self.is_tuple:
            return f"x = {self._input(self.varied[0])}"
        if self._varies_all:
            return "x = tuple(inputs)"
        parts = [
            self._input(position)
            if isinstance(self.inputs[position], Tensor)
            else f"*{self._input(position)}"
            + (".values()" if isinstance(self.inputs[position], Mapping) else "")
            for position in self.varied
        ]
        return f"x = ({', '.join(parts)}{',' if len(parts) == 1 else ''})"

    def _f(self) -> str:
        if self._varies_all and self.outputs == WHOLE:
            return "f = function"
        if len(self.outputs) == 1:
            body = f"return {self._call()}{self.outputs[0]}"
        else:
            picked = ", ".join(f"output{path}" for path in self.outputs)
            body = f"output = {self._call()}\n    return {picked}"
        return f"def f({self._parameters}):\n    {body}"

    def _call(self, samples: Sequence[int] = ()) -> str:
        arguments = ", ".join(self._arguments(samples))
        if not self.varied:
            arguments = f"({arguments},)" if samples or self.is_bare else "tuple(inputs)"
            return f"torch.func.functional_call(function, dict(zip(names, x)), {arguments})"
        return f"function({self._parameters if self._varies_all else arguments})"

    def _arguments(self, samples: Sequence[int]) -> Iterator[str]:
        used = 0
        for position, value in enumerate(self.inputs):
            if position in samples:
                yield f"sample[{samples.index(position)}][None]"  # a batch of one
            elif position not in self.varied:
                yield self._input(position)
            else:
                start, used = used, used + len(tensors_of(value))
                if isinstance(value, Tensor):
                    yield f"x[{start}]" if self.is_tuple else "x"
                elif isinstance(value, Mapping):
                    yield f"dict(zip({self._input(position)}, x[{start}:{used}]))"
                else:
                    yield f"{'list' if isinstance(value, list) else 'tuple'}(x[{start}:{used}])"
