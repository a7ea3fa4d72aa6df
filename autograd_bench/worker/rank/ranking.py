"""A worker's answers to the requests of `rank`, about one question and its strategies."""

from __future__ import annotations

from typing import Any

from autograd_bench import protocol
from autograd_bench.worker.model import values
from autograd_bench.worker.rank import diagnosis, differences
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.question import Question
from autograd_bench.worker.timing.loop import Call, Timer, Work


class Ranking:
    attempt: Attempt

    def __init__(self, question: Question, timer: Timer) -> None:
        self.question, self._timer = question, timer
        self._attempts: dict[str, Attempt] = {}
        self._first_results: list[Any] = []

    def choose(self, call: protocol.StrategyCall) -> Attempt:
        if call.code not in self._attempts:
            attempt = Attempt(self.question, call.code, call.arguments, call.backend)
            self._attempts[call.code] = attempt
        self.attempt = self._attempts[call.code]
        return self.attempt

    def diagnose(self) -> list[str]:
        return diagnosis.causes(self.question)

    def finite_differences(self, for_gradients: bool) -> protocol.Reference:
        """Return the reference against which a strategy, or else its gradients, is checked."""
        if for_gradients:
            return differences.gradient_reference(self.attempt)
        return differences.reference(self.question)

    def _seconds_of(self, work: Work) -> float:
        return self._timer.time_once(Call(work), protocol.Slice(1)).wall[0]

    def time_set_up(self) -> float:
        """Time the set-up of a strategy that has one, with its first product."""
        return self._seconds_of(self.attempt.set_up)

    def time_first_call(self) -> float:
        """Time the first call, and hold its result, whose projection can take longer than it."""
        return self._seconds_of(lambda: self._first_results.append(self.attempt.run()))

    def project_first_call(self) -> protocol.Answer:
        """Project the first call's result along the directions of the finite differences."""
        result = self._first_results.pop()
        dtypes = sorted({str(tensor.dtype).rpartition(".")[2] for tensor in values.tensors(result)})
        projections = self.question.probes.projections(result)
        gradients = self.attempt.gradient_projections() if self.question.trains else []
        return protocol.Answer(projections, " and ".join(dtypes), gradients)
