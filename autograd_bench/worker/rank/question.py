"""What `rank` wants of a problem, and the facts about it that decide the strategies."""

from __future__ import annotations

import importlib.util
import inspect
from dataclasses import replace
from functools import cached_property
from typing import Any, Sequence

import torch

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.wants import WANTS, Form
from autograd_bench.worker.model import graph, samples
from autograd_bench.worker.model.binding import PARAMETERS, Binding, parameters_of
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.rank import batches, probes
from autograd_bench.worker.rank.probes import Tensors


class Question:
    """A loaded function, with the derivative that `rank` wants of it."""

    def __init__(self, problem: Problem, want: str, then_backward: bool = False) -> None:
        self.want = WANTS[want]
        self._remarks: list[str] = []
        if not all(output.isfinite().all() for output in problem.outputs):
            raise CaseFailure("failed", "the function's own value has NaN or infinite values")
        self._require_its_outputs(problem)
        binding = problem.binding
        if self.want.by_sample:
            problem, binding = self._find_the_samples(problem)
        elif self.want.is_gram:
            if problem.wrt is None and parameters_of(binding.function):
                problem = problem.varying("parameters")
            elif problem.wrt is None and graph.trainable_leaves(problem):
                self._remarks.append(
                    "this is with respect to the inputs, and not to the parameters that the "
                    "function uses; for those, return the nn.Module itself from the getter"
                )
            by_rows = None if self.want.has_vector else samples.behind_the_rows(problem)
            binding = by_rows or problem.binding
        self.problem, self._outputs = problem, problem.outputs
        self._batch = self._find_the_batch() if self.want.uses_batch else 0
        self._is_one_value = problem.output_elements == 1
        is_a_loss = self._is_one_value and (self.want.needs_scalar or self.want.order == 2)
        if is_a_loss and self._outputs[0].dim() and not self._batch:
            binding = replace(binding, outputs=(binding.outputs[0].then(".reshape(())"),))
            self._outputs = (self._outputs[0].reshape(()),)
        elif self.want.by_sample and self._outputs[0].dim() > 1:
            binding = replace(binding, outputs=(binding.outputs[0].then(".flatten()"),))
            self._outputs = (self._outputs[0].flatten(),)
        self._scope = binding.run()
        self._samples = len(self._scope["samples"][0]) if binding.samples else 0
        self.parameters = graph.trainable_leaves(problem) if then_backward else []
        """What a backward pass through the result reaches, where that is not `x` itself."""
        if binding.positions == [PARAMETERS]:
            self.parameters = []
        self.trains = ("parameters" if self.parameters else "x") if then_backward else None
        self._binding = replace(binding, is_trained=self.trains == "x")
        self.probes = probes.probes_class_for(self.want)(
            problem, self.want, self._outputs, self._scope, self._samples, self._batch
        )

    def _require_its_outputs(self, problem: Problem) -> None:
        """Fail unless the function's outputs suit the wanted derivative."""
        want, is_one_value = self.want, problem.output_elements == 1
        if want.needs_scalar and not is_one_value:
            need, advice = "one value", "return a loss, or try --want jacobian"
        elif want.is_gram and want.has_vector and is_one_value:
            need = "the residuals, and not their loss"
            advice = "for a cross-entropy, return 2 * logits.softmax(-1).sqrt()"
        elif (want.uses_batch or want.name == "ntk") and len(problem.outputs) > 1:
            need, advice = "one tensor", "join them with torch.cat"
        else:
            return
        raise CaseFailure(
            "unsupported",
            f"--want {want.name} needs a function that returns {need}, and this one returns "
            f"{problem.output_shapes}; {advice}",
        )

    def _find_the_batch(self) -> int:
        """Count the independent rows. Without any, fail a Jacobian, and else return 0."""
        problem, side_effects = self.problem, self.problem.side_effects
        count = batches.rows_of(problem)
        if count and not batches.rows_interact(problem, count):
            return count
        cause = (
            side_effects.mixing_of_samples()
            or "a row of the output depends on other rows of the input"
        )
        if not count:
            cause = (
                f"the inputs ({problem.signature}) and the output ({problem.output_shapes}) need a "
                "sample in each row; --wrt chooses among the inputs"
            )
        if self.want.order == 1:
            raise CaseFailure("unsupported", f"no sample has a Jacobian of its own: {cause}")
        if count and problem.inputs[0].dim() > 1:
            self._remarks.append(
                f"the samples interact, so an output is differentiated by the whole batch: {cause}"
            )
        return 0

    def _find_the_samples(self, problem: Problem) -> tuple[Problem, Binding]:
        """Return the problem with its samples named, or fail if it has none."""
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
            problem.side_effects.mixing_of_samples()
            or problem.side_effects.randomness()
            or f"found no samples in a function that returns {problem.output_shapes}; return a "
            "loss for each sample, or take the samples as further inputs and name the parameters "
            "with --wrt",
        )

    @cached_property
    def breaks(self) -> list[graph.Break]:
        return graph.breaks_in(self.problem)

    def first_break(self, kind: graph.Kind) -> graph.Break | None:
        return next((cut for cut in self.breaks if cut.kind == kind), None)

    @property
    def warnings(self) -> list[str]:
        """The remarks on the function, such as that it is random or stops a gradient."""
        side_effects = self.problem.side_effects
        stops = " and ".join(str(cut) for cut in self.breaks if cut.kind == "stops")
        cut = [
            *self._remarks,
            side_effects.randomness(),
            (self.want.by_sample and side_effects.mixing_of_samples())
            or side_effects.change_of_state(),
            self.problem.remark,
            stops
            and f"the function stops a gradient on purpose, by {stops}; the derivative meant here "
            "is backpropagation's, to which that part is a constant",
        ]
        return [text for text in cut if text]

    @cached_property
    def form(self) -> Form:
        """The facts about the function that decide which strategies are written."""
        inputs, binding = self.problem.inputs, self._binding
        return Form(
            source=binding.source(),
            subject=self._describe_what_varies(),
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
            epsilon=max(torch.finfo(each.dtype).eps for each in (*inputs, *self._outputs)),
            is_random=self.problem.side_effects.is_random,
            complex_inputs=[
                index for index, at in enumerate(binding.varied) if binding.tensors[at].is_complex()
            ],
            complex_outputs=[index for index, at in enumerate(binding.outputs) if at.is_complex],
            input_dims=inputs[0].dim(),
            output_shape=list(self._outputs[0].shape),
            batch=self._batch,
            takes_one_row=bool(self._batch) and batches.takes_one_row(self.problem),
            trains=self.trains,
            has_sdpa_kernel=bool(importlib.util.find_spec("torch.nn.attention")),
        )

    def _describe_what_varies(self) -> str:
        varied = self._binding.positions
        noun = "inputs" if len(varied) > 1 else "input"
        if varied == [PARAMETERS]:
            return "the parameters"
        is_all = len(varied) == len(self._binding.inputs)
        return f"the {noun}" if is_all else f"{noun} {', '.join(map(str, varied))}"

    def arguments(self, names: Sequence[str], inputs: Tensors) -> list[Any]:
        """Return the arguments with which a strategy differentiates at these inputs."""
        vector = tuple(v.to(x.dtype) for v, x in zip(self.probes.vector, inputs))
        scope = {**self._scope, "x": tuple(inputs), "v": vector}
        return [
            scope[name][0] if name in ("x", "v") and not self._binding.is_tuple else scope[name]
            for name in names
        ]
