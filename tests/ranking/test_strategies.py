"""Every strategy's code gives the derivative, for each form that a function can take."""

import itertools
import random
from pathlib import Path

import pytest
import torch
from releases import needs_torch
from torch import nn

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Selection, plan_jobs
from autograd_bench.plan.workloads import pickled_workload
from autograd_bench.ranking import accuracy, snippet
from autograd_bench.ranking.records import Contest, Measurement, Reference
from autograd_bench.ranking.strategies import strategies
from autograd_bench.worker import failures
from autograd_bench.worker.model.fingerprint import tensors_in
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.rank import differences
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.question import Question
from models._parts import Classification

(JOB,) = plan_jobs(Selection(), [pickled_workload("given", Path("unused"))], "cpu")
COUNTER = itertools.count()
OF_A_LOSS, OF_ANY = ("gradient", "hvp", "hessian"), ("jvp", "jacobian", "hessian")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(*middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, 2))


def labelled(count=10):
    return torch.randn(count, 3), torch.randint(2, (count,))


def squared_errors(weights, bias, points, targets):
    return (points @ weights + bias - targets).square()


def regression():
    return torch.randn(3), torch.randn(()), torch.randn(10, 3), torch.randn(10)


# Each has what can be wanted of it, and a maker of its function, its inputs and its --wrt.
FORMS = {
    "one input": (OF_A_LOSS, lambda: (lambda x: x.sin().prod(), [torch.rand(3, 3)], None)),
    "a loss of shape [1]": (OF_A_LOSS, lambda: (lambda x: x.exp(), [torch.rand(1)], None)),
    "a matrix of outputs": (
        OF_ANY,
        lambda: (lambda x: x.outer(x[:2].sin()), [torch.rand(9)], None),
    ),
    "two inputs, and constants": (
        (*OF_A_LOSS, "jvp", "jacobian"),
        lambda: (
            lambda a, power, index, b, c: (a.gather(0, index) ** power * b.sin() * c).sum(),
            [torch.rand(8), 3, torch.tensor([0, 2]), torch.rand(2), torch.rand(2)],
            [0, 3],
        ),
    ),
    "two inputs and two outputs": (
        OF_ANY,
        lambda: (
            lambda a, b: (a.sin() * b.sum(), b.exp() * a[0]),
            [torch.rand(3), torch.rand(2)],
            None,
        ),
    ),
    "dicts, lists and an integer output": (
        OF_ANY,
        lambda: (
            lambda p, q: {"at": q[0].argmax(), "y": [(p["w"] * q[0] * q[1]).sin() * p["b"]]},
            [{"w": torch.rand(2), "b": torch.rand(())}, [torch.rand(2), torch.rand(2)]],
            None,
        ),
    ),
    "a module, by its input": (OF_ANY, lambda: (network(), torch.rand(3), None)),
    "a module, by its parameters": (
        ("gradient", "hvp", "per-sample-gradients"),
        lambda: (Classification(network()), labelled(), "parameters"),
    ),
    "a module of one input, by its parameters": (
        ["per-sample-gradients", "jvp"],
        lambda: (nn.Linear(3, 1), torch.rand(5, 3), "parameters"),
    ),
    "a loss for each sample": (
        ["per-sample-gradients"],
        lambda: (squared_errors, regression(), None),
    ),
    "a mean over samples": (
        ["per-sample-gradients"],
        lambda: (lambda *inputs: squared_errors(*inputs).mean(), regression(), None),
    ),
    "samples in a closure": (
        ["per-sample-gradients"],
        lambda: (
            lambda w: (torch.arange(30.0).view(10, 3).cos() @ w).sin(),
            [torch.randn(3, 1)],
            None,
        ),
    ),
}


def ask(function, inputs, want, wrt=None):
    question = Question(Problem(function, inputs, 0, wrt), want)
    return question, strategies(want, question.form)


