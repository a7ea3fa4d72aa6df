"""Derivatives at each point of a batch: Jacobians, Hessians' diagonals and Laplacians.

The rows of a batch do not interact. So one pass back from their sum, or one pass forward from a
shift of them all, serves every row. Without a batch there is one point.

Each way is written for `x` as a vector, or as a matrix with a point in each row. Its last line
gives the output's shape, and then one axis for the point's coordinates.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autograd_bench.ranking.ways.words import FUNCTIONAL, Way, Words, function_code

_PACKING_A_BATCH = """function, parts = f, {xs}
sizes = [t[0].numel() for t in parts]
x = torch.cat([t.reshape(len(t), -1) for t in parts], 1)
def f(x):
    return function(*(c.reshape(-1, *t.shape[1:]) for c, t in zip(x.split(sizes, 1), parts)))
"""
_PACKING_A_POINT = """function, parts = f, {xs}
sizes = [t.numel() for t in parts]
x = torch.cat([t.flatten() for t in parts])
def f(x):
    return function(*(c.view(t.shape) for c, t in zip(x.split(sizes), parts)))
"""
_UNITS = "torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)"


class _Points:
    def __init__(self, w: Words) -> None:
        form = w.form
        self.words, self.keep, self.batch = w, w.keep, form.batch
        self.coordinates = form.input_elements // max(1, form.batch)
        self.channels = form.output_elements // max(1, form.batch)
        self.track = "" if form.trains == "x" else "x = x.detach().requires_grad_()\n"
        self.is_one = self.channels == 1
        """Whether a point has one value. Ways may then leave out the output's axes of length 1."""
        self.reverse = "grad" if self.is_one else "jacrev"
        summed = "f(x).sum()" if self.is_one else "f(x).sum(0)" if form.batch else "f(x)"
        self.total = function_code("total(x)", f"return {summed}")
        row = "f(point[None]).sum()" if self.is_one else "f(point[None])[0]"
        self.one = function_code("of_one(point)", f"return {row}")

    def at_each(self, name: str, transform: str, in_chunks: bool) -> Iterator[tuple[str, str]]:
        """List the names and code that apply a transform of the function `{}` at each point."""
        if not self.batch:
            yield name, f"return {transform.format('f')}(x)"
            return
        of_one = transform.format("of_one")
        for whole, option in self.words.chunked(f"vmap({name})", self.batch if in_chunks else 0):
            yield whole, f"{self.one}return torch.func.vmap({of_one}{option})(x)"

    def finished(self, way: Way, is_summed: bool = False) -> Way:
        """Write code that gives a result the form in which the inputs were given."""
        form, (start, _, result) = self.words.form, way.body.rpartition("return ")
        if self.batch and self.is_one and len(form.output_shape) > 1:
            shape = ["len(x)", *map(str, form.output_shape[1:]), *([] if is_summed else ["-1"])]
            result += f".reshape({', '.join(shape)})"
        if not form.is_tuple and form.input_dims == 1 + bool(self.batch):
            return replace(way, body=f"{start}return {result}")
        packing = (_PACKING_A_BATCH if self.batch else _PACKING_A_POINT).format(xs=self.words.xs)
        if not is_summed:
            start += f"result = {result}\n"
            shaped = f"c.reshape(result.shape[:-1] + t.shape{'[1:]' if self.batch else ''})"
            blocks = f"tuple({shaped} for c, t in zip(result.split(sizes, -1), parts))"
            result = blocks + self.words.only
        return replace(way, body=f"{packing}{start}return {result}")


def batched_jacobians(w: Words) -> Iterator[Way]:
    points = _Points(w)
    return (points.finished(way) for way in _jacobians(points))


def _jacobians(p: _Points) -> Iterator[Way]:
    """Yield the ways to compute the Jacobian at each point of a batch."""
    back, forth = p.channels, p.coordinates
    in_order = "" if p.is_one else ".movedim(-2, 0)"
    if p.words.form.takes_one_row:
        for inner, passes in ((p.reverse, back), ("jacfwd", forth)):
            in_chunks = passes <= min(back, forth)
            for name, code in p.at_each(inner, f"torch.func.{inner}({{}})", in_chunks):
                yield Way(name, code, passes)
    for name, option in p.words.chunked(f"{p.reverse} of the sum", back):
        yield Way(name, f"{p.total}return torch.func.{p.reverse}(total{option})(x){in_order}", back)
    shifted = "torch.func.jacfwd(lambda shift: f(x + shift))(torch.zeros_like(x[0]))"
    yield Way("jacfwd of a shift", f"return {shifted}", forth, forth**2)
    if p.is_one:
        code = f"{p.track}return torch.autograd.grad(f(x).sum(), x{p.keep})[0]"
        yield Way("autograd.grad of the sum", code)
        return
    start = f"{p.track}y = f(x)\nsums = y.sum(0).flatten()\n"
    yield Way(
        "autograd.grad batched",
        f"{start}basis = torch.eye(len(sums), dtype=y.dtype, device=y.device)\n"
        f"rows = torch.autograd.grad(sums, x, basis, is_grads_batched=True{p.keep})[0]\n"
        "return rows.movedim(0, 1).reshape(*y.shape, -1)",
        back,
        back**2,
    )
    yield Way(
        "autograd.grad loop",
        f"{start}rows = [torch.autograd.grad(s, x, retain_graph=True{p.keep})[0] for s in sums]\n"
        "return torch.stack(rows, 1).view(*y.shape, -1)",
        back,
    )
    code = f"{p.total}return {FUNCTIONAL}.jacobian(total, x, vectorize=True{p.keep}){in_order}"
    yield Way("functional.jacobian of the sum", code, back, back**2)


