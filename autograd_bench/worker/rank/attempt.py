"""One strategy at work on a question."""

from __future__ import annotations

import re
from typing import Any, Sequence

from autograd_bench.errors import CaseFailure
from autograd_bench.worker import failures
from autograd_bench.worker.model import compiling, fingerprint
from autograd_bench.worker.rank.float64 import Float64
from autograd_bench.worker.rank.question import Question

# The function is sound, and this way of differentiating it is not open. Other ways may be.
_LIMITS = re.compile(
    r"appears to not have been used in the graph|does not require grad and does not have a grad_fn"
    r"|^vmap: |functorch transform|Cannot access data pointer|mutate a captured Tensor"
    r"|ZeroTensors are immutable"
)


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
        """One call, whose failure is told apart as the strategy's limit or as an error."""
        inputs = self._question.problem.inputs
        inputs = fingerprint.nudged(inputs, nudge) if nudge else inputs
        try:
            answer = self._function(*self._question.arguments(self._names, inputs))
        except RuntimeError as error:
            if _LIMITS.search(str(error)):
                raise failures.unsupported(error) from None
            raise
        if answer is None or (isinstance(answer, tuple) and any(part is None for part in answer)):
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
