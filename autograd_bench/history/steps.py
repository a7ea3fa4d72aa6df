"""Each case's time over many runs, and the steps in it that the machine does not account for."""

from __future__ import annotations

import math
import statistics
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from typing import Literal

from autograd_bench.comparison.gate import DEFAULT_TOLERANCE
from autograd_bench.grouping import grouped
from autograd_bench.history import partition
from autograd_bench.output import conditions, counts
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import Metric
from autograd_bench.results import likeness
from autograd_bench.results.records import Result, Round, Side
from autograd_bench.stats import drift, ratios
from autograd_bench.stats.intervals import Interval, locate
from autograd_bench.stats.summary import log_times
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, Verdict, bounds, judge

# In a long history, a step is likeliest to hide at the ends and at the largest jumps.
_MOST_JUMPS_LOOKED_AT = 10


@dataclass(frozen=True)
class Point:
    run: int
    measured: float
    adjusted: float
    """The log time, adjusted to the usual pace of the machine. Both are in the runs' metric."""


@dataclass(frozen=True)
class Step:
    run: int
    """The first run that shows the step."""
    since: int
    """The last run that does not show the step."""
    verdict: Verdict | Literal["changed"]
    """The step's verdict, which is "changed" where a count changed and the time did not."""
    speedup: float | None = None
    bounds: tuple[float, float] | None = None
    note: str | None = None


@dataclass(frozen=True)
class Series:
    row: Row
    stretches: list[list[Point]]
    """The parts of the series, one for each workload, kind of machine and way of running."""
    steps: list[Step]
    newest: Result
    overall: Step | None
    """The newest stretch's steps taken together, or what broke it since; None without a step."""
    least_visible: float = 0.0
    """The smallest step, as a fraction, that would have been seen wherever it lay."""
    is_unsure: bool = False
    """Whether the runs leave room for a further step that a gate would not tolerate."""

    @property
    def verdict(self) -> str:
        return self.overall.verdict if self.overall else "unsure" if self.is_unsure else "no step"

    @property
    def points(self) -> list[Point]:
        return sorted(chain(*self.stretches), key=lambda point: point.run)


@dataclass(frozen=True)
class History:
    runs: list[Side]
    series: list[Series]
    margin: float
    warnings: list[str]

    @property
    def metric(self) -> Metric:
        return self.runs[0].metric


@dataclass(frozen=True)
class _Sample:
    position: int
    run: Side
    result: Result
    crowding: float


def find_steps(runs: Sequence[Side], margin: float) -> History:
    """Find the steps of each case in runs that are ordered by their start.

    All places for a step share a table's error rate.
    """
    ordered = sorted(runs, key=lambda run: run.started)
    samples: dict[Row, list[_Sample]] = {}
    for position, run in enumerate(ordered):
        crowding = drift.crowding(run)
        for result in run.results:
            if result.status:
                row = result.case.row
                samples.setdefault(row, []).append(_Sample(position, run, result, crowding[row]))
    places = sum(len(row_samples) - 1 for row_samples in samples.values())
    error_rate = TABLE_ERROR_RATE / max(1, places)
    series = [
        _series_with_steps(row_samples, error_rate, margin) for row_samples in samples.values()
    ]
    return History(ordered, series, margin, conditions.warnings_of_many(ordered))


def _series_with_steps(samples: list[_Sample], error_rate: float, margin: float) -> Series:
    steps = [step for both in pairwise(samples) if (step := _change_of_status(*both))]
    measured = (sample for sample in samples if sample.result.is_measured)
    alike = grouped(measured, lambda sample: likeness.series_of(sample.run, sample.result))
    stretches, unconfirmed = [], list[Interval]()
    for timed in alike.values():
        if timed[0].result.instructions:
            figures = adjusted = [sample.result.instructions or 0 for sample in timed]
            steps += _steps_in_counts(timed, margin)
        else:
            rounds = [_as_one_round(sample) for sample in timed]
            logs = drift.adjusted(rounds)
            figures, adjusted = [r.seconds[0] for r in rounds], list(map(math.exp, logs))
            confirmed, elsewhere = _confirmed_steps(timed, rounds, logs, error_rate, margin)
            steps, unconfirmed = [*steps, *confirmed], [*unconfirmed, *elsewhere]
        stretches.append(list(map(Point, (s.position for s in timed), figures, adjusted)))
        steps = _with_changes_of_counts(steps, timed)
    newest = samples[-1].result
    steps.sort(key=lambda step: step.run)
    latest = max(stretches, key=lambda stretch: stretch[-1].run, default=[])
    series = Series(newest.case.row, stretches, steps, newest, _overall_step(steps, latest, margin))
    if len(stretches) > 1 and len(latest) == 1:  # the newest run is like no other
        unconfirmed.append(Interval(0.0, math.inf))
    radius = max((interval.radius for interval in unconfirmed), default=0.0)
    reach = max((abs(interval.estimate) + interval.radius for interval in unconfirmed), default=0)
    return replace(
        series,
        least_visible=max(margin, math.expm1(radius)) if bounds(Interval(0, radius)) else math.inf,
        is_unsure=reach > math.log1p(max(margin, DEFAULT_TOLERANCE)),
    )


