"""What `rank` wants of a problem, and how any answer is reduced to a few numbers."""

from __future__ import annotations

import inspect
import math
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, Callable, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.wants import WANTS, Form
from autograd_bench.worker.model import graph, samples
from autograd_bench.worker.model.binding import PARAMETERS, Binding, execute, parameters_of
from autograd_bench.worker.model.fingerprint import tensors_in
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.problem import Problem

PROBES = 4
_SAMPLES_A_PROBE = 8

Tensors = Sequence[Tensor]


class Question:
    """A probe weighs the outputs, and moves the inputs along one direction for each order."""

    def __init__(self, problem: Problem, want: str) -> None:
        self.want = WANTS[want]
        if not all(output.isfinite().all() for output in problem.outputs):
            raise CaseFailure("failed", "the function's own value has NaN or infinite values")
        binding = problem.binding
        if self.want.by_sample:
            problem, binding = self._by_sample(problem)
        self.problem, self._outputs = problem, problem.outputs
        self._is_one_value = problem.output_elements == 1
        if self.want.needs_scalar and not self._is_one_value:
            raise CaseFailure(
                "unsupported",
                f"--want {want} needs a function of one value, and this one returns "
                f"{problem.output_shapes}; return a loss, or try --want jacobian",
            )
        is_a_loss = self._is_one_value and (self.want.needs_scalar or self.want.order == 2)
        if is_a_loss and self._outputs[0].dim():
            binding = replace(binding, outputs=(binding.outputs[0].then(".reshape(())"),))
            self._outputs = (self._outputs[0].reshape(()),)
        elif self.want.by_sample and self._outputs[0].dim() > 1:
            binding = replace(binding, outputs=(binding.outputs[0].then(".flatten()"),))
            self._outputs = (self._outputs[0].flatten(),)
        self._binding, self._scope = binding, binding.run()
        self._samples = len(self._scope["samples"][0]) if binding.samples else 0
        self._vector = self._direction(-1) if self.want.has_vector else ()

    def _by_sample(self, problem: Problem) -> tuple[Problem, Binding]:
        if problem.wrt is None and (separated := samples.separated(problem)):
            return separated
        if problem.wrt is not None and (binding := samples.among_constants(problem)):
            return problem, binding
        output, *others = problem.outputs
        is_a_column = not others and output.dim() and 1 < len(output) == output.numel()
        if is_a_column and (problem.wrt or not parameters_of(problem.binding.function)):
            return problem, problem.binding
        raise CaseFailure(
            "unsupported",
            problem.look.mixing_of_samples()
            or problem.look.randomness()
            or f"found no samples in a function that returns {problem.output_shapes}; return a "
            "loss for each sample, or take the samples as further inputs and name the parameters "
            "with --wrt",
        )

    @cached_property
    def breaks(self) -> list[graph.Break]:
        return graph.breaks_in(self.problem)

    @property
    def warnings(self) -> list[str]:
        look = self.problem.look
        stops = " and ".join(str(found) for found in self.breaks if found.kind == "stops")
        found = [
            look.randomness(),
            (self.want.by_sample and look.mixing_of_samples()) or look.change_of_state(),
            self.problem.change_of_inputs,
            stops
            and f"the function stops a gradient on purpose, by {stops}; the derivative meant here "
            "is backpropagation's, to which that part is a constant",
        ]
        return [text for text in found if text]

    @cached_property
    def form(self) -> Form:
        inputs, binding = self.problem.inputs, self._binding
        return Form(
            source=binding.source(),
            subject=self._subject(),
            signature=self.problem.signature,
            is_tuple=binding.is_tuple,
            input_elements=self.problem.input_elements,
            output_tensors=len(self._outputs),
            output_elements=self.problem.output_elements,
            is_scalar=self._is_one_value and not self._outputs[0].dim(),
            samples=self._samples,
            can_materialize="materialize_grads"
            in inspect.signature(torch.autograd.grad).parameters,
            element_bytes=min(tensor.element_size() for tensor in inputs),
            epsilon=max(map(self._epsilon, (*inputs, *self._outputs))),
            is_random=self.problem.look.is_random,
            complex_inputs=[
                index for index, at in enumerate(binding.varied) if binding.tensors[at].is_complex()
            ],
            complex_outputs=[index for index, at in enumerate(binding.outputs) if at.is_complex],
        )

    def _epsilon(self, tensor: Tensor) -> float:
        is_float32 = tensor.dtype == torch.float32
        return (
            self.problem.device.float32_epsilon() if is_float32 else torch.finfo(tensor.dtype).eps
        )

    def _subject(self) -> str:
        varied = self._binding.positions
        noun = "inputs" if len(varied) > 1 else "input"
        if varied == [PARAMETERS]:
            return "the parameters"
        is_all = len(varied) == len(self._binding.inputs)
        return f"the {noun}" if is_all else f"{noun} {', '.join(map(str, varied))}"

    def define(self, code: str) -> Callable[..., Any]:
        """The function that a strategy's code defines."""
        function: Callable[..., Any] = execute(code, {})[self.want.function_name]
        return function

    def arguments(self, names: Sequence[str], inputs: Tensors) -> list[Any]:
        """A strategy's, to differentiate at these inputs."""
        vector = tuple(v.to(x.dtype) for v, x in zip(self._vector, inputs))
        scope = {**self._scope, "x": tuple(inputs), "v": vector}
        return [
            scope[name][0] if name in ("x", "v") and not self._binding.is_tuple else scope[name]
            for name in names
        ]

    def directions(self, probe: int) -> list[Tensors]:
        """One for each order of the derivative."""
        drawn = self.want.order - self.want.has_vector
        own: list[Tensors] = [self._direction(2 * probe + order) for order in range(drawn)]
        return [*own, self._vector] if self.want.has_vector else own

    def _direction(self, number: int) -> tuple[Tensor, ...]:
        """At the inputs' own scale, so that one step suits them all."""
        inputs = self.problem.inputs
        draws = uniform_like(inputs, self.problem.seed + number)
        return tuple(
            (2 * draw - 1) * (x.abs() + (float(x.abs().mean().nan_to_num()) or 1.0))
            for x, draw in zip(inputs, draws)
        )

    def _weights(self, probe: int) -> Tensors:
        if self.want.needs_scalar:
            return [torch.ones_like(self._outputs[0])]
        seed = self.problem.seed - 2 - probe
        if not self._goes_sample_by_sample:
            return [2 * draw - 1 for draw in uniform_like(self._outputs, seed)]
        (draw,) = uniform_like([self._outputs[0].new_empty(self._samples)], seed)
        stride = math.ceil(self._samples / _SAMPLES_A_PROBE)
        is_probed = (self._samples - 1 - torch.arange(self._samples)) % stride == probe % stride
        return [(2 * draw - 1) * is_probed.to(draw.device)]

    @property
    def _goes_sample_by_sample(self) -> bool:
        """Each sample then costs a call, so a probe weighs only some."""
        return bool(self._samples) and self._is_one_value

    def weighted_terms(self, probe: int) -> Callable[[Tensors], Tensor]:
        """The function, as terms whose sum has the derivative that `projections` gives."""
        weights, scope = self._weights(probe), self._scope
        probed = weights[0].nonzero().flatten().tolist() if self._goes_sample_by_sample else []

        def terms(inputs: Tensors) -> Tensor:
            if self._goes_sample_by_sample:
                rows = ([tensor[index] for tensor in scope["samples"]] for index in probed)
                losses = torch.stack([scope["loss_of"](row)(*inputs) for row in rows])
                return losses * weights[0][probed]
            outputs = tensors_in(scope["f"](*inputs))
            return torch.cat([(output * w).flatten() for output, w in zip(outputs, weights)])

        return terms

    def projections(self, answer: Any) -> list[float]:
        """For each probe, the answer contracted with its weights and its directions."""
        blocks = list(tensors_in(answer))
        found = []
        for probe in range(PROBES):
            axes = self.directions(probe)[: self.want.order - self.want.has_vector]
            if not self.want.needs_scalar:
                axes.insert(0, self._weights(probe))
            factors = list(product(*axes))
            shapes = [tuple(size for t in of_block for size in t.shape) for of_block in factors]
            if [tuple(block.shape) for block in blocks] != shapes:
                raise CaseFailure("wrong", "the result has the wrong shape")
            found.append(sum(map(_contracted, blocks, factors)))
        # Here, since a test of the blocks themselves would take as much memory again.
        if not all(map(math.isfinite, found)):
            raise CaseFailure("wrong", "the result has NaN or infinite values")
        return found


def _contracted(block: Tensor, factors: Tensors) -> float:
    # Not in float64 throughout: a copy of the block would count against the strategy's memory.
    block = block.detach().to(torch.promote_types(block.dtype, torch.float32))
    if not block.numel():
        return 0.0
    for factor in reversed(factors):
        block = (block.reshape(-1, factor.numel()) @ factor.flatten().to(block)).cpu().double()
    return float(block)
