"""A strategy: a way to get a derivative, as the code that is both timed and printed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from autograd_bench.plan.remedies import Remedy
from autograd_bench.plan.tasks import Api
from autograd_bench.plan.wants import WANTS, Form, Want
from autograd_bench.ranking.ways import matrices, pointwise, products
from autograd_bench.ranking.ways.words import Way, Words, function_code

_CHUNK_SIZES = (8, 64, 512)
_WAYS = {
    "gradient": products.gradients,
    "jvp": products.jvps,
    "hvp": products.hvps,
    "gauss-newton": products.gauss_newton_products,
    "jacobian": matrices.jacobians,
    "hessian": matrices.hessians,
    "per-sample-gradients": matrices.per_sample_gradients,
    "ntk": matrices.kernels,
    "batched-jacobian": pointwise.batched_jacobians,
    "hessian-diagonal": pointwise.hessian_diagonals,
    "laplacian": pointwise.laplacians,
}


@dataclass(frozen=True)
class Strategy:
    name: str
    api: Api
    code: str
    """The code: its imports, an empty line, and one function named after what is wanted."""
    arguments: tuple[str, ...]
    least_bytes: int = 0
    """A lower bound on its peak memory."""
    backend: str | None = None
    """The backend of torch.compile, if the strategy is compiled."""
    has_set_up: bool = False
    """Whether the function is a set-up for one point, which returns the product with a vector."""
    remedies: tuple[Remedy, ...] = ()

    @property
    def uses_forward_mode(self) -> bool:
        return bool(re.search(r"func\.jvp|jacfwd|forward_ad|forward-mode|linearize", self.code))

    def compiled(self, backend: str) -> Strategy:
        return replace(self, name=f"compile({self.name})", backend=backend)

    def with_remedy(self, remedy: Remedy, form: Form) -> Strategy:
        imports, gap, definition = self.code.rpartition("\n\n")
        if "torch.nn.attention" in (context := remedy.context_for(form)):
            imports, gap = f"import torch.nn.attention\n{imports}".rstrip(), "\n\n"
        return replace(
            self,
            name=f"{self.name} {'and' if self.remedies else 'with'} {remedy.name}",
            code=f"{imports}{gap}@{context}\n{definition}",
            remedies=(*self.remedies, remedy),
        )


def strategies(want: str, form: Form, chunk_sizes: Sequence[int] = _CHUNK_SIZES) -> list[Strategy]:
    """List the strategies with the likely winners first, as they set the others' time limit."""
    ways = sorted(
        _WAYS[want](Words(form, chunk_sizes)), key=lambda way: (way.has_set_up, way.passes)
    )
    # Training moves the point at each step, and a random function has no one derivative to keep.
    may_keep = not (form.trains or form.is_random)
    return [_as_strategy(WANTS[want], form, way) for way in ways if may_keep or not way.has_set_up]


def depth_of(want: Want, form: Form) -> int:
    """Return how many tuples lie around each tensor of the result."""
    if want.name in ("laplacian", "ntk"):
        return 0
    if want.uses_batch or want.is_gram or want.needs_scalar:
        return int(form.is_tuple)
    return (form.output_tensors > 1) + form.is_tuple * (want.order - want.has_vector)


def _elements_of(want: Want, form: Form) -> int:
    """Return the number of elements in the result."""
    inputs, outputs = form.input_elements, form.output_elements
    if want.is_gram:
        return inputs if want.has_vector else outputs**2
    if want.uses_batch:
        return outputs if want.name == "laplacian" else outputs * inputs // max(1, form.batch)
    return int((form.samples or outputs) * inputs ** (want.order - want.has_vector))


def _with_result_detached(body: str, depth: int) -> str:
    start, _, result = body.rpartition("return ")
    names = [*("t", "row", "rows")[:depth], result]
    detached = f"{names[0]}.detach()"
    for part, whole in pairwise(names):
        detached = f"tuple({detached} for {part} in {whole})"
    return f"{start}return {detached}"


def _as_strategy(want: Want, form: Form, way: Way) -> Strategy:
    """Wrap a way's body in a function, which keeps no graph unless it is to be trained through."""
    api: Api = "func" if "torch.func." in way.body else "autograd"
    arguments = ("f", "x", "v") if want.has_vector and not way.has_set_up else ("f", "x")
    if way.by_sample:
        arguments = ("output_of" if want.is_gram else "loss_of", "x", "samples")
    body, decorator = way.body, ""
    # These record a graph of their result, wherever the function has parameters of its own.
    if (api == "func" or "forward" in way.body) and not (form.trains or way.has_set_up):
        # Under no_grad, some backward formulas have no derivative.
        if want.order == 2 if way.needs_grad_mode is None else way.needs_grad_mode:
            body = _with_result_detached(body, depth_of(want, form))
        else:
            decorator = "@torch.no_grad()\n"
    imports = "from torch.autograd import forward_ad\n\n" if "forward_ad" in way.body else ""
    code = (
        imports + decorator + function_code(f"{want.function_name}({', '.join(arguments)})", body)
    )
    least_bytes = (_elements_of(want, form) + way.basis) * form.element_bytes
    return Strategy(way.name, api, code.rstrip(), arguments, least_bytes, has_set_up=way.has_set_up)
