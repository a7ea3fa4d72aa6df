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
    )
}


@dataclass(frozen=True)
class Form:
    source: str
    """Defines `f` and `x` from the user's `function` and `inputs`."""
    subject: str
    """What `x` is, in words."""
    signature: str
    is_tuple: bool
    """Whether `x` is a tuple of tensors, which `f` takes one by one."""
    input_elements: int
    output_tensors: int
    output_elements: int
    is_scalar: bool
    samples: int
    """If not 0, the source also defines `samples` and `loss_of`."""
    element_bytes: int
    epsilon: float
    can_materialize: bool = True
    """Whether torch.autograd.grad has `materialize_grads`, as from torch 2.1."""
    is_random: bool = False
    complex_inputs: Sequence[int] = ()
    complex_outputs: Sequence[int] = ()
    """Which tensors of `x`, and of `f`'s value, stand for complex ones along their last axis."""
