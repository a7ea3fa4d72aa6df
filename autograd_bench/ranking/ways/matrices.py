"""Whole Jacobians and Hessians, per-sample gradients, and the neural tangent kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from autograd_bench.ranking.ways.words import FUNCTIONAL, Way, Words, function_code


def _by_rows(w: Words, y: str, rows: int) -> Iterator[Way]:
    """Write code for the Jacobian of one tensor, by backward passes."""
    start = f"{w.track}y = {y}\n"
    yield Way(
        "autograd.grad batched",
        f"{start}basis = torch.eye(y.numel(), dtype=y.dtype, device=y.device).view(-1, *y.shape)\n"
        f"rows = torch.autograd.grad(y, x, basis, is_grads_batched=True{w.keep}){w.only}\n"
        f"return {w.each('{part}.reshape(y.shape + {t}.shape)', 'rows')}",
        rows,
        rows**2,
    )
    yield Way(
        "autograd.grad loop",
        f"{start}flat = y.flatten()\n"
        f"rows = [torch.autograd.grad(flat[i], x, retain_graph=True{w.zeros}{w.keep}){w.only} "
        "for i in range(len(flat))]\n"
        f"return {w.each('torch.stack({part}).view(y.shape + {t}.shape)', 'zip(*rows)', 'rows')}",
        rows,
    )


def _by_columns(w: Words, name: str, function: str) -> Iterator[Way]:
    """Write code for one tensor's Jacobian in forward mode and in chunks, which jacfwd lacks."""
    inputs, like = w.form.input_elements, "x[0]" if w.form.is_tuple else "x"
    sizes = "sizes = [t.numel() for t in x]\n" if w.form.is_tuple else ""
    start = (
        f"{sizes}basis = torch.eye({'sum(sizes)' if w.form.is_tuple else 'x.numel()'}, "
        f"dtype={like}.dtype, device={like}.device)\n"
        f"def column(v):\n    v = {w.each('{part}.view_as({t})', 'v.split(sizes)', 'v')}\n"
        f"    return {w.jvp(function)}[1]\n"
    )
    shaped = "{part}.reshape(columns.shape[:-1] + {t}.shape)"
    end = f"\nreturn {w.each(shaped, 'columns.split(sizes, -1)', 'columns')}"
    for size in w.chunks(inputs):
        columns = f"columns = torch.func.vmap(column, out_dims=-1, chunk_size={size})(basis)"
        yield Way(f"{name} in chunks of {size}", start + columns + end, inputs, inputs**2)
    columns = "columns = torch.stack([column(v) for v in basis], -1)"
    yield Way(f"{name} loop", start + columns + end, inputs, inputs**2)


def _forward_jacobians(w: Words) -> Iterator[Way]:
    inputs = w.form.input_elements
    yield Way("jacfwd", w.applied("jacfwd"), inputs, inputs**2)
    if "forward-mode" in w.functional_modes:
        code = f'return {FUNCTIONAL}.jacobian(f, x, vectorize=True, strategy="forward-mode")'
        yield Way("functional.jacobian vectorized forward-mode", code, inputs, inputs**2)
    if w.form.output_tensors == 1:
        yield from _by_columns(w, "jacfwd", "f")


def _reverse_jacobians(w: Words) -> Iterator[Way]:
    """Yield the ways to compute a Jacobian by backward passes."""
    rows = w.form.output_elements
    yield Way("jacrev", w.applied("jacrev"), rows, rows**2)
    yield Way(
        "functional.jacobian vectorized reverse-mode",
        f"return {FUNCTIONAL}.jacobian(f, x, vectorize=True{w.keep})",
        rows,
        rows**2,
    )
    for size in w.chunks(rows):
        code = w.applied("jacrev", options=f", chunk_size={size}")
        yield Way(f"jacrev in chunks of {size}", code, rows, size * rows)
    if w.form.output_tensors == 1:
        yield from _by_rows(w, f"f({w.args})", rows)
    yield Way("functional.jacobian loop", f"return {FUNCTIONAL}.jacobian(f, x{w.keep})", rows)


def jacobians(w: Words) -> Iterator[Way]:
    yield from _reverse_jacobians(w)
    yield from _forward_jacobians(w)


