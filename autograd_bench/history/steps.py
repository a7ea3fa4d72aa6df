"""Each case's time over many runs, and the steps in it that the machine does not account for."""

from __future__ import annotations

import math
import statistics
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise

from autograd_bench.comparison import pairing
from autograd_bench.history import partition
from autograd_bench.output import conditions
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import Metric
from autograd_bench.results import likeness
from autograd_bench.results.records import Result, Round, Run
from autograd_bench.stats import drift, ratios
from autograd_bench.stats.intervals import Interval, locate
from autograd_bench.stats.summary import log_times
from autograd_bench.stats.verdicts import TABLE_ERROR_RATE, Verdict, bounds, judge


@dataclass(frozen=True)
class Point:
    run: int
    measured: float
    adjusted: float
    """To the usual pace of the machine. Both are in the runs' metric."""


@dataclass(frozen=True)
class Step:
    run: int
    """The first that shows it."""
    since: int
    """The last that does not."""
    verdict: Verdict
    speedup: float | None = None
    bounds: tuple[float, float] | None = None
    note: str | None = None


@dataclass(frozen=True)
class Series:
    row: Row
    stretches: list[list[Point]]
    """One for each workload, kind of machine and way of running."""
    steps: list[Step]
    newest: Result
    overall: Step | None
    """All steps of the newest stretch together, or what broke it since; None without a step."""

    @property
    def points(self) -> list[Point]:
        return sorted(chain(*self.stretches), key=lambda point: point.run)


@dataclass(frozen=True)
class History:
    runs: list[Run]
    series: list[Series]
    margin: float
    warnings: list[str]

    @property
    def metric(self) -> Metric:
        return self.runs[0].metric


@dataclass(frozen=True)
class _Sample:
    position: int
    run: Run
    result: Result
    crowding: float


def history(runs: Sequence[Run], margin: float) -> History:
    """Of runs in the order of their start. All places for a step share a table's error rate."""
    ordered = sorted(runs, key=lambda run: run.started)
    samples: dict[Row, list[_Sample]] = {}
    for position, run in enumerate(ordered):
        crowding = drift.crowding(run)
        for result in run.results:
            if result.status:
                row = result.case.row
                samples.setdefault(row, []).append(_Sample(position, run, result, crowding[row]))
    places = sum(len(of_row) - 1 for of_row in samples.values())
    error_rate = TABLE_ERROR_RATE / max(1, places)
    series = [_series(of_row, error_rate, margin) for of_row in samples.values()]
    return History(ordered, series, margin, conditions.warnings_of_many(ordered))


def _series(samples: list[_Sample], error_rate: float, margin: float) -> Series:
    steps = [step for both in pairwise(samples) if (step := _change_of_status(*both))]
    alike: dict[Hashable, list[_Sample]] = {}
    for sample in samples:
        if sample.result.is_measured:
            alike.setdefault(likeness.series_of(sample.run, sample.result), []).append(sample)
    stretches = []
    for timed in alike.values():
        if timed[0].result.instructions:
            counts = ((sample.position, sample.result.instructions or 0) for sample in timed)
            stretches.append([Point(position, count, count) for position, count in counts])
            steps += _steps_in_counts(timed, margin)
            continue
        rounds = [_as_one_round(sample) for sample in timed]
        adjusted = drift.adjusted(rounds)
        stretches.append(
            [
                Point(round_.index, round_.seconds[0], math.exp(log))
                for round_, log in zip(rounds, adjusted, strict=True)
            ]
        )
        proposed = partition.proposals(adjusted, error_rate)
        steps += _confirmed(timed, rounds, proposed, error_rate, margin)
    newest = samples[-1].result
    steps.sort(key=lambda step: step.run)
    latest = max(stretches, key=lambda stretch: stretch[-1].run, default=[])
    return Series(newest.case.row, stretches, steps, newest, _overall(steps, latest, margin))


def _overall(steps: list[Step], stretch: list[Point], margin: float) -> Step | None:
    """The steps' intervals hold together, so their product holds too."""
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
    """Against the run that began the level, so that many small rises add up to a step."""
    level = samples[0]
    for sample in samples[1:]:
        found = ratios.of_instructions(level.result, sample.result)
        if found and judge(found, margin) in ("faster", "slower"):
            yield _step(level, sample, found, margin)
            level = sample


def _change_of_status(old: _Sample, new: _Sample) -> Step | None:
    is_unchanged = (old.result.status == "ok") == (new.result.status == "ok")
    if is_unchanged or old.result.case.canonical != new.result.case.canonical:
        return None
    if old.result.status == "ok":
        return Step(new.position, old.position, "broken", note=pairing.cause(new.result))
    return Step(new.position, old.position, "fixed", note=f"was {pairing.cause(old.result)}")


def _as_one_round(sample: _Sample) -> Round:
    """A run's rounds share its luck, as a round's calls share theirs."""
    rounds = sample.result.rounds
    control = {
        kind: math.exp(math.fsum(math.log(round_.control[kind]) for round_ in rounds) / len(rounds))
        for kind in drift.shared_kinds(rounds)
    }
    return Round(sample.position, [[math.exp(locate(log_times(sample.result)).centre)]], control)


def _confirmed(
    samples: list[_Sample],
    rounds: list[Round],
    proposed: list[int],
    error_rate: float,
    margin: float,
) -> list[Step]:
    """Drop the weakest proposal, which joins two levels, until each one left has a verdict."""

    def between(old: Sequence[Round], new: Sequence[Round], *places: range) -> Interval:
        first, second = (statistics.fmean(samples[i].crowding for i in side) for side in places)
        return drift.compare(old, new, error_rate / 2, abs(first - second)).speedup

    @cache
    def speedup(start: int, cut: int, end: int) -> Interval:
        """By the two levels' runs or, if that is tighter, by the rounds of the two neighbours."""
        old, new = (sample.result.rounds for sample in samples[cut - 1 : cut + 1])
        return min(
            between(rounds[start:cut], rounds[cut:end], range(start, cut), range(cut, end)),
            between(old, new, range(cut - 1, cut), range(cut, cut + 1)),
            key=lambda found: found.radius,
        )

    edges = [0, *proposed, len(samples)]
    while True:
        found = {edges[i]: speedup(*edges[i - 1 : i + 2]) for i in range(1, len(edges) - 1)}
        doubtful = [cut for cut in found if judge(found[cut], margin) in ("same", "unsure")]
        if not doubtful:
            break
        edges.remove(min(doubtful, key=lambda cut: abs(found[cut].estimate)))
    return [
        _step(samples[cut - 1], samples[cut], interval, margin) for cut, interval in found.items()
    ]


def _step(old: _Sample, new: _Sample, found: Interval, margin: float) -> Step:
    remarks = list(conditions.differences(old.run, new.run))
    if old.run.build.digest == new.run.build.digest:
        remarks.insert(0, "with the same files of torch")
    note = "; ".join(remarks) or None
    verdict, speedup = judge(found, margin), math.exp(found.estimate)
    return Step(new.position, old.position, verdict, speedup, bounds(found), note)
