"""What about a function explains that a strategy disagrees with finite differences."""

from __future__ import annotations

from autograd_bench.worker.model import graph
from autograd_bench.worker.rank import kinks
from autograd_bench.worker.rank.question import Question


def causes(question: Question) -> list[str]:
    found = []
    if left := graph.first(question.breaks, "leaves"):
        found.append(
            f"{left} takes a value out of the graph, so autograd treats it as a constant; keep it "
            "in the graph, or call .detach() first if that is meant"
        )
    if kink := kinks.first(question):
        found.append(kink)
    if not found and (custom := graph.first(question.breaks, "custom")):
        found.append(
            f"the derivative of {custom} may not be that of its forward pass; if that is meant, "
            "as in a straight-through estimator, --no-check ranks the strategies"
        )
    return found
