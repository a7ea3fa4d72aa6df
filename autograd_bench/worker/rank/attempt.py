"""One strategy at work on a question."""

from __future__ import annotations

import re
from functools import cached_property, partial
from typing import Any, Callable, Sequence

from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.wants import LOSS_OF_ONE, LOSS_OF_SEVERAL
from autograd_bench.worker.model import compiling, fingerprint, values
from autograd_bench.worker.model.binding import execute, parameters_of
from autograd_bench.worker.rank import probes
from autograd_bench.worker.rank.float64 import Float64
from autograd_bench.worker.rank.probes import Tensors
from autograd_bench.worker.rank.question import Question

loss_of: Callable[[Any], Tensor] = execute(
    f"loss_of = lambda result: {LOSS_OF_ONE} if torch.is_tensor(result) else {LOSS_OF_SEVERAL}", {}
)["loss_of"]


def _state_of_parameters(function: object) -> dict[str, object]:
    """Return each parameter's id, requires_grad and is_leaf, which a strategy must not change."""
    return {
        name: (id(p), p.requires_grad, p.is_leaf) for name, p in parameters_of(function).items()
    }


class Attempt:
    def __init__(
        self, question: Question, code: str, names: Sequence[str], backend: str | None
    ) -> None:
        self.question, self._names = question, names
        self._plain = execute(code, {})[question.want.function_name]
        self._function = compiling.compiled(self._plain, backend)
        self._has_set_up = question.want.has_vector and "v" not in names
        self._trained: Tensors = question.parameters

    def __call__(self) -> Any:
        return self._usual_call()

    @cached_property
    def _usual_call(self) -> Callable[[], Any]:
        return self.set_up()

    def set_up(self) -> Callable[[], Any]:
        """Return the strategy's call at the function's own inputs, after any set-up."""
        return self._call_at(self._function, self.question.problem.inputs)

    def _call_at(self, function: Callable[..., Any], inputs: Tensors) -> Callable[[], Any]:
        """Return a call of the strategy at these inputs, with the backward pass if wanted."""
        question = self.question
        if question.trains == "x":
            inputs = values.requiring_grad(inputs)
        derivative, trained = self._derivative_at(function, inputs), question.parameters or inputs

        def with_backward() -> Any:
            self._trained = trained
            for tensor in trained:
                tensor.grad = None
            loss_of(result := derivative()).backward()
            return result

        return with_backward if question.trains else derivative

    def _derivative_at(self, function: Callable[..., Any], inputs: Tensors) -> Callable[[], Any]:
        arguments = self.question.arguments(self._names, inputs)
        if not self._has_set_up:
            return partial(function, *arguments)
        product = partial(function(*arguments), *self.question.arguments(["v"], inputs))
        product()  # the check is of a later call, which an in-place operator can spoil
        return product

    def run(self, nudge: int = 0) -> Any:
        """Make one call, from the same state as every other strategy's."""
        problem = self.question.problem
        inputs = fingerprint.nudged(problem.inputs, problem.precision, nudge) if nudge else None
        problem.reseed()
        before = _state_of_parameters(problem.binding.function)
        try:
            answer = self._call_at(self._function, inputs)() if inputs else self()
        except AttributeError as error:
            if not re.search("'NoneType' object has no attribute '(detach|square)'", str(error)):
                raise
            answer = None
        after = _state_of_parameters(problem.binding.function)
        if changed := [name for name in after if after[name] != before.get(name)]:
            raise CaseFailure("wrong", f"it leaves the model's parameter {changed[0]!r} changed")
        if any(leaf is None for leaf in values.leaves(answer)):
            raise CaseFailure("unsupported", "it gives None for a derivative that is zero")
        return answer

    def projections(self, nudge: int = 0, for_gradients: bool = False) -> list[float]:
        """Make one call, and project its result or its gradients along each probe."""
        with self.question.problem.device.without_tf32(nudge < 0):
            answer = self.run(nudge)
        return self._projected(answer, for_gradients)

    def projections_in_float64(self, for_gradients: bool = False) -> list[float]:
        """Return the projections of the same code on the same data in float64, never compiled."""
        mode, inputs = self.in_float64()
        for parameter in self.question.parameters:
            parameter.grad = None  # the mode would clear that of its copy
        answer = mode.call(lambda: self._call_at(self._plain, inputs)())
        return self._projected(answer, for_gradients)

    def _projected(self, answer: Any, for_gradients: bool) -> list[float]:
        project = self.question.probes.projections
        return self.gradient_projections() if for_gradients else project(answer)

    def in_float64(self) -> tuple[Float64, Tensors]:
        """Return a mode that runs the function in float64, and the inputs in float64."""
        problem, mode = self.question.problem, Float64()
        inputs = [tensor.double() for tensor in problem.inputs]
        # First outside any transform, which would keep the copies of the data to itself.
        mode.call(lambda: problem.evaluate(problem.function, inputs))
        return mode, inputs

    def loss_at(self, mode: Float64, inputs: Tensors) -> float:
        """Return the loss that the backward pass starts from."""
        inputs = [x.detach().requires_grad_(self.question.trains == "x") for x in inputs]
        return float(
            loss_of(mode.call(lambda: self._derivative_at(self._plain, inputs)())).detach()
        )

    def trained_direction(self, probe: int) -> Tensors:
        """Return a probe's random direction in the tensors that a backward pass reaches."""
        question = self.question
        trained = [t for t in question.parameters or question.problem.inputs if values.is_plain(t)]
        return probes.directions_for(trained, question.problem.seed + probe)

    def gradient_projections(self) -> list[float]:
        """Project the gradients that the latest backward pass left along each probe."""
        gradients = [tensor.grad for tensor in self._trained if values.is_plain(tensor)]
        sums = [
            sum(
                probes.contracted(values.dense(gradient), [direction])
                for gradient, direction in zip(gradients, self.trained_direction(probe))
                if gradient is not None
            )
            for probe in range(probes.PROBES)
        ]
        return probes.finite([float(x) for x in sums], "the parameters' gradients have")
