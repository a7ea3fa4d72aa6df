"""Every way to get a derivative, as the code that is both timed and printed."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, product

from autograd_bench.plan.tasks import Api
from autograd_bench.plan.wants import WANTS, Form, Want

_CHUNKS = (8, 64, 512)
# For one output, forward mode makes a pass for each input. With more it only fills the memory.
_MOST_INPUTS_FOR_FORWARD_MODE = 1000
_FUNCTIONAL = "torch.autograd.functional"


@dataclass(frozen=True)
class Strategy:
    name: str
    api: Api
    code: str
    """Defines one function, named after what is wanted."""
    arguments: tuple[str, ...]
    least_bytes: int = 0
    """A lower bound on its peak memory."""
    backend: str | None = None
    """Of torch.compile."""

    @property
    def uses_forward_mode(self) -> bool:
        return bool(re.search(r"func\.jvp|jacfwd|forward_ad|forward-mode", self.code))

    def compiled(self, backend: str) -> Strategy:
        return replace(self, name=f"compile({self.name})", backend=backend)


@dataclass(frozen=True)
class _Way:
    name: str
    body: str
    passes: int = 1
    """Through the function, whether in a loop or side by side."""
    basis: int = 0
    """The elements of the unit vectors that it holds at once."""
    by_sample: bool = False


class _Words:
    """How code speaks of `x`, which is one tensor or a tuple of them."""

    def __init__(self, form: Form) -> None:
        self.form, self._is_tuple = form, form.is_tuple
        self.args, self.xs, self.vs = ("*x", "x", "v") if form.is_tuple else ("x", "(x,)", "(v,)")
        self.argnums = ", argnums=tuple(range(len(x)))" if form.is_tuple else ""
        self.only = "" if form.is_tuple else "[0]"
        """Unpacks a result that torch gives as a tuple even for one tensor."""
        self.zeros = ", materialize_grads=True" if form.is_tuple and form.can_materialize else ""
        """Has torch.autograd.grad give zeros for a tensor that goes unused, as the others do."""
        self.track = f"x = {self.each('{t}.detach().requires_grad_()')}"
        self.duals = (
            "*map(forward_ad.make_dual, x, v)" if form.is_tuple else "forward_ad.make_dual(x, v)"
        )

    def each(self, expression: str, parts: str = "", whole: str = "") -> str:
        """The expression for each `{t}` in x, and `{part}` of `parts`; for one tensor, `whole`."""
        if not self._is_tuple:
            return expression.format(t="x", part=whole or parts)
        loop = f"part, t in zip({parts}, x)" if parts else "t in x"
        return f"tuple({expression.format(t='t', part='part')} for {loop})"

    def transform(self, name: str, function: str = "f", options: str = "") -> str:
        return f"torch.func.{name}({function}{self.argnums}{options})"

    def applied(self, name: str, function: str = "f", options: str = "") -> str:
        return f"return {self.transform(name, function, options)}({self.args})"


def _tangents(name: str, is_tuple: bool) -> str:
    if is_tuple:
        return f"tuple(forward_ad.unpack_dual(t).tangent for t in {name})"
    return f"forward_ad.unpack_dual({name}).tangent"


def _chunks(count: int) -> list[int]:
    return [size for size in _CHUNKS if size < count]


def _gradients(w: _Words) -> Iterator[_Way]:
    inputs = w.form.input_elements
    yield _Way(
        "autograd.grad", f"{w.track}\nreturn torch.autograd.grad(f({w.args}), x{w.zeros}){w.only}"
    )
    yield _Way("functional.vjp", f"return {_FUNCTIONAL}.vjp(f, x)[1]")
    yield _Way("functional.jacobian", f"return {_FUNCTIONAL}.jacobian(f, x)")
    yield _Way("grad", w.applied("grad"))
    yield _Way(
        "vjp",
        f"y, pullback = torch.func.vjp(f, {w.args})\nreturn pullback(torch.ones_like(y)){w.only}",
    )
    yield _Way("jacrev", w.applied("jacrev"))
    if inputs <= _MOST_INPUTS_FOR_FORWARD_MODE:
        yield _Way("jacfwd", w.applied("jacfwd"), inputs, inputs**2)


def _jvps(w: _Words) -> Iterator[_Way]:
    several = w.form.output_tensors > 1
    yield _Way("jvp", f"return torch.func.jvp(f, {w.xs}, {w.vs})[1]")
    yield _Way(
        "forward_ad",
        f"with forward_ad.dual_level():\n    y = f({w.duals})\n"
        f"    return {_tangents('y', several)}",
    )
    yield _Way("functional.jvp", f"return {_FUNCTIONAL}.jvp(f, x, v)[1]")
    dummy = "torch.zeros_like({}, requires_grad=True)"
    yield _Way(
        "autograd.grad twice",
        f"{w.track}\ny = f({w.args})\n"
        f"u = {'[' + dummy.format('t') + ' for t in y]' if several else dummy.format('y')}\n"
        "pulled_back = torch.autograd.grad(y, x, u, create_graph=True)\n"
        f"return torch.autograd.grad(pulled_back, u, v){'' if several else '[0]'}",
    )


def _hvps(w: _Words) -> Iterator[_Way]:
    inputs, gradient = w.form.input_elements, w.transform("grad")
    yield _Way(
        "autograd.grad twice",
        f"{w.track}\ngradient = torch.autograd.grad(f({w.args}), x, create_graph=True{w.zeros})\n"
        f"return torch.autograd.grad(gradient, x, v{w.zeros}){w.only}",
    )
    yield _Way("functional.vhp", f"return {_FUNCTIONAL}.vhp(f, x, v)[1]")
    yield _Way("functional.hvp", f"return {_FUNCTIONAL}.hvp(f, x, v)[1]")
    yield _Way(
        "forward_ad over autograd.grad",
        f"{w.track}\nwith forward_ad.dual_level():\n"
        f"    gradient = torch.autograd.grad(f({w.duals}), x, create_graph=True){w.only}\n"
        f"    return {_tangents('gradient', w.form.is_tuple)}",
    )
    yield _Way("jvp(grad)", f"return torch.func.jvp({gradient}, {w.xs}, {w.vs})[1]")
    yield _Way("vjp(grad)", f"return torch.func.vjp({gradient}, {w.args})[1](v){w.only}")
    slope = f"def slope({w.args}):\n    return torch.func.jvp(f, {w.xs}, {w.vs})[1]\n"
    yield _Way("grad(jvp)", slope + w.applied("grad", "slope"))
    if inputs <= _MOST_INPUTS_FOR_FORWARD_MODE:
        yield _Way("jacfwd(jvp)", slope + w.applied("jacfwd", "slope"), inputs, inputs**2)


def _by_rows(w: _Words, y: str, rows: int) -> Iterator[_Way]:
    """The Jacobian of one tensor, by backward passes."""
    start = f"{w.track}\ny = {y}\n"
    yield _Way(
        "autograd.grad batched",
        f"{start}basis = torch.eye(y.numel(), dtype=y.dtype, device=y.device).view(-1, *y.shape)\n"
        f"rows = torch.autograd.grad(y, x, basis, is_grads_batched=True){w.only}\n"
        f"return {w.each('{part}.reshape(y.shape + {t}.shape)', 'rows')}",
        rows,
        rows**2,
    )
    yield _Way(
        "autograd.grad loop",
        f"{start}flat = y.flatten()\n"
        f"rows = [torch.autograd.grad(flat[i], x, retain_graph=True{w.zeros}){w.only} "
        "for i in range(len(flat))]\n"
        f"return {w.each('torch.stack({part}).view(y.shape + {t}.shape)', 'zip(*rows)', 'rows')}",
        rows,
    )


def _by_columns(w: _Words, name: str, function: str) -> Iterator[_Way]:
    """The Jacobian of one tensor in forward mode, in chunks, which jacfwd itself cannot do."""
    inputs, like = w.form.input_elements, "x[0]" if w.form.is_tuple else "x"
    sizes = "sizes = [t.numel() for t in x]\n" if w.form.is_tuple else ""
    start = (
        f"{sizes}basis = torch.eye({'sum(sizes)' if w.form.is_tuple else 'x.numel()'}, "
        f"dtype={like}.dtype, device={like}.device)\n"
        f"def column(v):\n    v = {w.each('{part}.view_as({t})', 'v.split(sizes)', 'v')}\n"
        f"    return torch.func.jvp({function}, {w.xs}, {w.vs})[1]\n"
    )
    shaped = "{part}.reshape(columns.shape[:-1] + {t}.shape)"
    end = f"\nreturn {w.each(shaped, 'columns.split(sizes, -1)', 'columns')}"
    for size in _chunks(inputs):
        columns = f"columns = torch.func.vmap(column, out_dims=-1, chunk_size={size})(basis)"
        yield _Way(f"{name} in chunks of {size}", start + columns + end, inputs, inputs**2)
    columns = "columns = torch.stack([column(v) for v in basis], -1)"
    yield _Way(f"{name} loop", start + columns + end, inputs, inputs**2)


def _forward_jacobians(w: _Words) -> Iterator[_Way]:
    inputs = w.form.input_elements
    yield _Way("jacfwd", w.applied("jacfwd"), inputs, inputs**2)
    yield _Way(
        "functional.jacobian vectorized forward-mode",
        f'return {_FUNCTIONAL}.jacobian(f, x, vectorize=True, strategy="forward-mode")',
        inputs,
        inputs**2,
    )
    if w.form.output_tensors == 1:
        yield from _by_columns(w, "jacfwd", "f")


def _reverse_jacobians(w: _Words) -> Iterator[_Way]:
    rows = w.form.output_elements
    yield _Way("jacrev", w.applied("jacrev"), rows, rows**2)
    yield _Way(
        "functional.jacobian vectorized reverse-mode",
        f"return {_FUNCTIONAL}.jacobian(f, x, vectorize=True)",
        rows,
        rows**2,
    )
    for size in _chunks(rows):
        code = w.applied("jacrev", options=f", chunk_size={size}")
        yield _Way(f"jacrev in chunks of {size}", code, rows, size * rows)
    if w.form.output_tensors == 1:
        yield from _by_rows(w, f"f({w.args})", rows)
    yield _Way("functional.jacobian loop", f"return {_FUNCTIONAL}.jacobian(f, x)", rows)


def _jacobians(w: _Words) -> Iterator[_Way]:
    yield from _reverse_jacobians(w)
    yield from _forward_jacobians(w)


def _hessians(w: _Words) -> Iterator[_Way]:
    inputs, outputs = w.form.input_elements, w.form.output_elements
    inner = {"jacrev": outputs, "jacfwd": inputs}
    for first, outer in product({"grad": 1} | inner if w.form.is_scalar else inner, inner):
        width = inputs if outer == "jacfwd" else inputs * outputs
        passes = width * inner.get(first, 1)
        yield _Way(f"{outer}({first})", w.applied(outer, w.transform(first)), passes, width**2)
    first = "grad" if w.form.is_scalar else "jacrev"
    rows = inputs * outputs
    for size in _chunks(rows):
        code = w.applied("jacrev", w.transform(first), f", chunk_size={size}")
        yield _Way(f"jacrev({first}) in chunks of {size}", code, rows * outputs, size * rows)
    if not w.form.is_scalar:
        return
    if not w.form.is_tuple:
        yield from _by_columns(w, "jacfwd(grad)", "torch.func.grad(f)")
        yield from _by_rows(w, "torch.autograd.grad(f(x), x, create_graph=True)[0]", inputs)
    for mode in ("reverse-mode", "forward-mode"):
        yield _Way(
            f"functional.hessian vectorized {mode}",
            f'return {_FUNCTIONAL}.hessian(f, x, vectorize=True, outer_jacobian_strategy="{mode}")',
            inputs,
            inputs**2,
        )
    yield _Way("functional.hessian loop", f"return {_FUNCTIONAL}.hessian(f, x)", inputs)


def _per_sample_gradients(w: _Words) -> Iterator[_Way]:
    if count := w.form.samples:
        one = f"def gradient(sample):\n    {w.applied('grad', 'loss_of(sample)')}\n"
        yield _Way("vmap(grad)", f"{one}return torch.func.vmap(gradient)(samples)", by_sample=True)
        for size in _chunks(count):
            code = f"{one}return torch.func.vmap(gradient, chunk_size={size})(samples)"
            yield _Way(f"vmap(grad) in chunks of {size}", code, by_sample=True)
        stacked = "tuple(map(torch.stack, zip(*rows)))" if w.form.is_tuple else "torch.stack(rows)"
        yield _Way(
            "autograd.grad by sample",
            f"{w.track}\nrows = [torch.autograd.grad(loss_of(sample)({w.args}), x{w.zeros})"
            f"{w.only} for sample in zip(*samples)]\n"
            f"return {stacked}",
            by_sample=True,
        )
    if w.form.output_elements > 1:
        yield from _reverse_jacobians(w)
        if w.form.input_elements <= _MOST_INPUTS_FOR_FORWARD_MODE:
            yield from _forward_jacobians(w)


_WAYS = {
    "gradient": _gradients,
    "jvp": _jvps,
    "hvp": _hvps,
    "jacobian": _jacobians,
    "hessian": _hessians,
    "per-sample-gradients": _per_sample_gradients,
}


def strategies(want: str, form: Form) -> list[Strategy]:
    """The likeliest to be quick come first: they set the time that the others are allowed."""
    ways = sorted(_WAYS[want](_Words(form)), key=lambda way: way.passes)
    return [_strategy(want, form, way) for way in ways]


def _with_result_detached(body: str, want: Want, form: Form) -> str:
    start, _, result = body.rpartition("return ")
    depth = (form.output_tensors > 1) + form.is_tuple * (want.order - want.has_vector)
    names = [*("t", "row", "rows")[:depth], result]
    detached = f"{names[0]}.detach()"
    for part, whole in pairwise(names):
        detached = f"tuple({detached} for {part} in {whole})"
    return f"{start}return {detached}"


def _strategy(name: str, form: Form, way: _Way) -> Strategy:
    want = WANTS[name]
    api: Api = "func" if "torch.func." in way.body else "autograd"
    arguments = ("f", "x", "v") if want.has_vector else ("f", "x")
    if way.by_sample:
        arguments = ("loss_of", "x", "samples")
    # These record a graph of their result, wherever the function has parameters of its own.
    records = api == "func" or "forward" in way.body
    needs_no_graph, body = records and want.order == 1, way.body
    if records and want.order == 2:  # under no_grad, some backward formulas have no derivative
        body = _with_result_detached(body, want, form)
    code = (
        ("from torch.autograd import forward_ad\n\n" if "forward_ad" in way.body else "")
        + ("@torch.no_grad()\n" if needs_no_graph else "")
        + f"def {want.function_name}({', '.join(arguments)}):\n"
        + textwrap.indent(body, "    ")
    )
    rows = form.samples or form.output_elements
    result = rows * form.input_elements ** (want.order - want.has_vector)
    return Strategy(way.name, api, code, arguments, (result + way.basis) * form.element_bytes)
