"""What about a function explains that a strategy disagrees with finite differences."""

from __future__ import annotations

from autograd_bench.worker.rank import kinks
from autograd_bench.worker.rank.question import Question


def causes(question: Question) -> list[str]:
    """Return what in the function could make a sound strategy disagree with finite differences."""
    reasons = []
    if left := question.first_break("leaves"):
        reasons.append(
            f"{left} takes a value out of the graph, so autograd treats it as a constant; keep it "
            "in the graph, or call .detach() first if that is meant"
        )
    if kink := kinks.describe_first_kink(question):
        reasons.append(kink)
    is_higher = question.want.order == 2 or question.trains
    if is_higher and (norm := question.first_break("normalizes")):
        reasons.append(
            f"torch is known to get third derivatives of {norm} wrong, and some second ones in "
            "forward mode; write it in plain operators, as (x - mean) / (variance + eps).sqrt()"
        )
    if not reasons and (custom := question.first_break("custom")):
        reasons.append(
            f"the derivative of {custom} may not be that of its forward pass; if that is meant, "
            "as in a straight-through estimator, --no-check ranks the strategies"
        )
    return reasons
