"""Every strategy against the dense Jacobian or Hessian, alone and with a backward pass."""

import pytest
import torch
from torch import nn
from torch.autograd.functional import jacobian

from autograd_bench.errors import CaseFailure
from autograd_bench.ranking import accuracy
from autograd_bench.ranking.records import Measurement
from autograd_bench.ranking.strategies import strategies
from autograd_bench.worker.model.fingerprint import tensors_in
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.rank import differences
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.question import Question
from models._parts import Classification

SMALL_CHUNKS = [2]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(outputs, *middle):
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, outputs))


def in_closure(model, before=lambda x: x, after=lambda y: y):
    return lambda *x: after(model(before(*x)))


def joined(space, time):
    return torch.cat([space, time[:, None]], 1)


def weighted(model, weights):
    return lambda x: model(x) * weights


# Each gives the function, its inputs, and the length of its batch.
POINTS = {
    "a column of values": lambda: (network(1), [torch.rand(5, 3)], 5),
    "a vector of values": lambda: (
        in_closure(network(1), after=torch.squeeze),
        [torch.rand(5, 3)],
        5,
    ),
    "two channels": lambda: (network(2), [torch.rand(5, 3)], 5),
    "a matrix for each point": lambda: (
        in_closure(network(4), after=lambda y: y.view(-1, 2, 2)),
        [torch.rand(5, 3)],
        5,
    ),
    "space and time": lambda: (
        in_closure(network(2), joined),
        [torch.rand(5, 2), torch.rand(5)],
        5,
    ),
    "images": lambda: (lambda x: x.sin().prod(1).sum(1), [torch.rand(3, 2, 2)], 3),
    "numbers": lambda: (lambda x: x.sin() * x, [torch.rand(5)], 5),
    "a batch of one": lambda: (network(2), [torch.rand(1, 3)], 1),
    "a weight for each point": lambda: (
        weighted(network(2), torch.rand(5, 1)),
        [torch.rand(5, 3)],
        5,
    ),
    "one point": lambda: (in_closure(network(1), after=torch.sum), [torch.rand(3)], 0),
    "one point, with channels": lambda: (network(2), [torch.rand(3)], 0),
    "one point, as a matrix": lambda: (lambda x: x.sin().prod(), [torch.rand(2, 2)], 0),
    "as many channels as coordinates": lambda: (network(3), [torch.rand(3)], 0),
    "one point, in two parts": lambda: (
        lambda a, b: (a.sin() * b.prod()).exp().sum(),
        [torch.rand(3), torch.rand(2, 2)],
        0,
    ),
    "samples that interact": lambda: (lambda x: x.softmax(0)[:, 0], [torch.rand(4, 2)], 0),
}


def dense(function, inputs):
    return jacobian(function, tuple(inputs), create_graph=True)


def own_rows(block, output, batch):
    """Of a block that is shaped like the output and then like an input."""
    return block.diagonal(dim1=0, dim2=output.dim()).movedim(-1, 0) if batch else block


def expected_at_points(want, function, inputs, batch):
    output = function(*inputs)
    if want == "batched-jacobian":
        return [own_rows(block, output, batch) for block in dense(function, inputs)]
    diagonals = []
    for index, x in enumerate(inputs):
        block = dense(lambda *at, index=index: dense(function, at)[index], inputs)[index]
        diagonal = block.reshape(*output.shape, x.numel(), x.numel()).diagonal(dim1=-2, dim2=-1)
        diagonals.append(own_rows(diagonal.reshape(output.shape + x.shape), output, batch))
    if want == "hessian-diagonal":
        return diagonals
    return [sum(block.reshape(*output.shape, -1).sum(-1) for block in diagonals)]


def attempts(question):
    found = strategies(question.want.name, question.form, SMALL_CHUNKS)
    assert len({strategy.name for strategy in found}) == len(found) >= 3
    return {s.name: Attempt(question, s.code, s.arguments, None) for s in found}


def assert_all_give(question, expected):
    reference = differences.reference(question)
    for name, attempt in attempts(question).items():
        found = list(tensors_in(attempt()))
        torch.testing.assert_close(found, expected, msg=lambda text, name=name: f"{name}: {text}")
        assert not any(tensor.requires_grad for tensor in found), name
        assert accuracy.agrees_with_reference(
            Measurement(reference, question.form.epsilon, attempt.projections())
        )
    off = question.probes.projections([1.01 * tensor for tensor in expected])
    assert not accuracy.agrees_with_reference(Measurement(reference, question.form.epsilon, off))


@pytest.mark.parametrize("want", ["batched-jacobian", "hessian-diagonal", "laplacian"])
@pytest.mark.parametrize("form", POINTS)
def test_derivatives_at_each_point(form, want):
    function, inputs, batch = POINTS[form]()
    if want == "batched-jacobian" and not batch:
        with pytest.raises(CaseFailure, match="no sample has a Jacobian of its own"):
            Question(Problem(function, inputs, 0, None), want)
        return
    question = Question(Problem(function, inputs, 0, None), want)
    assert question.form.batch == batch
    assert any("interact" in text for text in question.warnings) == ("interact" in form)
    assert_all_give(question, expected_at_points(want, function, inputs, batch))


@pytest.mark.parametrize(("first", "second"), [(0, 1), (0, 4), (6, 2), (3, 5)])
def test_one_pair_of_samples_that_interact_is_enough_to_refuse(first, second):
    mixing = torch.eye(7)
    mixing[first, second] = 0.01
    with pytest.raises(CaseFailure, match="depends on other rows"):
        Question(
            Problem(lambda x: mixing @ x.sin(), [torch.rand(7, 2)], 0, None), "batched-jacobian"
        )


