"""What `rank` can be asked for, and the facts about a function that decide how to get it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence


@dataclass(frozen=True)
class Want:
    name: str
    order: int
    needs_scalar: bool = False
    has_vector: bool = False
    """Whether the last derivative is taken along a given vector `v`."""
    by_sample: bool = False
    uses_batch: bool = False
    """Whether a function that maps each row of its input to a row of its output is treated so."""
    is_gram: bool = False
    """Whether it is a product of the Jacobian with itself."""

    @property
    def function_name(self) -> str:
        return "fastest_" + self.name.replace("-", "_")


WANTS = {
    want.name: want
    for want in (
        Want("gradient", 1, needs_scalar=True),
        Want("jvp", 1, has_vector=True),
        Want("hvp", 2, needs_scalar=True, has_vector=True),
        Want("jacobian", 1),
        Want("hessian", 2),
        Want("per-sample-gradients", 1, by_sample=True),
        Want("batched-jacobian", 1, uses_batch=True),
        Want("hessian-diagonal", 2, uses_batch=True),
        Want("laplacian", 2, uses_batch=True),
        Want("ntk", 1, is_gram=True),
        Want("gauss-newton", 1, has_vector=True, is_gram=True),
    )
}

LOSS_OF_ONE = "result.square().mean()"
LOSS_OF_SEVERAL = "sum(t.square().mean() for t in torch.utils._pytree.tree_flatten(result)[0])"
"""The loss that `--then-backward` differentiates."""


@dataclass(frozen=True)
class Form:
    source: str
    """The code that defines `f` and `x` from the user's `function` and `inputs`."""
    subject: str
    """A description of `x` in words."""
    signature: str
    is_tuple: bool
    """Whether `x` is a tuple of tensors, which `f` takes one by one."""
    input_elements: int
    output_tensors: int
    output_elements: int
    is_scalar: bool
    samples: int
    """The number of samples.

    If it is not 0, the source also defines `samples`, and `loss_of` or `output_of`.
    """
    element_bytes: int
    epsilon: float
    can_materialize: bool = True
    """Whether torch.autograd.grad has `materialize_grads`, as from torch 2.1."""
    is_random: bool = False
    complex_inputs: Sequence[int] = ()
    complex_outputs: Sequence[int] = ()
    """The tensors of `x` and of `f`'s value that stand for complex ones along their last axis."""
    input_dims: int = 1
    """The number of dimensions of the first tensor of `x`."""
    output_shape: Sequence[int] = ()
    """The shape of the first output."""
    batch: int = 0
    """The number of independent rows in `x` and in the output, or 0 if there is no batch."""
    takes_one_row: bool = False
    """Whether a batch of one gives that row's output."""
    trains: str | None = None
    """What a backward pass through the result reaches: "x", or the function's "parameters"."""
    has_sdpa_kernel: bool = True
    """Whether torch.nn.attention is there, as from torch 2.3."""
