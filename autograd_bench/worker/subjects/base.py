"""What every kind of subject is asked: to set itself up, to give its calls, and for its state."""

from __future__ import annotations

import abc
import contextlib
import time
import zlib
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan import arguments
from autograd_bench.plan.case import Source
from autograd_bench.worker import failures
from autograd_bench.worker.model import fingerprint, replay
from autograd_bench.worker.model.function import seed_everything, signature_of
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.side_effects import SideEffects
from autograd_bench.worker.server import Session
from autograd_bench.worker.timing.loop import Call, compilations


@dataclass
class FirstCalls:
    """What has been seen of a call since its subject was set up, or gave it."""

    compiled_before: int = field(default_factory=compilations)
    compile_seconds: float = 0.0
    calls: int = 0
    remark: str | None = None

    @contextlib.contextmanager
    def timing_compilations(self) -> Iterator[None]:
        """Add some work's time to that of compiling, if it compiles anything."""
        compiled, began = compilations(), time.perf_counter()
        yield
        self.compile_seconds += (time.perf_counter() - began) * (compilations() != compiled)


class Subject(abc.ABC):
    """Something to time. Making one sets it up, and `call` is all that a new kind has to add."""

    inputs: Sequence[Tensor] = ()
    """The floating-point tensors that stand for its data, and that can be nudged."""
    may_be_non_finite = True
    """Whether NaN and infinity are values like any other, and no sign of a wrong result."""
    unreplayed = 0
    """The number of tensors that the recording could not supply."""

    def __init__(self, source: Source, session: Session) -> None:
        self.source, self.session = source, session
        # Its own seed, so that its data does not depend on which others run.
        self.seed = zlib.crc32(f"{source.name} {source.seed}".encode())
        autocast = getattr(torch, source.autocast) if source.autocast else None
        self.precision = Precision(
            getattr(torch, source.dtype), autocast, session.device.where.type
        )
        self.arguments = {key: arguments.decode(text) for key, text in source.arguments.items()}
        self.side_effects = SideEffects()
        self.first_calls = FirstCalls()

    @classmethod
    def names(
        cls, source: Source, patterns: list[str], may_call: bool, session: Session
    ) -> protocol.Names:
        """List the subjects that globs stand for. `may_call` allows trying a glob's candidates."""
        raise NotImplementedError

    @abc.abstractmethod
    def call(self, choice: protocol.TaskCall) -> Call:
        """Return the call that does a task."""

    def reseed(self) -> None:
        """Reset the generators, and the buffers that a model's first call was seen to change."""
        seed_everything(self.seed)
        self.side_effects.restore()

    def state(self) -> Mapping[str, Any]:
        """Return by name the tensors, modules and containers that a call may change."""
        return {}

    def digest_of_data(self) -> int:
        """Return a hash that is equal on two builds only if they drew the very same data."""
        return replay.digest([*self.inputs, *self.session.device.next_draws()])

    def describe(self) -> protocol.Loaded:
        """Say what was set up."""
        # With a recording, the generator matters only to a call that draws, which is seeded.
        if self.source.recording:
            seed_everything(self.seed)
        with_generator = not self.source.recording or self.side_effects.is_random
        data = fingerprint.data_summary(self.inputs, with_generator)
        return protocol.Loaded(signature_of(self.inputs), self.unreplayed, data)

    def saved_bytes(self, is_for_a_table: bool) -> int | None:
        """Return what a forward pass keeps for its backward pass, where that can be told."""
        return None

    def failure(self, error: BaseException) -> CaseFailure | InputError:
        """Turn an exception in one of its calls into a row's status and message."""
        return failures.describe(error, self.side_effects)