def gather(question, strategy, reference):
    attempt = Attempt(question, strategy.code, strategy.arguments, None)
    nudged = [attempt.projections(sign) for sign in (1, -1)]
    found, fine = attempt.projections(), attempt.projections_in_float64()
    return Measurement(reference, question.form.epsilon, found, nudged, fine)


def faults(function, inputs, want):
    """Of the strategies that torch supports for this function."""
    question, found = ask(function, inputs, want)
    reference, gathered = differences.reference(question), {}
    for strategy in found:
        try:
            gathered[strategy.name] = gather(question, strategy, reference)
        except (CaseFailure, RuntimeError) as error:
            assert (
                failures.describe(error, question.problem.side_effects).status == "unsupported"
            ), (
                strategy.name,
                error,
            )
    least = accuracy.least_error(gathered.values())
    assert gathered
    return {name: accuracy.fault(one, least) for name, one in gathered.items()}


def wrong_ones(*question):
    return {name for name, fault in faults(*question).items() if fault}


@pytest.mark.parametrize(
    ("form", "want"), [(form, want) for form, (wants, _) in FORMS.items() for want in wants]
)
def test_each_strategy_passes_the_check_and_its_pasted_code_gives_the_same(form, want):
    if (form, want) == ("a module, by its input", "jacobian") and torch.__version__ < "2.1":
        pytest.skip("2.0's vectorized forward mode fails in a linear layer on a vector")
    function, inputs, wrt = FORMS[form][1]()
    question, found = ask(function, inputs, want, wrt)
    reference, results = differences.reference(question), []
    assert not reference.is_zero
    assert len({strategy.name for strategy in found}) == len(found) >= 3
    assert gather(question, found[0], reference).in_float64 == pytest.approx(
        reference.values, rel=1e-3
    )
    for strategy in found:
        projections = Attempt(question, strategy.code, strategy.arguments, None).projections()
        assert accuracy.agrees_with_reference(
            Measurement(reference, question.form.epsilon, projections)
        ), strategy.name
        scope = {"function": function, "inputs": inputs}
        torch.manual_seed(0)
        exec(snippet.code(Contest(JOB, want, question.form), strategy), scope)
        results.append(list(tensors_in(scope["result"])))
        torch.testing.assert_close(results[-1], results[0], msg=strategy.name)


def test_per_sample_gradients_are_those_of_each_samples_own_loss():
    weights, bias, points, targets = inputs = regression()
    question, (strategy, *_) = ask(
        lambda *x: squared_errors(*x).mean(), inputs, "per-sample-gradients"
    )
    residuals = 2 * (points @ weights + bias - targets)
    found = Attempt(question, strategy.code, strategy.arguments, None)()
    torch.testing.assert_close(found, (residuals[:, None] * points, residuals))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 4, 6])
@pytest.mark.parametrize("wrt", [None, [0]])
def test_a_bias_of_zeros_is_not_taken_for_samples(width, wrt, dtype):
    if (width, wrt) == (6, [0]):
        wrt = [0, 1]  # as long as the batch, and held constant, nothing tells it from samples
    tensors = torch.randn(3, width), torch.zeros(width), torch.randn(6, 3), torch.randn(6, width)
    inputs = [tensor.to(dtype) for tensor in tensors]
    question, _ = ask(lambda *x: squared_errors(*x).mean(), inputs, "per-sample-gradients", wrt)
    assert "samples = [inputs[2], inputs[3]]" in question.form.source


def test_pasted_code_leaves_the_users_names_alone():
    scope = {"x": torch.rand(4, 3), "inputs": torch.rand(3)}
    exec("def f(a): return a.sin()\nfunction = lambda w: f(x @ w).sum()", scope)
    question, (strategy, *_) = ask(scope["function"], scope["inputs"], "gradient")
    exec(snippet.code(Contest(JOB, "gradient", question.form), strategy), scope)
    torch.testing.assert_close(scope["result"], (scope["x"] @ scope["inputs"]).cos() @ scope["x"])