def hessian_diagonals(w: Words) -> Iterator[Way]:
    points = _Points(w)
    return (points.finished(way) for way in _curvatures(points, ""))


def laplacians(w: Words) -> Iterator[Way]:
    points = _Points(w)
    return (points.finished(way, is_summed=True) for way in _curvatures(points, ".sum(-1)"))


def _curvatures(p: _Points, end: str) -> Iterator[Way]:
    """Write the ways to compute a Hessian's diagonal, with `end` applied to it."""
    yield from _by_backward_passes(p, end)
    yield from _by_coordinates(p, end)
    if p.batch and not p.words.form.takes_one_row:
        return
    count, diagonal = p.coordinates, f".diagonal(dim1=-2, dim2=-1){end}"
    for outer, inner in (("jacfwd", p.reverse), ("jacrev", p.reverse), ("jacfwd", "jacfwd")):
        passes = count * (count if inner == "jacfwd" else p.channels)
        held = max(1, p.batch) * p.channels * count**2
        hessian = f"torch.func.{outer}(torch.func.{inner}({{}}))"
        is_first = (outer, inner) == ("jacfwd", p.reverse)
        for name, code in p.at_each(f"{outer}({inner})", hessian, in_chunks=is_first):
            yield Way(name, code + diagonal, passes, held, needs_grad_mode=inner == "jacrev")


def _by_backward_passes(p: _Points, end: str) -> Iterator[Way]:
    """Yield the ways to a Hessian's diagonal that use autograd.grad alone."""
    count = p.coordinates
    second = f"torch.autograd.grad(gradient[..., i].sum(), x, retain_graph=True{p.keep})[0][..., i]"
    each = "for i in range(x.shape[-1])"
    # A slice would keep its whole gradient alive.
    loop = f"sum({second} {each})" if end else f"torch.stack([{second}.clone() {each}], -1)"
    basis = f"{_UNITS}[:, None].expand(-1, *x.shape)" if p.batch else _UNITS
    again = p.keep or ("" if p.is_one else ", retain_graph=True")
    batched = (
        f"basis = {basis}\n"
        f"rows = torch.autograd.grad(gradient, x, basis, is_grads_batched=True{again})[0]\n"
        f"return rows.diagonal(dim1=0, dim2=-1){end}"
    )
    for name, rest, held in (("loop", f"return {loop}", 0), ("batched", batched, count**2)):
        one_gradient = f"gradient = torch.autograd.grad(y.sum(), x, create_graph=True)[0]\n{rest}"
        if not p.is_one:
            axis = int(bool(p.batch))
            one_gradient = function_code("of_one(y)", one_gradient) + (
                f"channels = y.flatten({axis}).unbind({axis})\n"
                f"stacked = torch.stack([of_one(channel) for channel in channels], {axis})\n"
                f"return stacked.reshape({'y.shape' if end else '*y.shape, -1'})"
            )
        code = f"{p.track}y = f(x)\n{one_gradient}"
        yield Way(f"autograd.grad {name}", code, count * p.channels, held)


def _by_coordinates(p: _Points, end: str) -> Iterator[Way]:
    """Write code for the second derivative along each axis in turn, which holds no Hessian."""
    forward = "torch.func.jvp(lambda x: torch.func.jvp(f, (x,), (v,))[1], (x,), (v,))[1]"
    ways = {"jvp(jvp)": ("", forward)}
    if p.is_one:
        gradient = "torch.func.grad(total)"
        ways["jvp(grad)"] = p.total, f"(torch.func.jvp({gradient}, (x,), (v,))[1] * v).sum(-1)"
        kept = f"{p.total}pullback = torch.func.vjp({gradient}, x)[1]\n"
        ways["vjp(grad)"] = kept, "(pullback(v)[0] * v).sum(-1)"
    for name, (set_up, second) in ways.items():
        along = function_code(
            "along(i)", f"v = (axes == i).to(x.dtype).expand_as(x)\nreturn {second}"
        )
        start = f"{set_up}axes = torch.arange(x.shape[-1], device=x.device)\n{along}"
        for whole, option in p.words.chunked(f"vmap({name})", p.coordinates):
            code = f"{start}return torch.func.vmap(along, out_dims=-1{option})(axes){end}"
            held = 0 if option else p.coordinates * p.words.form.input_elements
            yield Way(whole, code, p.coordinates, held, needs_grad_mode=False)
        code = f"{start}return torch.stack([along(i) for i in axes], -1){end}"
        yield Way(f"{name} loop", code, p.coordinates + 1, needs_grad_mode=False)
