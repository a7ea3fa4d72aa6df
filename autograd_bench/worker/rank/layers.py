"""Finds the layers that, in training mode, make a function unfit to differentiate."""

from __future__ import annotations

from typing import Iterator, Sequence

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.modules.dropout import _DropoutNd

from autograd_bench.units import counted
from autograd_bench.worker.model.problem import Problem


def warnings(problem: Problem, by_sample: bool) -> Iterator[str]:
    called = _called_by(problem)
    if problem.is_random and (layers := [m for m in called if m.training and _drops(m)]):
        yield (
            f"{_named(layers, called)} is in training mode, so each call drops other values; "
            "call .eval() on the model"
        )
    elif problem.is_random:
        yield (
            "the function draws random numbers, as dropout does; pass training=False, or draw "
            "them once outside it"
        )
    norms = [m for m in called if isinstance(m, _NormBase)]
    mixing = [
        m for m in norms if isinstance(m, _BatchNorm) and (m.training or m.running_mean is None)
    ]
    if by_sample and mixing:
        yield (
            f"{_named(mixing, called)} uses the batch's statistics, so no sample has a gradient "
            "of its own; call .eval() on the model, or use GroupNorm"
        )
    elif layers := [m for m in norms if m.training and m.track_running_stats]:
        yield (
            f"{_named(layers, called)} is in training mode and updates its running statistics, "
            "which torch.func refuses; call .eval() on the model, or "
            "torch.func.replace_all_batch_norm_modules_(model)"
        )


def _called_by(problem: Problem) -> list[nn.Module]:
    """Outermost first. A model that hides in a closure is found too."""
    called: dict[int, nn.Module] = {}

    def note(module: nn.Module, _inputs: object) -> None:
        called[id(module)] = module

    hook = nn.modules.module.register_module_forward_pre_hook(note)
    try:
        problem.forward()
    finally:
        hook.remove()
    return list(called.values())


def _drops(module: nn.Module) -> bool:
    if isinstance(module, (nn.MultiheadAttention, nn.RNNBase)):
        return module.dropout > 0
    return isinstance(module, _DropoutNd) and module.p > 0


def _named(layers: Sequence[nn.Module], called: list[nn.Module]) -> str:
    first, *others = layers
    path = next(name for root in called for name, layer in root.named_modules() if layer is first)
    text = f"the layer {path!r} ({type(first).__name__})" if path else type(first).__name__
    return f"{text}, like {counted(len(others), 'other')}," if others else text
