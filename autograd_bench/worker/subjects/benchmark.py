"""A pytest benchmark: the function that one of a project's tests hands to `benchmark`."""

from __future__ import annotations

import contextlib
import sys
from types import ModuleType
from typing import Any, Mapping, Sequence

from torch import Tensor

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Source
from autograd_bench.worker.model import fingerprint, state, tape
from autograd_bench.worker.subjects.base import Context, Subject
from autograd_bench.worker.timing.loop import Call


def _pytest_session() -> ModuleType:
    try:
        from autograd_bench.worker import pytest_session
    except ModuleNotFoundError as error:
        if error.name != "pytest":
            raise
        command = f"{sys.executable} -m pip install pytest"
        raise InputError(f"--pytest needs pytest beside each build; run: {command}") from None
    return pytest_session


class Benchmark(Subject):
    """One test, which pytest has run as far as its call of the fixture `benchmark`."""

    def __init__(self, source: Source, context: Context) -> None:
        if source.dtype != "float32":
            raise CaseFailure("unsupported", "a test chooses its own dtype", tried=False)
        super().__init__(source, context)
        self._target = _pytest_session().target_of(source, context)
        self._contents: state.Contents | None = None
        self.unplayed = int(bool(context.tape))  # no tape reaches into a test's fixtures

    @classmethod
    def names(cls, request: protocol.ListSubjects, context: Context) -> protocol.Names:
        return {node_id: [] for node_id in _pytest_session().node_ids(request.source, context)}

    def call(self, choice: protocol.Choose) -> Call:
        return Call(self._target.work, self._target.prepare if self._target.has_hooks else None)

    def state(self) -> Mapping[str, Any]:
        target, function = self._target, self._target.function
        variables = {"self": getattr(function, "__self__", None), "function": function}
        names = getattr(getattr(function, "__code__", None), "co_freevars", ())
        for name, cell in zip(names, getattr(function, "__closure__", None) or ()):
            with contextlib.suppress(ValueError):  # it is not assigned yet
                variables[name] = cell.cell_contents
        return {**variables, "arguments": list(target.args), **target.kwargs}

    @property
    def inputs(self) -> Sequence[Tensor]:  # type: ignore[override]
        tensors = state.named_tensors(self.state()).values()
        return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]

    def reseed(self) -> None:
        super().reseed()
        if not self._target.has_hooks:  # or its own setup gives each call its state
            tensors = state.named_tensors(self.state()).values()
            self._contents = self._contents or state.Contents(tensors)
            self._contents.note_changes()
            self._contents.restore()

    # Every side runs the same test from the same seed. So only the generators can give it other
    # data, and whatever the library makes of that is part of the result.

    def digest_of_data(self) -> int:
        super().reseed()
        return tape.digest(self.context.device.next_draws())

    def describe(self) -> protocol.Loaded:
        super().reseed()
        data, has_hooks = fingerprint.data_summary((), with_generator=True), self._target.has_hooks
        return protocol.Loaded(
            "", self.unplayed, data, needs_single_calls=has_hooks, has_a_loop=True, stays_open=True
        )

    def failure(self, error: BaseException) -> protocol.Failure | protocol.Refusal:
        return super().failure(_pytest_session().as_unsupported(error) or error)