@needs_torch("2.1", "grad cannot give zeros for an unused input")
def test_an_unused_input_costs_plain_autograd_nothing():
    inputs = [torch.rand(3), torch.rand(2)]
    assert faults(lambda a, _: a.sin().sum(), inputs, "gradient")["autograd.grad"] is None
    assert faults(lambda a, _: a.sin().sum(), inputs, "hvp")["autograd.grad twice"] is None


def test_a_result_that_is_far_worse_than_the_others_is_not_excused_by_its_formula():
    reference = Reference([1.0] * 4, 1e-9, 1.0, is_zero=False, uses_gradient=False)
    flipped, miscompiled = (
        Measurement(reference, 2**-23, [value] * 4, [[value] * 4], [1.0] * 4)
        for value in (1.002, 0.9)
    )
    least = accuracy.least_error([flipped, miscompiled])
    assert not accuracy.fault(flipped, least)
    assert "by a relative 0.1" in accuracy.fault(miscompiled, least)


def sine_with(factor):
    class Sine(torch.autograd.Function):
        """Through NumPy-like detaching, as a wrapper of outside code has it."""

        generate_vmap_rule = True
        forward = staticmethod(lambda x: x.detach().sin())

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        backward = staticmethod(lambda ctx, g: factor * g * ctx.saved_tensors[0].cos())
        jvp = staticmethod(lambda ctx, t: t * ctx.saved_tensors[0].cos())

    return Sine.apply


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_backward_that_is_off_by_one_percent_is_wrong_at_any_scale(scale):
    inputs = [torch.rand(6)]
    assert not wrong_ones(lambda x: scale * sine_with(1)(x), inputs, "jvp")
    found = wrong_ones(lambda x: scale * sine_with(1.01)(x), inputs, "jvp")
    assert found == {"functional.jvp", "autograd.grad twice", "kept vjp"}


def test_the_nestings_that_torch_gets_wrong_for_layer_norm_are_found():
    weights = torch.randn(5, dtype=torch.float64)

    def function(x):
        return (nn.functional.layer_norm(x, (5,)) * weights).sin().sum()

    found = wrong_ones(function, [torch.randn(5, dtype=torch.float64)], "hessian")
    assert found == {"jacfwd(jacfwd)", "jacrev(jacfwd)"}


def laplacian_by_autograd(x):
    (gradient,) = torch.autograd.grad((x**4).sum(), x, create_graph=True)
    return gradient.square().sum()


