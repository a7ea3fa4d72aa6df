"""Any structure of tensors and plain objects, against plain torch."""

from collections import OrderedDict, namedtuple

import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils._pytree import tree_flatten, tree_map

from autograd_bench.worker.model import fingerprint, values
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.problem import Problem

Pair = namedtuple("Pair", "first second")
MAKERS = {
    "real": lambda: torch.rand(3),
    "scalar": lambda: torch.rand(()),
    "empty": lambda: torch.rand(0),
    "double": lambda: torch.rand(2, 2, dtype=torch.float64),
    "complex": lambda: torch.rand(2, dtype=torch.complex64),
    "sparse": lambda: torch.rand(2, 2).triu().to_sparse().requires_grad_(),
    "integer": lambda: torch.tensor([1, 2]),
    "flags": lambda: torch.tensor([True, False]),
    "number": lambda: 1.5,
    "text": lambda: "a'{b}",
    "nothing": lambda: None,
}
KEYS = st.sampled_from(["a", "{b}", "c'd", 0])
STRUCTURES = st.recursive(
    st.sampled_from(list(MAKERS)),
    lambda parts: st.one_of(
        st.lists(parts, max_size=3),
        st.lists(parts, max_size=3).map(tuple),
        st.dictionaries(KEYS, parts, max_size=3),
        st.dictionaries(KEYS, parts, max_size=3).map(OrderedDict),
        st.builds(Pair, parts, parts),
    ),
    max_leaves=6,
)


def filled(structure):
    torch.manual_seed(0)
    return tree_map(lambda kind: MAKERS[kind](), structure)


def differentiable(value):
    return [leaf for leaf in tree_flatten(value)[0] if values.is_differentiable(leaf)]


def as_real(tensor):
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@given(st.lists(STRUCTURES, min_size=1, max_size=3), st.booleans())
def test_the_function_gets_what_was_given_and_has_plain_torchs_gradient(structure, writes):
    inputs = filled(structure)
    assume(differentiable(inputs))

    def function(*arguments):
        leaves, spec = tree_flatten(list(arguments))
        assert spec == tree_flatten(inputs)[1]
        for leaf, original in zip(leaves, tree_flatten(inputs)[0], strict=True):
            if torch.is_tensor(leaf):
                torch.testing.assert_close(leaf.to_dense(), original.to_dense())
            else:
                assert leaf == original
        parts = [leaf.to_dense() for leaf in differentiable(arguments)]
        parts = [part.mul_(2) if writes else 2 * part for part in parts]
        return sum(as_real(part.sin()).sum() * (1 + i) for i, part in enumerate(parts))

    problem = Problem(function, inputs, 0)
    found = torch.autograd.functional.vjp(problem.function, problem.inputs)[1]

    tracked = filled(structure)
    leaves = [leaf.requires_grad_() for leaf in differentiable(tracked)]
    gradients = torch.autograd.grad(function(*values.with_tensors(tracked, torch.clone)), leaves)
    expected = [g.coalesce().values() if g.is_sparse else as_real(g) for g in gradients]
    torch.testing.assert_close(list(found), expected)
    torch.testing.assert_close(
        fingerprint.nudged(problem.inputs, problem.precision, 1),
        problem.inputs,
        rtol=1e-5,
        atol=0,
    )


@given(STRUCTURES)
def test_every_output_that_can_have_a_derivative_is_kept(structure):
    output = filled(structure)
    assume(differentiable(output))
    expected = [as_real(leaf.detach().to_dense()) for leaf in differentiable(output)]
    torch.testing.assert_close(list(Problem(lambda _: output, torch.ones(1), 0).outputs), expected)


@given(STRUCTURES)
def test_every_tensor_is_placed_and_the_structure_is_kept(structure):
    inputs = [filled(structure)]
    placed = values.placed(None, inputs, torch.device("meta"))
    assert tree_flatten(placed)[1] == tree_flatten(inputs)[1]
    assert all(tensor.is_meta for tensor in values.tensors(placed))


def test_a_getter_that_used_the_device_keeps_its_lengths_on_the_cpu():
    inputs = [torch.ones(2, device="meta"), torch.ones(2), torch.tensor([2])]
    placed = values.placed(None, inputs, torch.device("meta"))
    assert [tensor.is_meta for tensor in placed] == [True, True, False]


def test_float64_reaches_complex_inputs_too():
    inputs = [torch.ones(1, dtype=dtype) for dtype in (torch.float32, torch.complex64, torch.int32)]
    dtypes = [Precision(torch.float64).cast(tensor).dtype for tensor in inputs]
    assert dtypes == [torch.float64, torch.complex128, torch.int32]
