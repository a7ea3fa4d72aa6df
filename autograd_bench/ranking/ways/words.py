"""A way to get a derivative, and the phrases that its code is made of."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_bench.plan.wants import Form

# For one output, forward mode makes a pass for each input. With more it only fills the memory.
_MOST_INPUTS_FOR_FORWARD_MODE = 1000
FUNCTIONAL = "torch.autograd.functional"


@dataclass(frozen=True)
class Way:
    """The body of one strategy's function, with a guess at what it costs."""

    name: str
    body: str
    passes: int = 1
    """The number of passes through the function, whether in a loop or side by side."""
    basis: int = 0
    """The elements of the unit vectors that it holds at once."""
    by_sample: bool = False
    has_set_up: bool = False
    """Whether it is a set-up for one point, which returns a function of `v`."""
    needs_grad_mode: bool | None = None
    """Whether the code would be wrong under no_grad.

    By default, that is so for a second derivative.
    """


class Words:
    """How code speaks of `x`, which is one tensor or a tuple of them."""

    def __init__(self, form: Form, chunk_sizes: Sequence[int]) -> None:
        self.form, self._is_tuple, self._chunk_sizes = form, form.is_tuple, chunk_sizes
        self.keep = ", create_graph=True" if form.trains else ""
        """The argument that lets a backward pass go through the result."""
        self.functional_modes = ["reverse-mode", *([] if form.trains else ["forward-mode"])]
        """The modes of torch.autograd.functional, whose forward mode refuses create_graph."""
        self.has_few_inputs = form.input_elements <= _MOST_INPUTS_FOR_FORWARD_MODE
        self.args, self.xs, self.vs = ("*x", "x", "v") if form.is_tuple else ("x", "(x,)", "(v,)")
        self.spread_v = "*v" if form.is_tuple else "v"
        self.argnums = ", argnums=tuple(range(len(x)))" if form.is_tuple else ""
        self.only = "" if form.is_tuple else "[0]"
        """The code that unpacks a result that torch gives as a tuple even for one tensor."""
        self.zeros = ", materialize_grads=True" if form.is_tuple and form.can_materialize else ""
        """The argument that makes torch.autograd.grad give zeros for an unused tensor."""
        tracked = self.each("{t}.detach().requires_grad_()")
        self.track = "" if form.trains == "x" else f"x = {tracked}\n"
        self.duals = (
            "*map(forward_ad.make_dual, x, v)" if form.is_tuple else "forward_ad.make_dual(x, v)"
        )

    def chunks(self, count: int) -> list[int]:
        """Return the chunk sizes that are smaller than this count."""
        return [size for size in self._chunk_sizes if size < count]

    def chunked(self, name: str, count: int) -> Iterator[tuple[str, str]]:
        """List the names and options for doing everything at once, and for each size of chunk."""
        yield name, ""
        for size in self.chunks(count):
            yield f"{name} in chunks of {size}", f", chunk_size={size}"

    def each(self, expression: str, parts: str = "", whole: str = "") -> str:
        """Write an expression over each `{t}` of x and `{part}` of `parts`; `whole` if x is one."""
        if not self._is_tuple:
            return expression.format(t="x", part=whole or parts)
        loop = f"part, t in zip({parts}, x)" if parts else "t in x"
        return f"tuple({expression.format(t='t', part='part')} for {loop})"

    def jvp(self, function: str = "f") -> str:
        return f"torch.func.jvp({function}, {self.xs}, {self.vs})"

    def vjp(self, function: str = "f") -> str:
        return f"torch.func.vjp({function}, {self.args})"

    def transform(self, name: str, function: str = "f", options: str = "") -> str:
        """Write a torch.func transform of a function, with respect to all of `x`."""
        return f"torch.func.{name}({function}{self.argnums}{options})"

    def applied(self, name: str, function: str = "f", options: str = "") -> str:
        """Write the line that returns such a transform's value at `x`."""
        return f"return {self.transform(name, function, options)}({self.args})"


def tangents_code(name: str, is_tuple: bool) -> str:
    if is_tuple:
        return f"tuple(forward_ad.unpack_dual(t).tangent for t in {name})"
    return f"forward_ad.unpack_dual({name}).tangent"


def function_code(signature: str, body: str) -> str:
    return f"def {signature}:\n{textwrap.indent(body, '    ')}\n"
