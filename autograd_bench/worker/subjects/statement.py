"""A statement and its setup, run as `timeit` runs them: in a loop, on local variables."""

from __future__ import annotations

import ast
import itertools
import os
import sys
from dataclasses import replace
from functools import partial
from typing import Any, Generator, Mapping

import torch
from torch import Tensor

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Source
from autograd_bench.worker import failures
from autograd_bench.worker.model import replay, state, values
from autograd_bench.worker.model.function import seed_everything, signature_of
from autograd_bench.worker.server import Session
from autograd_bench.worker.subjects.base import Subject
from autograd_bench.worker.timing.loop import Call

# A generator keeps its variables from one block to the next. The statement replaces each `pass`.
_LOOP = """
def statement({names}):
    _value = None
    while True:
        _count = yield _value
        _value = None
        with _context():
            if _count:
                for _ in _repeat(None, _count):
                    pass
            else:
                pass
"""


def _compiled(setup: str, code: str, scope: dict[str, Any]) -> Generator[Any, int, None]:
    """Return a generator that runs the statement, with the setup's variables as its locals."""
    timed, valued = (ast.parse(code).body or [ast.Pass()] for _ in range(2))
    if isinstance(last := valued[-1], ast.Expr):
        valued[-1] = ast.copy_location(
            ast.Assign([ast.Name("_value", ast.Store())], last.value), last
        )
    nodes = [*ast.walk(ast.parse(setup)), *ast.walk(ast.parse(code))]
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    names = [
        *sorted((used & scope.keys() | _assigned_in(code)) - shared - {"_"}),
        "_repeat",
        "_context",
    ]
    module = ast.parse(_LOOP.format(names=", ".join(names)))
    branch = [node for node in ast.walk(module) if isinstance(node, ast.If)][-1]
    loop = branch.body[0]
    assert isinstance(loop, ast.For)
    loop.body, branch.orelse = timed, valued
    defined: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(module), "--stmt", "exec"), scope, defined)
    generator: Generator[Any, int, None] = defined["statement"](*map(scope.get, names))
    next(generator)
    return generator


def _assigned_in(code: str) -> set[str]:
    """Return the names that the statement's own lines assign to, outside any nested block."""
    targets = (
        t for line in ast.parse(code).body if isinstance(line, ast.Assign) for t in line.targets
    )
    nodes = (node for target in targets for node in ast.walk(target))
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _tensors_in(scope: Mapping[str, Any]) -> list[Tensor]:
    own = [value for name, value in scope.items() if name != "__builtins__"]
    return list(filter(state.is_dense_with_data, values.tensors(own)))


class Statement(Subject):
    """A statement with its setup. Its inputs are the tensors that the setup left in variables."""

    def __init__(self, source: Source, session: Session) -> None:
        super().__init__(source, session)
        torch.set_default_dtype(self.precision.real_dtype)
        self._set_up()
        if source.recording:  # whether the generators have to be alike depends on whether it draws
            with self.side_effects.watching(session.device):
                self._loop.send(0)
            self._set_up()

    def _set_up(self) -> None:
        self._scope: dict[str, Any] = {"torch": torch, "__name__": "__main__"}
        self.unreplayed = replay.through(self.source.recording, self._run_the_setup)
        tensors = _tensors_in(self._scope)
        self.inputs = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
        self._signature = signature_of(tensors)
        self._scope.update(_repeat=itertools.repeat, _context=self.precision.context)
        self._loop = _compiled(self.source.texts["setup"], self.source.texts["code"], self._scope)
        repeat = self._loop.send  # runs the statement so many times, or with 0 once for its value
        self._call = Call(partial(repeat, 1), repeat=repeat, result=lambda _inputs: repeat(0))

    def _run_the_setup(self) -> list[Tensor]:
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())  # as timeit does
        seed_everything(self.seed)
        self._scope.update(device=self.session.device.where, dtype=self.precision.dtype)
        self._scope.update(self.arguments)
        with self.precision.making():
            exec(
                compile(self.source.texts["setup"], "--setup", "exec", dont_inherit=True),
                self._scope,
            )
        return _tensors_in(self._scope)

    def state(self) -> Mapping[str, Any]:
        variables = {**self._scope, **self._loop.gi_frame.f_locals}  # type: ignore[attr-defined]
        return state.with_what_they_hide({k: v for k, v in variables.items() if k[0] != "_"})

    def call(self, choice: protocol.TaskCall) -> Call:
        return self._call

    def describe(self) -> protocol.Loaded:
        loaded = replace(super().describe(), signature=self._signature)
        return replace(loaded, has_a_loop=True, is_changed_by_calls=True)

    def failure(self, error: BaseException) -> CaseFailure | InputError:
        failure = super().failure(error)
        if self.first_calls.calls and getattr(failure, "status", None) == "failed":
            return failures.unrepeatable(error)
        return failure
