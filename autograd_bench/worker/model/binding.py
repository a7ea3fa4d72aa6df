"""From a function and its inputs, as a user gives them, to a function `f` of tensors `x` alone.

The step is written out as Python source, so that the code which `rank` prints is the code that ran.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Callable, Literal, NamedTuple, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import Wrt
from autograd_bench.units import counted
from autograd_bench.worker.model import values
from autograd_bench.worker.model.values import WHOLE, Pick
from autograd_bench.worker.source_lines import GENERATED

PARAMETERS = -1
"""The position of a module's parameters, as if they were one more input."""
_FOR_COPYING = [
    "import copy",
    "def with_parameters(new):  # a copy of the module, in which every use of a parameter gets it",
    "    tensors = {id(t): t for t in (*function.parameters(), *function.buffers())}",
    "    tensors.update((id(function.get_parameter(name)), t) for name, t in new.items())",
    "    return copy.deepcopy(function, tensors)",
]


class Place(NamedTuple):
    """The place of a tensor: which input holds it, and as which of its leaves."""

    position: int
    leaf: int


def is_bare(inputs: object) -> bool:
    """Tell whether a getter gave its one input itself, and not a tuple of inputs."""
    return isinstance(inputs, (Tensor, Mapping))


def execute(source: str, names: dict[str, Any]) -> dict[str, Any]:
    """Run generated code with torch and these names defined, and return its variables."""
    scope = {"torch": torch, **names}  # with a __name__, torch.compile would try to import it
    exec(compile(source, GENERATED, "exec", dont_inherit=True), scope)
    return scope


def parameters_of(function: object) -> dict[str, Tensor]:
    return dict(function.named_parameters()) if isinstance(function, torch.nn.Module) else {}


def _tensors_by_place(function: object, inputs: Sequence[Any]) -> dict[Place, Tensor]:
    return {
        Place(position, index): leaf
        for position, value in enumerate([parameters_of(function), *inputs], PARAMETERS)
        for index, leaf in enumerate(values.leaves(value))
        if isinstance(leaf, Tensor)
    }


def varied_places(function: object, inputs: Sequence[Any], wrt: Wrt) -> tuple[Place, ...]:
    """List the places of the tensors to differentiate by."""
    tensors = _tensors_by_place(function, inputs)
    able = [place for place, tensor in tensors.items() if values.is_differentiable(tensor)]
    own = [place for place in able if place.position == PARAMETERS]
    given = [place for place in able if place.position != PARAMETERS]
    if wrt == "parameters" or (wrt is None and own and not given):
        if not own:
            raise CaseFailure("failed", "--wrt parameters needs an nn.Module that has some")
        return tuple([place for place in own if tensors[place].requires_grad] or own)
    if wrt is None or isinstance(wrt, str):
        if not given:
            raise CaseFailure(
                "failed",
                "none of the inputs is a floating-point or complex tensor, or holds one in "
                "tuples, lists and dicts",
            )
        # A sparse matrix beside dense inputs is nearly always data, such as a graph's edges.
        meant = [p for p in given if tensors[p].requires_grad or not values.is_sparse(tensors[p])]
        return tuple(meant or given)
    floating = sorted({place.position for place in given})
    for position in wrt:
        if position not in floating:
            raise CaseFailure(
                "failed",
                f"--wrt {position}: of the {counted(len(inputs), 'input')}, counted from 0, "
                f"the floating-point ones are {floating}",
            )
    return tuple(place for place in given if place.position in wrt)


