"""A statement and its setup, run as `timeit` runs them: in a loop, on local variables."""

from __future__ import annotations

import ast
import itertools
import os
import sys
import time
from typing import Any, Callable, Generator, Sequence

import torch
from torch import Tensor

from autograd_bench import protocol
from autograd_bench.worker import failures
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import mutation, step, values
from autograd_bench.worker.model.function import seed_everything, signature_of
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.side_effects import SideEffects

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


def set_up(source: protocol.StatementCode, variables: dict[str, Any]) -> dict[str, Any]:
    """Run the `--setup` code, and return its variables."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # as timeit does
    scope = {"torch": torch, "__name__": "__main__", **variables}
    exec(compile(source.setup, "--setup", "exec", dont_inherit=True), scope)
    return scope


def _compiled(
    source: protocol.StatementCode, scope: dict[str, Any]
) -> Generator[Any, int | None, None]:
    """Return a generator that runs the statement, with the setup's variables as its locals."""
    timed, valued = (ast.parse(source.code).body or [ast.Pass()] for _ in range(2))
    if isinstance(last := valued[-1], ast.Expr):
        valued[-1] = ast.copy_location(
            ast.Assign([ast.Name("_value", ast.Store())], last.value), last
        )
    nodes = [*ast.walk(ast.parse(source.setup)), *ast.walk(ast.parse(source.code))]
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    names = [*sorted((used & scope.keys()) - shared - {"_"}), "_repeat", "_context"]
    module = ast.parse(_LOOP.format(names=", ".join(names)))
    branch = [node for node in ast.walk(module) if isinstance(node, ast.If)][-1]
    loop = branch.body[0]
    assert isinstance(loop, ast.For)
    loop.body, branch.orelse = timed, valued
    defined: dict[str, Any] = {}
    scope["_originals"] = [scope[name] for name in names]
    exec(compile(ast.fix_missing_locations(module), "--stmt", "exec"), scope, defined)
    generator: Generator[Any, int | None, None] = defined["statement"](*scope["_originals"])
    next(generator)
    return generator


def _copy(gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.detach().clone()


class LoadedStatement:
    """A statement with its setup, which stands in for a `Problem`.

    Its inputs are the tensors that the setup left in variables.
    """

    remark = subject = None
    has_only_a_tiny_sample = may_give_nan = False
    reset: Callable[[], None] | None = None
    """The function that restores the setup's data, if the statement changes that.

    Nobody times this.
    """
    needs_single_calls = False
    """Whether its calls would meet other work even within one block."""

    def __init__(
        self,
        source: protocol.StatementCode,
        scope: dict[str, Any],
        seed: int,
        device: Device,
        precision: Precision,
    ) -> None:
        self.seed, self.device, self.precision = seed, device, precision
        self.side_effects = SideEffects()
        self._tensors, contents = mutation.tensors_in(scope), mutation.Contents(scope)
        self._saved = [tensor.detach().clone() for tensor in self._tensors]
        self._trained = mutation.trained_tensors(scope)
        self._first_gradients = [_copy(tensor.grad) for tensor in self._trained.values()]
        self.names: list[str | None] = []
        """The variable whose gradient each tensor of the latest value is, or None."""
        # What `empty` gives is whatever the memory held.
        self._has_values = "empty" not in source.code + source.setup
        self.inputs = (
            tuple(filter(Tensor.is_floating_point, self._saved)) if self._has_values else ()
        )
        self.signature = signature_of(self._saved)
        scope.update(_repeat=itertools.repeat, _context=precision.context)
        self._loop = _compiled(source, scope)
        self.repeat = self._loop.send
        """The function that runs the statement so many times, or with 0 once for its value.

        None rebinds the setup's names.
        """
        with self.side_effects.watching(device):
            self.outputs = tuple(self._value())
        self._look_for_changes(scope, contents)

    def _look_for_changes(self, scope: dict[str, Any], contents: mutation.Contents) -> None:
        """Find what the statement changes, and whether repeating it would drift."""

        def variables() -> dict[str, Any]:
            both = {**scope, **self._loop.gi_frame.f_locals}  # type: ignore[attr-defined]
            return {name: value for name, value in both.items() if name in scope and name[0] != "_"}

        def reset() -> None:
            contents.restore()
            self.repeat(None)

        contents.note_changes()
        at_first, calls = None, 1
        is_rebound = any(value is not scope[name] for name, value in variables().items())
        if is_rebound or contents.have_changed:
            at_first = mutation.condition_of(variables())
        deadline = time.perf_counter() + _SECONDS_TO_PROBE
        try:
            while calls < 4 or (
                at_first and calls < _MOST_CALLS_TO_PROBE and time.perf_counter() < deadline
            ):
                self.repeat(calls)
                calls *= 2
        except Exception as error:
            raise failures.unrepeatable(error) from None
        contents.note_changes()
        contents.forget_the_unchanged()
        if at_first:
            later = mutation.condition_of(variables())
            self.needs_single_calls = any(new > old for old, new in zip(at_first, later))
        if is_rebound or contents.have_changed:
            self.reset = reset
            reset()

    def __call__(self, inputs: Sequence[Tensor] | None = None) -> Any:
        """Run the statement once.

        Given inputs, start from those, and return its value and its gradients.
        """
        if inputs is None:
            return self.repeat(1)
        moved = dict(zip(map(id, self.inputs), inputs))
        values.overwrite(zip(self._tensors, (moved.get(id(s), s) for s in self._saved)))
        for tensor, gradient in zip(self._trained.values(), self._first_gradients):
            tensor.grad = _copy(gradient)
        value = self._value()
        reached = {name: t for name, t in self._trained.items() if t.grad is not None}
        gradients = self._as_finite_real_tensors(step.gradients_of(list(reached.values())))
        self.names = [*[None] * len(value), *reached]
        values.overwrite(zip(self._tensors, self._saved))
        return value + gradients

    def _value(self) -> list[Tensor]:
        return self._as_finite_real_tensors(values.tensors(self.repeat(0)))

    def _as_finite_real_tensors(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        dense = [values.dense(tensor.detach()) for tensor in tensors if not tensor.is_meta]
        real = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in dense)
        # A statement may be meant to give NaN.
        return [
            (t if t.is_floating_point() else t.double()).nan_to_num(0, 0, 0)
            for t in (real if self._has_values else ())
        ]

    def reseed(self) -> None:
        seed_everything(self.seed)
        self.side_effects.restore()
        if self.reset:
            self.reset()

    @property
    def forward(self) -> Callable[[], Any]:
        return self