def hessians(w: Words) -> Iterator[Way]:
    """Yield every way to compute a Hessian."""
    inputs, outputs = w.form.input_elements, w.form.output_elements
    inner = {"jacrev": outputs, "jacfwd": inputs}
    for first, outer in product({"grad": 1} | inner if w.form.is_scalar else inner, inner):
        width = inputs if outer == "jacfwd" else inputs * outputs
        passes = width * inner.get(first, 1)
        yield Way(f"{outer}({first})", w.applied(outer, w.transform(first)), passes, width**2)
    first = "grad" if w.form.is_scalar else "jacrev"
    rows = inputs * outputs
    for size in w.chunks(rows):
        code = w.applied("jacrev", w.transform(first), f", chunk_size={size}")
        yield Way(f"jacrev({first}) in chunks of {size}", code, rows * outputs, size * rows)
    if not w.form.is_scalar:
        return
    if not w.form.is_tuple:
        yield from _by_columns(w, "jacfwd(grad)", "torch.func.grad(f)")
        yield from _by_rows(w, "torch.autograd.grad(f(x), x, create_graph=True)[0]", inputs)
    for mode in w.functional_modes:
        yield Way(
            f"functional.hessian vectorized {mode}",
            f"return {FUNCTIONAL}.hessian(f, x, vectorize=True, "
            f'outer_jacobian_strategy="{mode}"{w.keep})',
            inputs,
            inputs**2,
        )
    yield Way("functional.hessian loop", f"return {FUNCTIONAL}.hessian(f, x{w.keep})", inputs)


def per_sample_gradients(w: Words) -> Iterator[Way]:
    """Yield every way to compute each sample's gradient."""
    if count := w.form.samples:
        one = f"def gradient(sample):\n    {w.applied('grad', 'loss_of(sample)')}\n"
        for name, option in w.chunked("vmap(grad)", count):
            code = f"{one}return torch.func.vmap(gradient{option})(samples)"
            yield Way(name, code, by_sample=True)
        stacked = "tuple(map(torch.stack, zip(*rows)))" if w.form.is_tuple else "torch.stack(rows)"
        yield Way(
            "autograd.grad by sample",
            f"{w.track}rows = [torch.autograd.grad(loss_of(sample)({w.args}), x{w.zeros}"
            f"{w.keep}){w.only} for sample in zip(*samples)]\n"
            f"return {stacked}",
            by_sample=True,
        )
    if w.form.output_elements > 1:
        yield from _reverse_jacobians(w)
        if w.has_few_inputs:
            yield from _forward_jacobians(w)


def kernels(w: Words) -> Iterator[Way]:
    """Yield every way to compute the neural tangent kernel."""
    yield from (_contracted(w, way) for way in _jacobians_to_contract(w))
    rows = w.form.output_elements
    start = (
        f"y, pullback = {w.vjp()}\n"
        "basis = torch.eye(y.numel(), dtype=y.dtype, device=y.device).view(-1, *y.shape)\n"
    )
    by_jvp = start + function_code("row(u)", f"return torch.func.jvp(f, {w.xs}, pullback(u))[1]")
    by_vjp = f"{start}pushforward = torch.func.vjp(pullback, y)[1]\n" + function_code(
        "row(u)", "return pushforward(pullback(u))[0]"
    )
    for name, code, to_chunk in (("jvp(vjp)", by_jvp, rows), ("vjp(vjp)", by_vjp, 0)):
        for whole, option in w.chunked(f"products by {name}", to_chunk):
            end = f"return torch.func.vmap(row{option})(basis).view(y.shape + y.shape)"
            yield Way(whole, code + end, 2 * rows, rows**2, needs_grad_mode=code is by_vjp)


def _jacobians_to_contract(w: Words) -> Iterator[Way]:
    if count := w.form.samples:
        one = function_code("of_one(sample)", w.applied("jacrev", "output_of(sample)"))
        for name, option in w.chunked("vmap(jacrev)", count):
            code = f"{one}return torch.func.vmap(of_one{option})(samples)"
            yield Way(name, code, by_sample=True)
    yield from (way for way in _reverse_jacobians(w) if "functional" not in way.name)
    if w.has_few_inputs:
        yield from (way for way in _forward_jacobians(w) if way.name == "jacfwd")


def _contracted(w: Words, way: Way) -> Way:
    """Write code that builds the whole Jacobian, a block for each tensor, and contracts it."""
    blocks = "jacobian(x)" if w.form.is_tuple else "[jacobian(x)]"
    body = (
        f"{function_code('jacobian(x)', way.body)}blocks = {blocks}\n"
        f"shape = blocks[0].shape[:{len(w.form.output_shape)}]\n"
        "rows = [block.reshape(shape.numel(), -1) for block in blocks]\n"
        "return sum(part @ part.T for part in rows).view(shape + shape)"
    )
    held = w.form.output_elements * w.form.input_elements
    return replace(way, name=f"contraction of {way.name}", body=body, basis=way.basis + held)
