"""A statement and its setup, run as `timeit` runs them: in a loop, on local variables."""

from __future__ import annotations

import ast
import itertools
import operator
import os
import sys
import time
from dataclasses import replace
from functools import partial
from typing import Any, Generator, Mapping, Sequence

import torch
from torch import Tensor

from autograd_bench import protocol
from autograd_bench.plan.case import Source
from autograd_bench.worker import failures
from autograd_bench.worker.model import state, tape, values
from autograd_bench.worker.model.function import seed_everything, signature_of
from autograd_bench.worker.subjects.base import Context, Subject
from autograd_bench.worker.timing.loop import Call

# A generator keeps its variables from one block to the next. The statement replaces each `pass`.
_LOOP = """
def statement({names}):
    _value = None
    while True:
        _count = yield _value
        _value = None
        if _count is None:
            ({names}) = _originals
            continue
        with _context():
            if _count:
                for _ in _repeat(None, _count):
                    pass
            else:
                pass
"""


# Far longer than a block lasts.
_SECONDS_TO_PROBE, _MOST_CALLS_TO_PROBE = 0.005, 2**12


def _compiled(setup: str, code: str, scope: dict[str, Any]) -> Generator[Any, int | None, None]:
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
    scope["_originals"] = [scope.get(name) for name in names]
    exec(compile(ast.fix_missing_locations(module), "--stmt", "exec"), scope, defined)
    generator: Generator[Any, int | None, None] = defined["statement"](*scope["_originals"])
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

    def __init__(self, source: Source, context: Context) -> None:
        super().__init__(source, context)
        torch.set_default_dtype(self.precision.real_dtype)
        self._scope: dict[str, Any] = {"torch": torch, "__name__": "__main__"}
        self.unplayed = tape.through(context.tape, self._run_the_setup)
        tensors, variables = _tensors_in(self._scope), self._own(self._scope)
        self.inputs = [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
        self._signature, self._would_drift = signature_of(tensors), False
        self._contents = state.Contents(state.named_tensors(variables).values())
        self._training = state.Training(variables)
        self._scope.update(_repeat=itertools.repeat, _context=self.precision.context)
        self._loop = _compiled(source.texts["setup"], source.texts["code"], self._scope)
        self._repeat = self._loop.send
        """The function that runs the statement so many times, or with 0 once for its value.

        None gives the variables their first values again.
        """
        with self.side_effects.watching(context.device):
            self._repeat(0)
        self._changes_its_data = self._probe_for_changes()

    def _run_the_setup(self) -> list[Tensor]:
        if os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())  # as timeit does
        seed_everything(self.seed)
        self._scope.update(device=self.context.device.where, dtype=self.precision.dtype)
        self._scope.update(self.arguments)
        with self.precision.making():
            exec(
                compile(self.source.texts["setup"], "--setup", "exec", dont_inherit=True),
                self._scope,
            )
        return _tensors_in(self._scope)

    @staticmethod
    def _own(variables: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in variables.items() if name[0] != "_"}

    def state(self) -> Mapping[str, Any]:
        return self._own({**self._scope, **self._loop.gi_frame.f_locals})  # type: ignore[attr-defined]

    def _probe_for_changes(self) -> bool:
        """Tell whether the statement changes the setup's data, and see if its work would drift."""

        def of_the_setup() -> dict[str, Any]:
            return {name: value for name, value in self.state().items() if name in self._scope}

        self._contents.note_changes()
        at_first, calls = None, 1
        is_rebound = any(value is not self._scope[name] for name, value in of_the_setup().items())
        if is_rebound or self._contents.have_changed:
            at_first = state.condition_of(of_the_setup())
        deadline = time.perf_counter() + _SECONDS_TO_PROBE
        try:
            while calls < 4 or (
                at_first and calls < _MOST_CALLS_TO_PROBE and time.perf_counter() < deadline
            ):
                self._repeat(calls)
                calls *= 2
        except Exception as error:
            raise failures.unrepeatable(error) from None
        self._contents.note_changes()
        self._contents.forget_the_unchanged()
        if at_first:
            self._would_drift = any(map(operator.gt, state.condition_of(of_the_setup()), at_first))
        self._restore_the_setup()
        return is_rebound or self._contents.have_changed

    def _restore_the_setup(self) -> None:
        self._contents.restore()
        self._repeat(None)

    def call(self, choice: protocol.Choose) -> Call:
        prepare = self._restore_the_setup if self._changes_its_data else None
        return Call(partial(self._repeat, 1), prepare, self._repeat, self._first_value)

    def _first_value(self, _inputs: Sequence[Tensor]) -> Any:
        """Run the statement with the setup's gradients and optimizers, and return its value."""
        self._training.restore()
        return self._repeat(0)

    def reseed(self) -> None:
        super().reseed()
        self._restore_the_setup()

    def describe(self) -> protocol.Loaded:
        loaded = replace(super().describe(), signature=self._signature, has_a_loop=True)
        return replace(loaded, needs_single_calls=self._would_drift)
