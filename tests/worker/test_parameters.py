"""Whatever is done to a function before it is timed, it has the gradient of a plain backward()."""

import dataclasses
from collections import UserDict

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from user_models import parameters
from user_models.parameters import FEATURES, Network

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.tasks import TASKS
from autograd_bench.worker.device import CPU
from autograd_bench.worker.model.noise import uniform_like
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.step import TrainingStep
from autograd_bench.worker.profile import profiler
from autograd_bench.worker.timing.loop import Call


def gradients_of_a_step(problem):
    step = TrainingStep(problem, None)
    step.backward()
    gradients = {
        name: leaf.grad.clone() for name, leaf in step.leaves.items() if leaf.grad is not None
    }
    step()
    return gradients


def by_plain_backward(module, inputs):
    module(*inputs).backward()
    gradients = {name: p.grad for name, p in module.named_parameters() if p.requires_grad}
    module.zero_grad()
    return gradients


@settings(max_examples=60)
@given(st.sets(st.sampled_from(FEATURES)), st.integers(1, 4), st.integers(0, 99))
def test_the_gradient_that_is_timed_is_that_of_a_plain_backward(features, width, seed):
    torch.manual_seed(seed)
    module, inputs = Network(features, width), (torch.randn(5, width),)
    own, expected = list(module.parameters()), by_plain_backward(module, inputs)
    problem = Problem(module, inputs, seed, "parameters")
    (weight,) = uniform_like(problem.outputs, seed)
    for api in ("autograd", *([] if "recomputed" in features else ["func"])):
        timed = problem.bind(TASKS["vjp"], api)()
        torch.testing.assert_close(list(timed), [weight * each for each in expected.values()])
    torch.testing.assert_close(gradients_of_a_step(problem), expected)
    assert all(a is b and a.grad is None for a, b in zip(own, module.parameters(), strict=True))


def test_a_parameter_that_nothing_can_replace_is_refused_but_for_a_step():
    module, inputs = parameters.through_a_closure("cpu")
    problem, expected = Problem(module, inputs, 0, "parameters"), by_plain_backward(module, inputs)
    with pytest.raises(CaseFailure, match="'weight' another gradient than backward"):
        problem.bind(TASKS["vjp"], "autograd")
    torch.testing.assert_close(gradients_of_a_step(problem), expected)


@pytest.mark.parametrize("features", [(), FEATURES])
def test_a_step_makes_the_operator_calls_of_a_plain_one(features):
    module, inputs = Network(features), (torch.randn(5, 3),)
    step = TrainingStep(Problem(module, inputs, 0), None)

    def plain():
        module(*inputs).backward()
        module.zero_grad()

    assert profiler.counts(Call(step), CPU) == profiler.counts(Call(plain), CPU)


def test_a_step_finds_a_module_in_a_closure_and_the_loss_in_a_dict():
    layer, x = torch.nn.Linear(2, 1), torch.ones(2)
    problem = Problem(lambda x: {"logits": x * 2, "loss": 3 * layer(x).sum()}, (x,), 0)
    gradients = gradients_of_a_step(problem).items()
    assert {name: gradient.flatten().tolist() for name, gradient in gradients} == {
        "Linear.weight": [3, 3],
        "Linear.bias": [3],
    }


def test_a_step_of_a_plain_function_trains_its_inputs_and_leaves_them_as_they_were():
    problem = Problem(lambda x: x.mul_(2).square().sum(), (x := torch.ones(2),), 0)
    for _ in range(2):
        assert [gradient.tolist() for gradient in gradients_of_a_step(problem).values()] == [[8, 8]]
    assert (x.tolist(), x.requires_grad) == ([1, 1], False)


@pytest.mark.parametrize(
    "use", [lambda y: y.register_hook(lambda g: 2 * g), torch.Tensor.retain_grad]
)
def test_a_step_runs_a_module_that_hooks_its_own_activations(use):
    class Hooked(torch.nn.Linear):
        def forward(self, x):
            use(y := super().forward(x))
            return y.sum()

    module, inputs = Hooked(2, 2), (torch.ones(2),)
    expected = by_plain_backward(module, inputs)
    torch.testing.assert_close(gradients_of_a_step(Problem(module, inputs, 0)), expected)


@dataclasses.dataclass(frozen=True)
class Pair:
    scale: torch.Tensor
    label: str = "any"


@pytest.mark.parametrize(
    ("holder", "part"),
    [(Pair, lambda pair: pair.scale), (lambda t: UserDict(scale=t), lambda own: own["scale"])],
    ids=["dataclass", "mapping"],
)
def test_a_tensor_inside_a_holder_is_differentiated(holder, part):
    inputs = torch.tensor(2.0), holder(torch.tensor(3.0))
    problem = Problem(lambda x, held: x * part(held), inputs, 0)
    assert list(map(float, problem.bind(TASKS["jacrev"], "func")())) == [3, 2]


@pytest.mark.parametrize("api", ["autograd", "func"])
def test_an_elementwise_function_has_a_second_derivative(api):
    problem = Problem(lambda x: x**3, (x := torch.tensor([1.0, 2.0, 3.0]),), 0)
    (weights,), (vector,) = uniform_like(problem.outputs, 0), uniform_like(problem.inputs, 0)
    torch.testing.assert_close(problem.bind(TASKS["vhp"], api)()[0], 6 * x * weights * vector)
