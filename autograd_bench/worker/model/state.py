"""Finds the tensors and modules that a call may change, by looking and without any hook."""

from __future__ import annotations

import contextlib
from collections import deque
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from autograd_bench.worker.model import values
from autograd_bench.worker.used_files import is_installed, is_pythons

# A model lies within a few steps of its function. A data set or a cache may be endless.
_MOST_STEPS, _MOST_ITEMS, _MOST_OBJECTS = 8, 256, 20_000
_PLAIN = (Tensor, str, bytes, int, float, type, ModuleType, type(None))
# Through these, everything in the process can be reached.
_OPAQUE = ("_pytest", "pluggy", "logging", "torch._", "autograd_bench.worker")


def is_dense_with_data(tensor: Tensor) -> bool:
    is_unusual = tensor.is_meta or tensor.is_nested or torch.nn.parameter.is_lazy(tensor)
    return tensor.layout == torch.strided and not is_unusual


def named_tensors(variables: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return each tensor in some variables under one name, also those of modules and optimizers."""
    optimizers_last = sorted(variables.items(), key=lambda v: isinstance(v[1], Optimizer))
    named: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in (own for variable in optimizers_last for own in _tensors_in(*variable)):
        if is_dense_with_data(tensor):
            named.setdefault(id(tensor), (name, tensor))
    return dict(named.values())


def _tensors_in(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Optimizer):
        value = [group["params"] for group in value.param_groups]
    tensors = 0
    for leaf in [value] if isinstance(value, nn.Module) else values.leaves(value):
        if isinstance(leaf, (Tensor, nn.Module)):
            own, tensors = name if leaf is value else f"{name}[{tensors}]", tensors + 1
            if isinstance(leaf, Tensor):
                yield own, leaf
            else:
                yield from (*leaf.named_parameters(own), *leaf.named_buffers(own))


def with_what_they_hide(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Add the modules and optimizers that lie inside the variables' objects and closures."""
    every = dict(variables)
    for found in holders_behind(variables.values()):
        name = type(found).__name__
        while name in every:
            name += "'"
        every[name] = found
    return every


def holders_behind(roots: Iterable[Any]) -> list[nn.Module | Optimizer]:
    """Return the outermost modules, and the optimizers, that can be reached from some values."""
    waiting = deque((root, 0) for root in roots)
    seen: dict[int, object] = {}
    found: list[nn.Module | Optimizer] = []
    inner: set[int] = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        value, steps = waiting.popleft()
        if id(value) in seen or steps > _MOST_STEPS or issubclass(type(value), _PLAIN):
            continue
        seen[id(value)] = value  # which keeps its id its own
        if issubclass(type(value), (nn.Module, Optimizer)) and id(value) not in inner:
            found.append(value)
            inner.update(map(id, getattr(value, "modules", list)()))
        with contextlib.suppress(Exception):  # an object may refuse to be looked into
            waiting += [(part, steps + 1) for part in _parts_of(value)]
    return found


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, (list, tuple, dict)):
        return islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    if isinstance(value, (FunctionType, MethodType, partial)):
        return variables_of(value).values()
    if type(value).__module__.startswith(_OPAQUE) and not isinstance(value, nn.Module):
        return ()
    methods = (getattr(type(value), name, None) for name in ("forward", "__call__"))
    return [*vars(value).values(), *methods]


def variables_of(function: Any) -> dict[str, Any]:
    """Return what a function has without being passed it: its object, closure and globals."""
    if isinstance(function, partial):
        return {**variables_of(function.func), "bound": list(function.args), **function.keywords}
    if isinstance(function, MethodType):
        return {"self": function.__self__, **variables_of(function.__func__)}
    if not isinstance(function, FunctionType):
        return {"function": function}
    code, variables = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it is not assigned yet
            variables[name] = cell.cell_contents
    if not (is_installed(code.co_filename) or is_pythons(code.co_filename)):
        names = list(names_in(code))
        scopes = [function.__globals__]
        scopes += [vars(m) for m in map(scopes[0].get, names) if isinstance(m, ModuleType)]
        scopes = [scope for scope in scopes if scope.get("__name__") != "torch"]
        variables.update((name, s[name]) for s in reversed(scopes) for name in names if name in s)
    return variables


def names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that some code names, with those of its inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        yield from names_in(constant) if isinstance(constant, CodeType) else ()
