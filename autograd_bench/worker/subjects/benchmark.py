"""A pytest benchmark: the function that one of a project's tests hands to `benchmark`."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from types import ModuleType
from typing import Any, Mapping, Sequence

from torch import Tensor

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.case import Source
from autograd_bench.worker.model import fingerprint, replay, state
from autograd_bench.worker.server import Session
from autograd_bench.worker.subjects.base import Subject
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

    def __init__(self, source: Source, session: Session) -> None:
        if source.dtype != "float32":
            raise CaseFailure("unsupported", "a test chooses its own dtype", tried=False)
        super().__init__(source, session)
        self._target = _pytest_session().target_of(source, session)
        self.first_calls.compiled_before = _pytest_session().compiled_before_the_test()
        # No recording reaches into a test's fixtures.
        self.unreplayed = int(bool(source.recording))

    @classmethod
    def names(
        cls, source: Source, patterns: list[str], may_call: bool, session: Session
    ) -> protocol.Names:
        return {node_id: [] for node_id in _pytest_session().node_ids(source, session)}

    def call(self, choice: protocol.TaskCall) -> Call:
        call: Call = self._target.call
        return call

    def state(self) -> Mapping[str, Any]:
        target = self._target
        given = {"arguments": list(target.args), **target.kwargs}
        return state.with_what_they_hide({**state.variables_of(target.function), **given})

    @property
    def inputs(self) -> Sequence[Tensor]:  # type: ignore[override]
        tensors = state.named_tensors(self.state()).values()
        return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]

    # Every side runs the same test from the same seed. So only the generators can give it other
    # data, and whatever the library makes of that is part of the result.

    def digest_of_data(self) -> int:
        self.reseed()
        return replay.digest(self.session.device.next_draws())

    def describe(self) -> protocol.Loaded:
        self.reseed()
        data = fingerprint.data_summary((), with_generator=True)
        return protocol.Loaded(
            "",
            self.unreplayed,
            data,
            is_changed_by_calls=True,
            needs_single_calls=bool(self._target.call.prepare),
            iterations=self._target.iterations,
            has_a_loop=True,
            stays_open=True,
        )

    def failure(self, error: BaseException) -> CaseFailure | InputError:
        failure = super().failure(_pytest_session().as_unsupported(error) or error)
        has_run_out = self.first_calls.calls >= (self._target.rounds or math.inf)
        if isinstance(failure, CaseFailure) and has_run_out:
            remedy = "it has to bear more rounds than pedantic asks for, as with a setup"
            return replace(failure, message=f"{failure.message}; {remedy}")
        return failure
