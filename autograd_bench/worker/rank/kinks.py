"""Finds the first operator that has no derivative at the function's inputs.

Where an operator is smooth, a step of a tenth leaves a hundredth of its second difference. At a
kink it leaves a tenth, and at a jump or an infinite slope more.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from autograd_bench.worker import source_lines
from autograd_bench.worker.model import graph, values
from autograd_bench.worker.rank.float64 import Float64
from autograd_bench.worker.rank.question import Question

_STEP = 1e-8
_SHARE_LEFT_AT_A_KINK = 1 / 30
_ROUNDING = 1000 * torch.finfo(torch.float64).eps


class _Trace(NamedTuple):
    name: str
    total: float
    """The sum of the call's values under fixed uneven weights."""
    size: float
    where: str


class _Recorder(TorchFunctionMode):
    def __init__(self, with_places: bool) -> None:
        super().__init__()
        self.calls: list[_Trace] = []
        self._with_places = with_places

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in values.tensors(result):
            if tensor.requires_grad and values.is_plain(tensor):
                # An infinity, such as a mask's, is no kink by itself.
                flat = tensor.detach().flatten().nan_to_num(math.nan, 0, 0)
                weights = torch.linspace(1, 2, len(flat), device=flat.device)
                where = source_lines.current_model_line() if self._with_places else ""
                figures = float(flat @ weights), float(flat.abs().sum())
                self.calls.append(_Trace(graph.name_of(func).strip("_"), *figures, where))
        return result


def describe_first_kink(question: Question) -> str | None:
    mode, problem, direction = Float64(), question.problem, question.probes.direction(0)

    def calls_at(distance: float) -> list[_Trace]:
        moved = [x.double() + distance * u.double() for x, u in zip(problem.inputs, direction)]
        inputs, recorder = [x.requires_grad_() for x in moved], _Recorder(with_places=not distance)

        def work() -> None:
            with recorder:
                problem.function(*inputs)

        problem.reseed()
        with contextlib.suppress(Exception):  # the calls until then may hold the answer
            mode.call(work)
        return recorder.calls

    for here, *others in zip(*(calls_at(steps * _STEP) for steps in (0, -1, 1, -10, 10))):
        if any(other.name != here.name for other in others):
            return f"the function branches at these very inputs, before {here.name} ({here.where})"
        near, far = (abs(a.total - 2 * here.total + b.total) for a, b in (others[:2], others[2:]))
        if math.isnan(near) or near > max(_SHARE_LEFT_AT_A_KINK * far, _ROUNDING * here.size):
            return (
                f"{here.name} ({here.where}) has no derivative at this point, so autograd's value "
                "there is a convention or NaN; move the inputs, or write that step in a smooth form"
            )
    return None