class Implicit(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        with torch.enable_grad():
            inner = x.detach().requires_grad_()
            return torch.autograd.grad(inner.sin().sum(), inner)[0]

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.saved_tensors[0].sin()


POINTS = torch.linspace(0, 1, 6)


def slope_at_points(weights):
    POINTS.requires_grad = True
    (slopes,) = torch.autograd.grad((weights * POINTS).sin().sum(), POINTS, create_graph=True)
    return slopes.square().sum()


def test_a_function_that_calls_the_functional_api_keeps_that_term():
    def function(x):
        jacobian = torch.autograd.functional.jacobian(torch.sin, x, create_graph=True)
        return jacobian.square().sum() + x.sum()

    question, (strategy, *_) = ask(function, [torch.rand(3)], "gradient")
    reference = differences.reference(question)
    assert accuracy.agrees_with_reference(gather(question, strategy, reference))


SOUND = {
    "an implicit layer": lambda x: Implicit.apply(x).sum(),
    "by points in a closure": slope_at_points,
    "cast by type": lambda x: x.type(torch.FloatTensor).sin().sum() + x.square().sum(),
    "linear": lambda x: (2 * x).sum(),
    "constant but for rounding": lambda x: x.softmax(0).sum(),
    "with a stopped gradient": lambda x: (x * x.detach().sin()).square().sum(),
    "straight through": lambda x: (x + ((9 * x).round() - x).detach()).sin().sum(),
    "cast to float32": lambda x: x.float().sin().to(torch.float32).sum(),
    "saturated in float32": lambda x: (x + 9.5).tanh().sum(),
    "on a large offset": lambda x: x.sin().sum() + 1e4,
    "with kinks nearby": lambda x: (x - 0.5).abs().sum().square(),
    "differentiating itself": laplacian_by_autograd,
}


@pytest.mark.parametrize("want", ["gradient", "hvp"])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_function_has_no_wrong_strategy(name, want):
    assert not wrong_ones(SOUND[name], [torch.rand(6)], want)


def test_a_second_derivative_among_many_kinks_is_checked_through_the_gradient():
    data = torch.randn(400_000, 3)
    question, (strategy, *_) = ask(
        lambda w: (data @ w).relu().mean().square(), [torch.randn(3)], "hvp"
    )
    reference = differences.reference(question)
    assert reference.uses_gradient
    assert not accuracy.fault(gather(question, strategy, reference))


@pytest.mark.parametrize("want", ["gradient", "hessian"])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.relu().sum(), "as at a kink"),
        (lambda x: x.sign().sum() + 1, "as at a kink"),
        (lambda x: nn.functional.dropout(x + 1).sum(), "the function is random"),
        (lambda x: x.sum() + random.random(), "the function is random"),
        (lambda x: x.sum() + next(COUNTER), "another value each time"),
    ],
)
def test_where_no_check_is_possible_the_cause_is_named(function, cause, want):
    with pytest.raises(CaseFailure, match=cause):
        differences.reference(ask(function, [torch.zeros(4)], want)[0])


def test_a_part_that_stays_in_float32_gives_no_false_reference():
    def function(x):
        return x.type("torch.FloatTensor").sin().sum() + x.square().sum()

    with pytest.raises(CaseFailure, match="do not settle"):
        differences.reference(ask(function, [torch.rand(3)], "gradient")[0])


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.Dropout(), ["the layer '1' (Dropout) is in training mode", ".eval()"]),
        (nn.BatchNorm1d(4), ["the layer '1' (BatchNorm1d) is in training mode", ".eval()"]),
    ],
)
def test_a_layer_in_training_mode_is_named_with_its_remedy_even_in_a_closure(layer, words):
    model, points = network(layer), [torch.rand(5, 3)]
    (warning,) = ask(lambda x: model(x).sum(), points, "gradient")[0].warnings
    assert all(word in warning for word in words)
    model.eval()
    assert not ask(lambda x: model(x).sum(), points, "gradient")[0].warnings


@pytest.mark.parametrize(
    ("function", "inputs", "want", "wrt", "cause"),
    [
        (torch.sin, [torch.rand(3)], "hvp", None, r"one value, and this one returns \[3\]"),
        (torch.sum, [torch.rand(3)], "per-sample-gradients", None, "found no samples"),
        (torch.sum, [torch.rand(3)], "gradient", "parameters", "needs an nn.Module"),
        (torch.sum, [torch.rand(3)], "gradient", [1], r"floating-point ones are \[0\]"),
        (torch.argmax, [torch.rand(3)], "gradient", None, "not torch.int64"),
        (torch.log, [-torch.ones(3)], "jacobian", None, "NaN or infinite"),
        (
            Classification(network(nn.BatchNorm1d(4))),
            labelled(),
            "per-sample-gradients",
            None,
            "'network.1' .* uses the batch's statistics.*GroupNorm",
        ),
    ],
)
def test_a_question_without_an_answer_is_refused(function, inputs, want, wrt, cause):
    with pytest.raises(CaseFailure, match=cause):
        ask(function, inputs, want, wrt)


def test_frozen_parameters_are_held_constant():
    model = network()
    model[0].requires_grad_(False)
    assert Problem(model, [torch.rand(3)], 0, "parameters").signature == "float32[2, 4], float32[2]"
