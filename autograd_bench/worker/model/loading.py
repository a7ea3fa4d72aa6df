"""Loads a model, built-in or the user's, from its file."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import re
import sys
import zlib
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterable, Union

import torch

from autograd_bench.errors import CaseFailure, InputError, suggestion
from autograd_bench.plan import arguments
from autograd_bench.protocol import ListGetters, Model
from autograd_bench.worker import kept_files
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import mutation, operators, statement, tape, values
from autograd_bench.worker.model.binding import is_bare
from autograd_bench.worker.model.function import seed_everything
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.problem import Problem

Loaded = Union[Problem, statement.LoadedStatement]

_BUILT_IN = "autograd_bench.models"
_user_modules: dict[Path, ModuleType] = {}


def find_getter(path: Path, name: str) -> Callable[..., Any]:
    """Import a model's file and return this getter, or refuse a name that is none."""
    module = _import(path)
    getter: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(getter):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{path.name} has no function {name!r}; {suggestion(name, functions)}")
    if inspect.isclass(getter) and issubclass(getter, torch.nn.Module):
        raise InputError(
            f"{name} is a module; name a getter, which takes a device and returns (module, inputs)"
        )
    return getter


def _is_built_in(path: Path) -> bool:
    return str(path.parent) in sys.modules[_BUILT_IN].__path__


def _import(path: Path) -> ModuleType:
    if _is_built_in(path):
        return importlib.import_module(f"{_BUILT_IN}.{path.stem}")
    if path not in _user_modules:
        _user_modules[path] = _run_user_file(path)
    return _user_modules[path]


def user_files() -> list[str]:
    return list(map(str, _user_modules))


def forget(path: Path) -> None:
    """Have a user's file run afresh when it is next needed."""
    _user_modules.pop(path, None)


def _run_user_file(path: Path) -> ModuleType:
    # Compiled afresh: a cached file misses an edit of the same length within the same second.
    try:
        code = compile(kept_files.read(str(path)), str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path.name} is not valid Python: {error}") from error
    module = ModuleType(path.stem if path.stem not in sys.modules else f"_model_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.parent))  # so that it can import its neighbours
    seed_everything(0)  # for data that the file draws as it is imported
    exec(code, vars(module))
    return module


def getters(path: Path, asked: ListGetters, device: Device) -> dict[str, list[str] | None]:
    """Return the names that `--set` can set for each getter, or None where it takes any."""
    module, chosen = _import(path), {}
    for pattern in asked.patterns:
        if pattern.isidentifier():
            chosen[pattern] = find_getter(path, pattern)
            continue
        matches = {
            name: value
            for name, value in list(vars(module).items())
            if fnmatchcase(name, pattern) and name[0] != "_" and _takes_a_device(value, module)
            if not asked.may_call or not _is_a_helper(value, device)
        }
        if not matches:
            which = "" if pattern == "*" else f" that matches {pattern!r}"
            raise InputError(
                f"{path.name} has no getter{which}; a getter's first parameter is named device, "
                "and it returns (function, inputs)"
            )
        chosen.update(matches)
    return {name: _settable_parameters(getter) for name, getter in chosen.items()}


def _takes_a_device(value: Any, module: ModuleType) -> bool:
    """Tell whether it is one of the file's own functions, which needs a device and no more."""
    own = value.func if isinstance(value, partial) else value
    if not (callable(value) and getattr(own, "__module__", None) == module.__name__):
        return False
    try:
        (first,) = inspect.signature(value).bind(None).arguments
    except (TypeError, ValueError):
        return False
    return not inspect.isclass(value) and bool(re.fullmatch(r"_|_?d|.*dev.*", first))


def _is_a_helper(function: Callable[..., Any], device: Device) -> bool:
    with contextlib.suppress(Exception):  # then it is a getter whose rows will show the error
        made = function(device.where)
        return not (isinstance(made, (tuple, list)) and len(made) == 2 and callable(made[0]))
    return False


def _settable_parameters(getter: Callable[..., Any]) -> list[str] | None:
    parameters = list(inspect.signature(getter).parameters.values())[1:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [parameter.name for parameter in parameters]


def load(device: Device, model: Model, tape_path: str | None = None) -> tuple[Loaded, int]:
    """Load a model, and return it with the number of tensors that the tape could not supply."""
    # Its own seed, so that a model's data does not depend on which others run.
    seed, path = zlib.crc32(f"{model.name} {model.seed}".encode()), Path(model.path)
    autocast = getattr(torch, model.autocast) if model.autocast else None
    precision = Precision(getattr(torch, model.dtype), autocast, device.where.type)
    if tape_path or torch.get_default_dtype() != precision.real_dtype:
        forget(path)  # a file may draw its data as it is imported
        torch.set_default_dtype(precision.real_dtype)
    settings = {key: arguments.decode(text) for key, text in model.arguments.items()}
    if model.is_operator:
        seed_everything(seed)
        elements = int(str(settings["elements"]))
        return operators.load(model.getter, elements, seed, device, precision, tape_path), 0
    made: list[Any] = []

    def make() -> list[Any]:
        """Call the getter, and return the inputs."""
        get = None if model.statement else find_getter(path, model.getter)
        seed_everything(seed)
        if model.statement:
            variables = {"device": device.where, "dtype": precision.dtype, **settings}
            with precision.making():
                made.append(statement.set_up(model.statement, variables))
            return mutation.tensors_in(made[0])
        assert get
        with precision.making():
            function, inputs = _require_function_and_inputs(
                model.name, get(device.where, **settings)
            )
        given = values.with_tensors([inputs] if is_bare(inputs) else list(inputs), precision.cast)
        given = values.placed(function, given, device.where)
        made.extend([function, given[0] if is_bare(inputs) else given])
        return list(given)

    unplayed = tape.through(tape_path, make)
    if model.statement:
        return statement.LoadedStatement(
            model.statement, made[0], seed, device, precision
        ), unplayed
    is_ours = _is_built_in(path) and path.stem == model.name
    return Problem(made[0], made[1], seed, model.wrt, device, precision, is_ours), unplayed


def _require_function_and_inputs(name: str, made: object) -> tuple[Callable[..., Any], Any]:
    if not (isinstance(made, (tuple, list)) and len(made) == 2 and callable(made[0])):
        type_name = type(made).__name__
        raise CaseFailure(
            "failed", f"{name} must return (function, inputs), but returned a {type_name}"
        )
    if not (is_bare(made[1]) or isinstance(made[1], Iterable)):
        type_name = type(made[1]).__name__
        raise CaseFailure(
            "failed", f"{name} must return its inputs as a tuple, not as a {type_name}"
        )
    return made[0], made[1]
