"""A model: a function with its inputs, which a getter in a built-in or a user's file returns."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import re
import sys
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterable, Mapping

import torch

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure, InputError, suggestion
from autograd_bench.plan.case import Source
from autograd_bench.plan.tasks import STEP, TASKS
from autograd_bench.worker import kept_files
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import fingerprint, replay, values
from autograd_bench.worker.model.binding import is_bare
from autograd_bench.worker.model.function import seed_everything
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.step import TrainingStep
from autograd_bench.worker.profile import costs
from autograd_bench.worker.server import Session
from autograd_bench.worker.subjects.base import FirstCalls, Subject
from autograd_bench.worker.timing.loop import Call

_BUILT_IN = "autograd_bench.models"
_user_modules: dict[Path, ModuleType] = {}


class Model(Subject):
    """A function to differentiate, whose tasks include the training step."""

    may_be_non_finite = False

    def __init__(self, source: Source, session: Session) -> None:
        super().__init__(source, session)
        self._path = Path(session.place_of(source.path))
        if source.recording or self.precision.real_dtype != torch.get_default_dtype():
            forget(self._path)  # a file may draw its data as it is imported
        torch.set_default_dtype(self.precision.real_dtype)
        self.problem = self._problem()
        self.inputs, self.side_effects = self.problem.inputs, self.problem.side_effects
        self._calls: dict[protocol.TaskCall, Call] = {}

    def _problem(self) -> Problem:
        """Call the getter, with its draws on the recording if there is one."""
        source, device, precision, made = self.source, self.session.device, self.precision, []

        def make() -> list[Any]:
            getter = find_getter(self._path, source.getter)
            seed_everything(self.seed)
            with precision.making():
                returned = getter(device.where, **self.arguments)
            function, inputs = _require_function_and_inputs(source.name, returned)
            given = values.with_tensors(
                [inputs] if is_bare(inputs) else list(inputs), precision.cast
            )
            given = values.placed(function, given, device.where)
            made.extend([function, given[0] if is_bare(inputs) else given])
            return list(given)

        self.unreplayed = replay.through(self.source.recording, make)
        # Each way of calling a compiled module compiles it again, and a step has but one way.
        is_tried = bool(self.source.recording) or not source.is_only_stepped
        function, given = made
        return Problem(
            function, given, self.seed, source.wrt, device, precision, source.is_ours, is_tried
        )

    @classmethod
    def names(
        cls, source: Source, patterns: list[str], may_call: bool, session: Session
    ) -> protocol.Names:
        return _getters(Path(session.place_of(source.path)), patterns, may_call, session.device)

    def call(self, choice: protocol.TaskCall) -> Call:
        if choice not in self._calls:
            self.first_calls = FirstCalls()
            with self.first_calls.timing_compilations():
                self._calls[choice] = self._bound(choice)
        return self._calls[choice]

    def _bound(self, choice: protocol.TaskCall) -> Call:
        if not choice.task:
            return Call(self.problem.forward)
        if choice.task == STEP:
            step = TrainingStep(self.problem, choice.backend)
            return Call(step, result=lambda _inputs: step.backward(), leaves=step.leaves)
        self.problem.refuse_if_too_dense(TASKS[choice.task], self.session.memory_limit)
        call = self.problem.bind(TASKS[choice.task], choice.api, choice.backend)
        return Call(call, result=call)

    def state(self) -> Mapping[str, Any]:
        binding = self.problem.binding
        given = {binding.name_of(place): tensor for place, tensor in binding.tensors.items()}
        return {**self.side_effects.parameters(binding.function, with_buffers=True), **given}

    def describe(self) -> protocol.Loaded:
        output, problem = fingerprint.output_summary(self.problem.outputs), self.problem
        loaded = replace(super().describe(), is_changed_by_calls=self.source.is_only_stepped)
        return replace(loaded, output=output, note=problem.remark, wrt=problem.subject)

    def saved_bytes(self, is_for_a_table: bool) -> int | None:
        return None if is_for_a_table else costs.saved_bytes(self.problem)


def find_getter(path: Path, name: str) -> Callable[..., Any]:
    """Import a model's file and return this getter, or refuse a name that is none."""
    module = _import(path)
    getter: Callable[..., Any] | None = getattr(module, name, None)
    _refuse_benchmarks([getter], path)
    if not callable(getter):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{path.name} has no function {name!r}; {suggestion(name, functions)}")
    if inspect.isclass(getter) and issubclass(getter, torch.nn.Module):
        raise InputError(
            f"{name} is a module; name a getter, which takes a device and returns (module, inputs)"
        )
    return getter


def _refuse_benchmarks(candidates: Iterable[Any], path: Path) -> None:
    """Point to `--pytest` if a function, or a method of a class, takes the fixture `benchmark`."""
    for candidate in candidates:
        for each in vars(candidate).values() if inspect.isclass(candidate) else [candidate]:
            is_a_test = inspect.isfunction(each) and each.__name__.startswith("test")
            if is_a_test and "benchmark" in inspect.signature(each).parameters:
                raise InputError(f"{path.name} holds pytest benchmarks; name it with --pytest")


def _import(path: Path) -> ModuleType:
    if str(path.parent) in sys.modules[_BUILT_IN].__path__:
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


def _getters(path: Path, patterns: list[str], may_call: bool, device: Device) -> protocol.Names:
    """Return the names that `--set` can set for each getter, or None where it takes any."""
    module, chosen = _import(path), {}
    for pattern in patterns:
        if pattern.isidentifier():
            chosen[pattern] = find_getter(path, pattern)
            continue
        matches = {
            name: value
            for name, value in list(vars(module).items())
            if fnmatchcase(name, pattern) and name[0] != "_" and _takes_a_device(value, module)
            if not may_call or not _is_a_helper(value, device)
        }
        if not matches:
            _refuse_benchmarks(vars(module).values(), path)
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