def test_batch_norm_is_named_as_what_mixes_the_samples():
    problem = Problem(network(2, nn.BatchNorm1d(4)), [torch.rand(5, 3)], 0, None)
    with pytest.raises(CaseFailure, match="uses the batch's statistics"):
        Question(problem, "batched-jacobian")


GRAMS = {
    "a module": lambda: (network(2), [torch.rand(5, 3)], None),
    "a module with one output": lambda: (network(1), [torch.rand(5, 3)], None),
    "a module without a batch": lambda: (network(2), [torch.rand(3)], None),
    "a module that mixes its samples": lambda: (
        network(2, nn.Softmax(0)),
        [torch.rand(5, 3)],
        None,
    ),
    "one input": lambda: (lambda x: x.outer(x[:2].sin()), [torch.rand(4)], None),
    "weights, and then samples": lambda: (
        lambda w, b, x: (x @ w + b).tanh(),
        [torch.rand(3, 2), torch.rand(2), torch.rand(5, 3)],
        [0, 1],
    ),
}


@pytest.mark.parametrize("want", ["ntk", "gauss-newton"])
@pytest.mark.parametrize("form", GRAMS)
def test_products_of_the_jacobian_with_itself(form, want):
    function, inputs, wrt = GRAMS[form]()
    question = Question(Problem(function, inputs, 0, wrt), want)
    problem = question.problem
    if isinstance(function, nn.Module):
        assert problem.input_elements == sum(p.numel() for p in function.parameters())
    shape = problem.output.shape
    blocks = [b.detach() for b in dense(problem.function, problem.inputs)]
    matrix = torch.cat([block.reshape(shape.numel(), -1) for block in blocks], 1)
    if want == "ntk":
        expected = [(matrix @ matrix.T).view(shape + shape)]
        has_samples = form in ("a module", "a module with one output", "weights, and then samples")
        assert ("contraction of vmap(jacrev)" in attempts(question)) == has_samples
    else:
        vector = question.probes.vector
        whole = matrix.T @ matrix @ torch.cat([v.flatten() for v in vector])
        parts = whole.split([v.numel() for v in vector])
        expected = [part.view_as(v) for part, v in zip(parts, vector, strict=True)]
    assert_all_give(question, expected)


@pytest.mark.parametrize(
    ("function", "want", "cause"),
    [
        (torch.sum, "gauss-newton", "the residuals, and not their loss"),
        (lambda x: (x.sin(), x.cos()), "laplacian", "one tensor"),
        (lambda x: (x.sin(), x.cos()), "ntk", "one tensor"),
    ],
)
def test_a_function_of_the_wrong_form_is_refused(function, want, cause):
    with pytest.raises(CaseFailure, match=cause):
        Question(Problem(function, [torch.rand(3)], 0, None), want)


def energy():
    return in_closure(network(1), after=lambda y: y.square().sum()), [torch.rand(3)], None


def classifier():
    return Classification(network(2)), [torch.rand(5, 3), torch.randint(2, (5,))], "parameters"


def of_points(outputs):
    return lambda: (network(outputs), [torch.rand(5, 3)], None)


TRAINED = [
    *((want, energy) for want in ("gradient", "jvp", "hvp", "hessian", "laplacian")),
    *((want, classifier) for want in ("gradient", "per-sample-gradients")),
    *((want, of_points(1)) for want in ("batched-jacobian", "laplacian", "hessian-diagonal")),
    *((want, of_points(2)) for want in ("jacobian", "batched-jacobian", "laplacian")),
    *((want, of_points(2)) for want in ("ntk", "gauss-newton")),
    ("laplacian", lambda: (lambda x: x.sin().prod(1), [torch.rand(5, 3)], None)),
    ("jacobian", lambda: (lambda a, b: a.sin() * b.exp(), [torch.rand(3), torch.rand(3)], None)),
]


@pytest.mark.parametrize(("want", "make"), TRAINED)
def test_the_backward_pass_through_every_strategy_passes_the_check(want, make):
    function, inputs, wrt = make()
    question = Question(Problem(function, inputs, 0, wrt), want, then_backward=True)
    tried = attempts(question)
    reference = differences.reference(question)
    for_gradients = differences.gradient_reference(next(iter(tried.values())))
    assert not for_gradients.is_zero
    for name, attempt in tried.items():
        assert accuracy.agrees_with_reference(
            Measurement(reference, question.form.epsilon, attempt.projections())
        )
        found = attempt.projections(for_gradients=True)
        assert accuracy.agrees_with_reference(
            Measurement(for_gradients, question.form.epsilon, found)
        ), name
        fine = attempt.projections_in_float64(for_gradients=True)
        assert fine == pytest.approx(for_gradients.values, rel=1e-3), name


def test_the_backward_pass_reaches_the_parameters_in_a_closure():
    model, points = network(1), torch.rand(5, 3)
    (laplacian,) = expected_at_points("laplacian", model, [points], 5)
    expected = torch.autograd.grad(laplacian.square().mean(), model[0].weight)[0]
    question = Question(Problem(in_closure(model), [points], 0, None), "laplacian", True)
    for name, attempt in attempts(question).items():
        attempt()
        attempt()  # a step does not add to the last one's gradients
        torch.testing.assert_close(model[0].weight.grad, expected, msg=name)