def _with_changes_of_counts(steps: list[Step], samples: list[_Sample]) -> list[Step]:
    """Add each change of an exact count, which needs no interval, to the steps."""
    by_run = {step.run: step for step in steps}
    # One run can have two steps, such as `fixed` and `slower`.
    hidden = [step for step in steps if by_run[step.run] is not step]
    for old, new in pairwise(samples):
        if change := counts.describe_changes(old.result, new.result):
            step = by_run.get(new.position) or Step(
                new.position, old.position, "changed", note=_describe_other_differences(old, new)
            )
            by_run[new.position] = replace(step, note="; ".join(filter(None, [change, step.note])))
    return [*hidden, *by_run.values()]


def _overall_step(steps: list[Step], stretch: list[Point], margin: float) -> Step | None:
    """Combine a stretch's steps into one.

    The steps' intervals hold together, so their product holds too.
    """
    runs = {point.run for point in stretch}
    timed = [step for step in steps if step.speedup and step.bounds and step.run in runs]
    if not timed or steps[-1].verdict == "broken":
        return steps[-1] if steps and not steps[-1].speedup else None
    estimate = sum(math.log(step.speedup or 1) for step in timed)
    high = sum(math.log(step.bounds[1]) for step in timed if step.bounds)
    whole = Interval(estimate, high - estimate)
    return Step(
        timed[-1].run, timed[0].since, judge(whole, margin), math.exp(estimate), bounds(whole)
    )


def _steps_in_counts(samples: list[_Sample], margin: float) -> Iterator[Step]:
    """Find steps in counts by comparing each run with the one that began the level.

    Many small rises then add up to a step.
    """
    level = samples[0]
    for sample in samples[1:]:
        interval = ratios.exact_speedup(level.result, sample.result)
        if interval and judge(interval, margin) in ("faster", "slower"):
            yield _step_between(level, sample, interval, margin)
            level = sample


def _change_of_status(old: _Sample, new: _Sample) -> Step | None:
    is_unchanged = (old.result.status == "ok") == (new.result.status == "ok")
    if is_unchanged or old.result.case.canonical != new.result.case.canonical:
        return None
    if old.result.status == "ok":
        return Step(new.position, old.position, "broken", note=new.result.failure)
    return Step(new.position, old.position, "fixed", note=f"was {old.result.failure}")


def _as_one_round(sample: _Sample) -> Round:
    """Reduce a run to a single sample.

    A run's rounds share its luck, as a round's calls share theirs.
    """
    rounds = sample.result.rounds
    kinds = drift.shared_kinds_of_control(rounds)
    control = {kind: statistics.geometric_mean(r.control[kind] for r in rounds) for kind in kinds}
    return Round(sample.position, [[math.exp(locate(log_times(sample.result)).centre)]], control)


def _confirmed_steps(
    samples: list[_Sample],
    rounds: list[Round],
    adjusted: list[float],
    error_rate: float,
    margin: float,
) -> tuple[list[Step], list[Interval]]:
    """Return a stretch's steps, and the intervals on a step at the other places.

    The weakest proposal is dropped, which joins two levels, until each one left has a verdict.
    """

    def between(old: Sequence[Round], new: Sequence[Round], *places: range) -> Interval:
        first, second = (statistics.fmean(samples[i].crowding for i in side) for side in places)
        return drift.compare(old, new, error_rate / 2, abs(first - second)).speedup

    @cache
    def speedup(start: int, cut: int, end: int) -> Interval:
        """Estimate a step from the levels' runs or, if tighter, from its neighbours' rounds."""
        old, new = (sample.result.rounds for sample in samples[cut - 1 : cut + 1])
        return min(
            between(rounds[start:cut], rounds[cut:end], range(start, cut), range(cut, end)),
            between(old, new, range(cut - 1, cut), range(cut, cut + 1)),
            key=lambda option: option.radius,
        )

    edges = [0, *partition.proposals(adjusted, error_rate), len(samples)]
    while True:
        option = {edges[i]: speedup(*edges[i - 1 : i + 2]) for i in range(1, len(edges) - 1)}
        doubtful = [cut for cut in option if judge(option[cut], margin) in ("same", "unsure")]
        if not doubtful:
            break
        edges.remove(min(doubtful, key=lambda cut: abs(option[cut].estimate)))
    steps = [_step_between(samples[cut - 1], samples[cut], option[cut], margin) for cut in option]
    others = [cut for cut in range(1, len(samples)) if cut not in option]
    jumps = sorted(others, key=lambda cut: -abs(adjusted[cut] - adjusted[cut - 1]))
    return steps, [
        speedup(edges[level - 1], cut, edges[level])
        for cut in {*others[:1], *others[-1:], *jumps[:_MOST_JUMPS_LOOKED_AT]}
        for level in [bisect(edges, cut)]
    ]


def _step_between(old: _Sample, new: _Sample, interval: Interval, margin: float) -> Step:
    verdict, speedup = judge(interval, margin), math.exp(interval.estimate)
    return Step(
        new.position,
        old.position,
        verdict,
        speedup,
        bounds(interval),
        _describe_other_differences(old, new),
    )


def _describe_other_differences(old: _Sample, new: _Sample) -> str | None:
    first, second = old.run.build, new.run.build
    remarks = list(conditions.warnings_of_differences(old.run, new.run))
    if first.digest == second.digest:
        remarks.insert(0, "with the same files of torch")
    elif (first.version, first.commit) == (second.version, second.commit):
        remarks.insert(0, "torch's files changed, within one version and commit")
    return "; ".join(remarks) or None
