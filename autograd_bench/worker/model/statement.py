"""A statement and its setup, run as `timeit` runs them: in a loop, on local variables."""

from __future__ import annotations

import ast
import contextlib
import itertools
from typing import Any, Callable, Generator, Sequence

import torch
from torch import Tensor

from autograd_bench import protocol
from autograd_bench.worker import failures
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import values
from autograd_bench.worker.model.function import seed_everything, signature_of
from autograd_bench.worker.model.look import Look
from autograd_bench.worker.model.precision import Precision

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


def set_up(source: protocol.Statement, variables: dict[str, Any]) -> dict[str, Any]:
    scope = {"torch": torch, "__name__": "__main__", **variables}
    exec(compile(source.setup, "--setup", "exec", dont_inherit=True), scope)
    return scope


def tensors_of(scope: dict[str, Any]) -> list[Tensor]:
    found = values.tensors([value for name, value in scope.items() if name != "__builtins__"])
    return [t for t in found if t.layout == torch.strided and not (t.is_meta or t.is_nested)]


def _compiled(source: protocol.Statement, scope: dict[str, Any]) -> Generator[Any, int, None]:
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
    branch = next(node for node in ast.walk(module) if isinstance(node, ast.If))
    loop = branch.body[0]
    assert isinstance(loop, ast.For)
    loop.body, branch.orelse = timed, valued
    defined: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(module), "--stmt", "exec"), scope, defined)
    generator: Generator[Any, int, None] = defined["statement"](*map(scope.get, names))
    next(generator)
    return generator


class Statement:
    """It stands in for a `Problem`. Its inputs are the tensors that the setup left in variables."""

    change_of_inputs = None

    def __init__(
        self,
        source: protocol.Statement,
        scope: dict[str, Any],
        seed: int,
        device: Device,
        precision: Precision,
    ) -> None:
        self.seed, self.device, self.precision, self.look = seed, device, precision, Look()
        self._tensors = tensors_of(scope)
        self._saved = [tensor.detach().clone() for tensor in self._tensors]
        # What `empty` gives is whatever the memory held.
        self._has_values = "empty" not in source.code + source.setup
        self.inputs = (
            tuple(filter(Tensor.is_floating_point, self._saved)) if self._has_values else ()
        )
        self.signature = signature_of(self._saved)
        scope.update(_repeat=itertools.repeat, _context=precision.context)
        self.repeat = _compiled(source, scope).send
        """Runs it so many times, or with 0 once for its value."""
        with self.look.watching(device):
            self.outputs = tuple(self._value())
        try:
            self.repeat(2)
        except Exception as error:
            raise failures.unrepeatable(error) from None

    def __call__(self, inputs: Sequence[Tensor] | None = None) -> Any:
        """Given inputs, it starts from those, and gives its value."""
        if inputs is None:
            return self.repeat(1)
        moved = dict(zip(map(id, self.inputs), inputs))
        self._restore([moved.get(id(saved), saved) for saved in self._saved])
        found = self._value()
        self._restore(self._saved)
        return found

    def _value(self) -> list[Tensor]:
        found = [values.dense(t.detach()) for t in values.tensors(self.repeat(0)) if not t.is_meta]
        real = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in found)
        # A statement may be meant to give NaN.
        return [
            (t if t.is_floating_point() else t.double()).nan_to_num(0, 0, 0)
            for t in (real if self._has_values else ())
        ]

    def _restore(self, contents: Sequence[Tensor]) -> None:
        for tensor, content in zip(self._tensors, contents):
            with contextlib.suppress(RuntimeError):  # it is expanded, or has been resized
                tensor.data.copy_(content)

    def reseed(self) -> None:
        seed_everything(self.seed)
        self.look.restore()

    @property
    def forward(self) -> Callable[[], Any]:
        return self
