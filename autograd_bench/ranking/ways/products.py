"""Gradients, and the products of a Jacobian, Hessian or Gauss-Newton matrix with a vector."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_bench.ranking.ways.words import FUNCTIONAL, Way, Words, function_code, tangents_code


def _way_with_set_up(name: str, set_up: str, product: str) -> Way:
    function = function_code("product(v)", f"return {product}")
    return Way(name, f"{set_up}@torch.no_grad()\n{function}return product", has_set_up=True)


def _linearize_code(w: Words, function: str) -> str:
    return f"pushforward = torch.func.linearize({function}, {w.args})[1]\n"


def _both_directions(w: Words) -> str:
    """Write code that keeps a graph for products in both directions.

    A pullback is linear, so its own pullback is the Jacobian.
    """
    return f"y, pullback = {w.vjp()}\npushforward = torch.func.vjp(pullback, y)[1]\n"


def _dummy_pullback_code(w: Words) -> str:
    dummy = "torch.zeros_like({}, requires_grad=True)"
    u = f"[{dummy.format('t')} for t in y]" if w.form.output_tensors > 1 else dummy.format("y")
    return (
        f"{w.track}y = f({w.args})\nu = {u}\n"
        "pulled_back = torch.autograd.grad(y, x, u, create_graph=True)\n"
    )


def gradients(w: Words) -> Iterator[Way]:
    """Yield every way to compute a gradient."""
    inputs = w.form.input_elements
    yield Way(
        "autograd.grad",
        f"{w.track}return torch.autograd.grad(f({w.args}), x{w.zeros}{w.keep}){w.only}",
    )
    yield Way("functional.vjp", f"return {FUNCTIONAL}.vjp(f, x{w.keep})[1]")
    yield Way("functional.jacobian", f"return {FUNCTIONAL}.jacobian(f, x{w.keep})")
    yield Way("grad", w.applied("grad"))
    yield Way("vjp", f"y, pullback = {w.vjp()}\nreturn pullback(torch.ones_like(y)){w.only}")
    yield Way("jacrev", w.applied("jacrev"))
    if w.has_few_inputs:
        yield Way("jacfwd", w.applied("jacfwd"), inputs, inputs**2)


def jvps(w: Words) -> Iterator[Way]:
    """Yield every way to compute a Jacobian-vector product."""
    several = w.form.output_tensors > 1
    yield Way("jvp", f"return {w.jvp()}[1]")
    yield Way(
        "forward_ad",
        f"with forward_ad.dual_level():\n    y = f({w.duals})\n"
        f"    return {tangents_code('y', several)}",
    )
    yield Way("functional.jvp", f"return {FUNCTIONAL}.jvp(f, x, v{w.keep})[1]")
    yield Way(
        "autograd.grad twice",
        f"{_dummy_pullback_code(w)}return torch.autograd.grad(pulled_back, u, v{w.keep})"
        f"{'' if several else '[0]'}",
    )
    yield _way_with_set_up("kept vjp", _both_directions(w), f"pushforward({w.vs})[0]")
    yield _way_with_set_up("linearize", _linearize_code(w, "f"), f"pushforward({w.spread_v})")


def hvps(w: Words) -> Iterator[Way]:
    """Yield every way to compute a Hessian-vector product."""
    inputs, gradient = w.form.input_elements, w.transform("grad")
    recorded = (
        f"{w.track}gradient = torch.autograd.grad(f({w.args}), x, create_graph=True{w.zeros})\n"
    )
    yield Way(
        "autograd.grad twice",
        f"{recorded}return torch.autograd.grad(gradient, x, v{w.zeros}{w.keep}){w.only}",
    )
    yield Way("functional.vhp", f"return {FUNCTIONAL}.vhp(f, x, v{w.keep})[1]")
    yield Way("functional.hvp", f"return {FUNCTIONAL}.hvp(f, x, v{w.keep})[1]")
    yield Way(
        "forward_ad over autograd.grad",
        f"{w.track}with forward_ad.dual_level():\n"
        f"    gradient = torch.autograd.grad(f({w.duals}), x, create_graph=True){w.only}\n"
        f"    return {tangents_code('gradient', w.form.is_tuple)}",
    )
    yield Way("jvp(grad)", f"return {w.jvp(gradient)}[1]")
    yield Way("vjp(grad)", f"return {w.vjp(gradient)}[1](v){w.only}")
    slope = f"def slope({w.args}):\n    return {w.jvp()}[1]\n"
    yield Way("grad(jvp)", slope + w.applied("grad", "slope"))
    if w.has_few_inputs:
        yield Way("jacfwd(jvp)", slope + w.applied("jacfwd", "slope"), inputs, inputs**2)
    again = f"torch.autograd.grad(gradient, x, v, retain_graph=True{w.zeros}){w.only}"
    yield _way_with_set_up("kept autograd.grad", recorded, again)
    pullback = f"pullback = {w.vjp(gradient)}[1]\n"
    yield _way_with_set_up("kept vjp(grad)", pullback, f"pullback(v){w.only}")
    yield _way_with_set_up(
        "linearize(grad)", _linearize_code(w, gradient), f"pushforward({w.spread_v})"
    )


def gauss_newton_products(w: Words) -> Iterator[Way]:
    """Yield every way to compute a Gauss-Newton product."""
    back = f"return torch.autograd.grad(y, x, pushed{w.zeros}{w.keep}){w.only}"
    yield Way(
        "autograd.grad three times",
        f"{_dummy_pullback_code(w)}"
        f"pushed = torch.autograd.grad(pulled_back, u, v, retain_graph=True{w.keep})\n{back}",
    )
    yield Way(
        "forward_ad, then autograd.grad",
        f"{w.track}with forward_ad.dual_level():\n    y = f({w.duals})\n"
        f"    pushed = {tangents_code('y', w.form.output_tensors > 1)}\n{back}",
        needs_grad_mode=True,
    )
    yield Way(
        "functional.jvp, then functional.vjp",
        f"pushed = {FUNCTIONAL}.jvp(f, x, v{w.keep})[1]\n"
        f"return {FUNCTIONAL}.vjp(f, x, pushed{w.keep})[1]",
    )
    yield Way("jvp, then vjp", f"pushed = {w.jvp()}[1]\nreturn {w.vjp()}[1](pushed){w.only}")
    pushing = f"lambda {w.args}: {w.jvp()}"
    yield Way(
        "vjp(jvp)",
        f"_, pullback, pushed = torch.func.vjp({pushing}, {w.args}, has_aux=True)\n"
        f"return pullback(pushed){w.only}",
    )
    product = f"pullback(pushforward({w.vs})[0]){w.only}"
    yield Way("vjp twice", f"{_both_directions(w)}return {product}", needs_grad_mode=True)
    yield _way_with_set_up("kept vjp", _both_directions(w), product)
    set_up = f"{_linearize_code(w, 'f')}pullback = {w.vjp()}[1]\n"
    yield _way_with_set_up(
        "linearize and a kept vjp", set_up, f"pullback(pushforward({w.spread_v})){w.only}"
    )
