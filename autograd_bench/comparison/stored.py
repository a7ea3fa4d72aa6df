"""`compare`: the comparison that one or two saved files hold."""

from __future__ import annotations

from collections.abc import Sequence

from autograd_bench.comparison import paired, saved_runs
from autograd_bench.errors import InputError
from autograd_bench.plan.request import margin_of
from autograd_bench.results import likeness
from autograd_bench.results.reading import Content
from autograd_bench.results.records import PairedRun, Run, Table
from autograd_bench.stats.verdicts import Comparison


def holds_both_sides(content: Content) -> bool:
    return isinstance(content, PairedRun) or len(content) == 2


def holds_both_error(name: object, content: Content) -> InputError:
    is_shard = isinstance(content, PairedRun) and content.before.shard
    remedy = "join the shards with autograd-bench merge" if is_shard else "give it alone"
    return InputError(f"{name} holds both sides of a comparison; {remedy}")


def refuse_unmerged(runs: Sequence[Run]) -> None:
    if len({run.shard.index for run in runs if run.shard}) > 1:
        raise InputError("these are different shards; join them with autograd-bench merge")


def compare(named: Sequence[tuple[object, Content]], threshold: float | None) -> Comparison:
    """Of two files' contents, or of one's that holds both sides. `threshold` is in percent."""
    sides: list[Run | Table] = []
    for name, content in named:
        if len(named) == 1 and not holds_both_sides(content):
            raise InputError(f"{name} holds one run; give the other file too")
        if len(named) == 2 and holds_both_sides(content):
            raise holds_both_error(name, content)
        if isinstance(content, PairedRun):
            return paired.compare(content, content.margin if threshold is None else threshold / 100)
        sides.extend(content)
    refuse_unmerged([side for side in sides if isinstance(side, Run)])
    before, after = sides
    return saved_runs.compare(
        before, after, margin_of(threshold, likeness.require_one_metric(sides).name)
    )
