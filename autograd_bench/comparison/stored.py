"""`compare`: the comparison that one or two saved files hold."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_bench.comparison import kept_runs, like_runs, paired, saved_runs
from autograd_bench.comparison.kept_runs import Turns
from autograd_bench.errors import InputError
from autograd_bench.plan.request import margin_of
from autograd_bench.results import likeness
from autograd_bench.results.reading import Content, holds_both_error, sides_in
from autograd_bench.results.records import Run, Side, Table
from autograd_bench.stats.verdicts import Comparison


def refuse_unmerged(sides: Sequence[Side]) -> None:
    """Refuse runs that are different shards of a table."""
    if len({side.shard.index for side in sides if side.shard}) > 1:
        raise InputError("these are different shards; join them with autograd-bench merge")


def compare(
    named: Sequence[tuple[object, Content]],
    threshold: float | None,
    turns: Turns | None = None,
) -> Comparison:
    """Compare two files' contents, or one's that holds both sides. `threshold` is in percent.

    Two runs are judged by their builds' turns, if those are saved or `turns` lets them be taken.
    Its budget of 0 asks for the saved times alone.
    """
    budget = turns and turns.budget
    sides: list[Side | Table] = []
    for name, content in named:
        if len(named) == 1 and len(sides_in(content)) == 1:
            raise InputError(f"{name} holds one run; give the other file too")
        if len(named) == 2 and len(sides_in(content)) > 1:
            raise holds_both_error(name, content)
        if isinstance(content, Run) and content.is_paired:
            if budget:
                raise InputError(
                    f"to add to {name}, run: autograd-bench ab --resume --output {name}"
                )
            return paired.compare(content, content.margin if threshold is None else threshold / 100)
        sides.extend(sides_in(content))
    runs = [side for side in sides if isinstance(side, Side)]
    refuse_unmerged(runs)
    before, after = sides
    metric = likeness.require_one_metric(sides)
    apart = saved_runs.compare(before, after, margin_of(threshold, metric.name))
    if len(runs) < 2 or budget == 0 or metric.is_exact or not any(r.speedup for r in apart.rows):
        return apart
    if turns:
        return kept_runs.compare(apart, runs, [str(name) for name, _ in named], turns)
    if again := like_runs.saved_run(*runs):
        return saved_runs.compare(before, again, apart.margin)
    samples = kept_runs.saved_samples(*runs)
    return kept_runs.merge_with_turns(apart, samples) if samples else apart
