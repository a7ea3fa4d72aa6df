"""One strategy at work on a question."""

from __future__ import annotations

from typing import Any, Sequence

from autograd_bench.errors import CaseFailure
from autograd_bench.worker.model import compiling, fingerprint, values
from autograd_bench.worker.rank.float64 import Float64
from autograd_bench.worker.rank.question import Question


class Attempt:
    def __init__(
        self, question: Question, code: str, names: Sequence[str], backend: str | None
    ) -> None:
        self._question, self._names = question, names
        self._plain = question.define(code)
        self._function = compiling.compiled(self._plain, backend) if backend else self._plain
        self._arguments = question.arguments(names, question.problem.inputs)

    def __call__(self) -> Any:
        return self._function(*self._arguments)

    def run(self, nudge: int = 0) -> Any:
        """One call, from the same state as every other strategy's."""
        problem = self._question.problem
        inputs = fingerprint.nudged(problem, nudge) if nudge else problem.inputs
        problem.reseed()
        try:
            answer = self._function(*self._question.arguments(self._names, inputs))
        except AttributeError as error:
            if "'NoneType' object has no attribute 'detach'" not in str(error):
                raise
            answer = None
        if any(leaf is None for leaf in values.leaves(answer)):
            raise CaseFailure("unsupported", "it gives None for a derivative that is zero")
        return answer

    def projections(self, nudge: int = 0) -> list[float]:
        return self._question.projections(self.run(nudge))

    def projections_in_float64(self) -> list[float]:
        """Of the same code on the same data, and never compiled."""
        question, mode = self._question, Float64()
        inputs = [tensor.double() for tensor in question.problem.inputs]
        # First outside any transform, which would keep the copies of the data to itself.
        mode.call(lambda: question.problem.evaluate(question.problem.function, inputs))
        arguments = question.arguments(self._names, inputs)
        return question.projections(mode.call(lambda: self._plain(*arguments)))
