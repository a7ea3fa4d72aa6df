"""The overhead suite: autograd's fixed costs, each in a statement that does little else.

Raise `VERSION` whenever a case's work changes, so that old runs are not compared with new ones.
"""

from __future__ import annotations

from autograd_bench.plan.statements import Statement
from autograd_bench.plan.tasks import Api

VERSION = 1
ELEMENTS = 8

_TENSORS = """
plain = torch.rand(n, device=device)
x = plain.clone().requires_grad_()
ones = torch.ones_like(plain)
"""
_COMBINED_FUNCTION = """
class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x + x

    @staticmethod
    def backward(ctx, gradient):
        return gradient + gradient
"""
_SPLIT_FUNCTION = """
class Double(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x + x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, gradient):
        return gradient + gradient
"""
# With the interface that every torch from 2.0 has. A process can define it only once.
_CUSTOM_OP = """
if not hasattr(torch.ops.autograd_bench, "double"):
    library = torch.ops.autograd_bench.library = torch.library.Library("autograd_bench", "DEF")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: x + x, "CompositeImplicitAutograd")
double = torch.ops.autograd_bench.double.default
"""
_SAME = "def same(tensor):\n    return tensor\n"
_LOSS = "loss = x.sum()\n"
_CHAIN = "loss = x.neg().neg().neg().neg().neg().neg().neg().neg().neg().sum()\n"
_GRADIENT = "torch.autograd.grad(loss, x, retain_graph=True)"
_DUALS = "from torch.autograd import forward_ad"


def _case(summary: str, code: str, setup: str = "") -> tuple[str, Statement]:
    """Return a summary, and a statement that has the shared tensors in its setup."""
    api: Api = "func" if "torch.func" in code else "autograd"
    imports_the_compiler = api == "func" or "checkpoint" in code
    return summary, Statement(
        code, _TENSORS + setup, api, ("func",) if imports_the_compiler else ()
    )


CASES = {
    "op_without_grad": _case("an operator on a tensor that needs no gradient", "plain * plain"),
    "op_with_grad": _case("the same operator, recording its node", "x * x"),
    "op_under_no_grad": _case("entering no_grad around it", "with torch.no_grad(): x * x"),
    "op_in_inference_mode": _case(
        "entering inference_mode around it", "with torch.inference_mode(): x * x"
    ),
    "view_without_grad": _case("a view that needs no gradient", "plain.view(-1)"),
    "view_with_grad": _case("a view that records its node", "x.view(-1)"),
    "detach": _case("detach", "x.detach()"),
    "version_bump": _case("an in-place operator, which bumps the version", "plain.neg_()"),
    "in_place_on_view": _case("rewriting a base's history", "x.clone().view(-1).neg_()"),
    "function_combined": _case(
        "Function.apply, with ctx in forward", "Double.apply(x)", _COMBINED_FUNCTION
    ),
    "function_setup_context": _case(
        "Function.apply, with setup_context", "Double.apply(x)", _SPLIT_FUNCTION
    ),
    "function_backward": _case(
        "the engine calling a backward in Python",
        _GRADIENT,
        _COMBINED_FUNCTION + "loss = Double.apply(x).sum()",
    ),
    "custom_op": _case("dispatch to an operator written in Python", "double(x)", _CUSTOM_OP),
    "tensor_hook": _case(
        "a backward pass through a hook", _GRADIENT, _SAME + _LOSS + "x.register_hook(same)"
    ),
    "saved_tensor_hooks": _case(
        "an operator under saved-tensor hooks",
        "with torch.autograd.graph.saved_tensors_hooks(same, same): x * x",
        _SAME,
    ),
    "engine_start": _case("a backward pass of one node", _GRADIENT, _LOSS),
    "engine_ten_nodes": _case("a backward pass of ten nodes", _GRADIENT, _CHAIN),
    "accumulate_grad": _case("backward into an existing .grad", "loss.backward()", _LOSS),
    "make_dual": _case(
        "a dual level with one dual tensor",
        "with forward_ad.dual_level(): forward_ad.make_dual(plain, ones)",
        _DUALS,
    ),
    "checkpoint": _case(
        "one checkpointed operator, forward and backward",
        "torch.autograd.grad(checkpoint(torch.sin, x, use_reentrant=False).sum(), x)",
        "from torch.utils.checkpoint import checkpoint",
    ),
    "empty_vmap": _case("vmap of the identity", "torch.func.vmap(same)(plain)", _SAME),
    "empty_grad": _case(
        "grad of the identity", "torch.func.grad(same)(value)", _SAME + "value = plain.sum()"
    ),
    "empty_jvp": _case("jvp of the identity", "torch.func.jvp(same, (plain,), (ones,))", _SAME),
}