@dataclass(frozen=True)
class Binding:
    """A user's function and inputs, with the choice of tensors to differentiate by."""

    function: Callable[..., Any]
    inputs: Sequence[Any]
    varied: tuple[Place, ...]
    is_bare: bool = False
    """Whether the user's `inputs` is the one input itself, and not a tuple of it."""
    outputs: tuple[Pick, ...] = WHOLE
    samples: tuple[Place, ...] = ()
    """The tensors that hold a sample in each row."""
    cloned: tuple[Place, ...] = ()
    """The tensors that the function changes in place."""
    gives_losses: bool = True
    """Whether a sample has a loss, and not a row of the output."""
    is_trained: bool = False
    """Whether a backward pass is to reach the varied tensors themselves."""
    reaches_parameters: Literal["by swapping", "by copying", "in place"] = "by swapping"
    """How `x` takes the parameters' place. "in place" ignores `x`, and is only for checking."""

    @cached_property
    def tensors(self) -> dict[Place, Tensor]:
        return _tensors_by_place(self.function, self.inputs)

    @cached_property
    def positions(self) -> list[int]:
        """The positions of the inputs that hold a tensor to differentiate by."""
        return sorted({place.position for place in self.varied})

    @cached_property
    def is_tuple(self) -> bool:
        """Whether `x` is a tuple of tensors, and not one tensor."""
        position = self.positions[0]
        return len(self.varied) > 1 or position == PARAMETERS or position in self._spread

    @cached_property
    def takes_keywords(self) -> bool:
        """Whether its one input is a dict whose keys name the function's parameters."""
        if len(self.inputs) != 1 or not isinstance(given := self.inputs[0], Mapping):
            return False
        function = getattr(self.function, "_orig_mod", self.function)  # under torch.compile
        try:
            signature = inspect.signature(getattr(function, "forward", function))
            signature.bind(**given)
        except (TypeError, ValueError):
            return False
        first, *others = signature.parameters.values()
        is_named = not given.keys().isdisjoint(signature.parameters)
        return bool(others and is_named) or first.kind >= first.KEYWORD_ONLY

    def name_of(self, place: Place) -> str:
        if place.position == PARAMETERS:
            return f"the parameter {self._names[place.leaf]!r}"
        whole = f"input {place.position}" if len(self.inputs) > 1 else "its input"
        is_whole = isinstance(self.inputs[place.position], Tensor)
        return whole if is_whole else f"item {place.leaf} of {whole}"

    def run(self) -> dict[str, Any]:
        """Run the binding's code, which defines `f` and `x`.

        With samples it also defines `samples`, and `loss_of` or `output_of`.
        """
        inputs = self.inputs[0] if self.is_bare else self.inputs
        return execute(self.source(), {"function": self.function, "inputs": inputs})

    def source(self) -> str:
        """Write the code that defines `f` and `x` from `function` and `inputs`."""
        lines = [
            f"leaves{position} = parts_of({self._input_code(position)})"
            if values.has_holders(value)
            else f"leaves{position}, spec{position} = tree_flatten({self._input_code(position)})"
            for position, value in enumerate(self.inputs)
            if self._is_taken_apart(position)
        ]
        if self.reaches_parameters == "by copying":
            lines += _FOR_COPYING
        lines += [self._x_code(), self._f_code()]
        if self.is_trained:
            requiring_grad = "tuple(t.requires_grad_() for t in x)"
            lines.append(f"x = {requiring_grad if self.is_tuple else 'x.requires_grad_()'}")
        if self.samples:
            name, end = ("loss_of", ".reshape(())") if self.gives_losses else ("output_of", "[0]")
            lines += [
                f"samples = [{', '.join(map(self._code_for_original, self.samples))}]",
                f"def {name}(sample):\n    return lambda {self._x_as_arguments}: "
                f"{self.outputs[0].of(self._call_code(self.samples))}{end}",
            ]
        body = "\n".join(lines)
        needed = body + ("as_complex(" if "as_real(" in body else "")  # for the printed result
        return "\n".join([*(code for use, code in values.HELPERS.items() if use in needed), body])

    # What is given

    @cached_property
    def _names(self) -> list[str]:
        return list(parameters_of(self.function))

    @cached_property
    def _index(self) -> dict[Place, int]:
        return {place: index for index, place in enumerate(self.varied)}

    def _is_plain(self, place: Place) -> bool:
        is_varied = place in self._index
        return is_varied and values.is_plain(self.tensors[place]) and place not in self.cloned

    @cached_property
    def _spread(self) -> set[int]:
        """The inputs that are a flat list, tuple or dict of tensors, all of which go into `x`."""
        return {
            position
            for position, value in enumerate(self.inputs)
            if type(value) in (list, tuple, dict)
            and value
            and all(map(values.is_plain, value.values() if type(value) is dict else value))
            and all(self._is_plain(Place(position, leaf)) for leaf in range(len(value)))
        }

    def _is_taken_apart(self, position: int) -> bool:
        is_touched = any(p.position == position for p in self.varied + self.samples + self.cloned)
        is_whole = isinstance(self.inputs[position], Tensor) or position in self._spread
        return is_touched and not is_whole

    def _input_code(self, position: int) -> str:
        return "inputs" if self.is_bare else f"inputs[{position}]"

    @property
    def _detach_suffix(self) -> str:
        return "" if self.is_trained else ".detach()"

    def _code_for_original(self, place: Place) -> str:
        if place.position == PARAMETERS:
            return f"function.get_parameter({self._names[place.leaf]!r}){self._detach_suffix}"
        if isinstance(self.inputs[place.position], Tensor):
            return self._input_code(place.position)
        return f"leaves{place.position}[{place.leaf}]"

    @property
    def _varies_all(self) -> bool:
        return (
            all(isinstance(value, Tensor) for value in self.inputs)
            and self.positions == list(range(len(self.inputs)))
            and all(map(self._is_plain, self.varied))
        )

    @property
    def _has_plain_parameters(self) -> bool:
        own = [self.tensors[place] for place in self.varied]
        is_by_rule = len(own) == len(self._names) or own[0].requires_grad
        return (
            self.positions == [PARAMETERS] and is_by_rule and all(map(self._is_plain, self.varied))
        )

    def _x_code(self) -> str:
        """Return the line of code that gathers the differentiated tensors as `x`."""
        if self._has_plain_parameters:
            some = " if p.requires_grad" if len(self.varied) < len(self._names) else ""
            pairs = (
                f"(name, p{self._detach_suffix}) for name, p in function.named_parameters(){some}"
            )
            return f"names, x = zip(*({pairs}))"
        if self._varies_all and self.is_tuple:
            return "x = tuple(inputs)"
        parts = []
        for place in self.varied:
            if place.position not in self._spread:
                parts.append(values.to_real(self._code_for_original(place), self.tensors[place]))
            elif not place.leaf:
                is_dict = type(self.inputs[place.position]) is dict
                parts.append(f"*{self._input_code(place.position)}{'.values()' if is_dict else ''}")
        return f"x = {_tuple_code(parts) if self.is_tuple else parts[0]}"

    # What is passed

    @property
    def _x_as_arguments(self) -> str:
        return "*x" if self.is_tuple else "x"

    def _f_code(self) -> str:
        """Return the code that defines `f`, the model as a function of `x`."""
        if self._varies_all and self.outputs == WHOLE:
            return "f = function"
        if len(self.outputs) == 1:
            body = f"return {self.outputs[0].of(self._call_code())}"
        else:
            picked = ", ".join(pick.of("output") for pick in self.outputs)
            body = f"output = {self._call_code()}\n    return {picked}"
        return f"def f({self._x_as_arguments}):\n    {body}"

    def _call_code(self, samples: Sequence[Place] = ()) -> str:
        """Return the expression that calls the model with `x` in place of its tensors."""
        arguments = [self._argument_code(position, samples) for position in range(len(self.inputs))]
        if self.takes_keywords and self.positions != [PARAMETERS]:
            return f"function(**{arguments[0]})"
        if self.positions != [PARAMETERS]:
            return f"function({self._x_as_arguments if self._varies_all else ', '.join(arguments)})"
        named = "dict(zip(names, x))"
        if not self._has_plain_parameters:
            named = self._dict_code({self._names[place.leaf]: place for place in self.varied})
        is_as_given = not (samples or self.cloned or self.is_bare)
        rest = "tuple(inputs)" if is_as_given else _tuple_code(arguments)
        spread = f"**{arguments[0]}" if self.takes_keywords else f"*{rest}"
        if self.reaches_parameters == "in place":
            return f"function({spread})"
        if self.reaches_parameters == "by copying":
            return f"with_parameters({named})({spread})"
        rest = f"(), dict({arguments[0]})" if self.takes_keywords else rest
        if slots := self._slots_of_repeated_layers:
            named, rest = self._dict_code(slots), f"{rest}, tie_weights=False"
        return f"torch.func.functional_call(function, {named}, {rest})"

    def _dict_code(self, places: dict[str, Place]) -> str:
        entries = (f"{name!r}: {self._code_to_pass(place, ())}" for name, place in places.items())
        return f"{{{', '.join(entries)}}}"

    @cached_property
    def _slots_of_repeated_layers(self) -> dict[str, Place]:
        """The attributes that hold a varied parameter, each once, if any layer has two names.

        `functional_call` would swap such a layer's parameters twice, and never put them back.
        """
        module = self.function
        assert isinstance(module, torch.nn.Module)
        places = {id(self.tensors[place]): place for place in self.varied}
        slots = {
            f"{path}.{name}".lstrip("."): places[id(parameter)]
            for path, layer in module.named_modules()
            for name, parameter in layer._parameters.items()
            if id(parameter) in places
        }
        every_name = [
            p for _, p in module.named_parameters(remove_duplicate=False) if id(p) in places
        ]
        return slots if len(every_name) > len(slots) else {}

    def _argument_code(self, position: int, samples: Sequence[Place]) -> str:
        value = self.inputs[position]
        if isinstance(value, Tensor):
            return self._code_to_pass(Place(position, 0), samples)
        if position in self._spread:
            start = self._index[Place(position, 0)]
            part = f"x[{start}:{start + len(value)}]"
            if type(value) is dict:
                return f"dict(zip({self._input_code(position)}, {part}))"
            return f"{type(value).__name__}({part})"
        if not any(place.position == position for place in (*self.varied, *samples, *self.cloned)):
            return self._input_code(position)
        places = (Place(position, leaf) for leaf in range(len(values.leaves(value))))
        passed = ", ".join(self._code_to_pass(place, samples) for place in places)
        if values.has_holders(value):
            return f"with_parts({self._input_code(position)}, [{passed}])"
        return f"tree_unflatten([{passed}], spec{position})"

    def _code_to_pass(self, place: Place, samples: Sequence[Place]) -> str:
        source = self._code_for_original(place)
        if place in samples:
            source = f"sample[{samples.index(place)}][None]"  # a batch of one
        elif place in self._index:
            own = f"x[{self._index[place]}]" if self.is_tuple else "x"
            source = values.from_real(own, source, self.tensors[place])
        return f"{source}.clone()" if place in self.cloned else source


def _tuple_code(parts: Sequence[str]) -> str:
    return f"({', '.join(parts)}{',' if len(parts) == 1 else ''})"
