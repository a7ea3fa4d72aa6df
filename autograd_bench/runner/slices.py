"""One round of one model in a paired run: by short slices, or else by whole processes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autograd_bench.errors import CaseFailure
from autograd_bench.plan.selection import Job
from autograd_bench.results.records import Result, Round
from autograd_bench.runner.bench import Bench
from autograd_bench.runner.pair import AFTER, BEFORE, SIDES, Pair

ResultPair = tuple[Result, Result]

# Short enough that neighbouring slices meet the same machine.
_SLICE_SECONDS = 0.003
_SLICES_A_GROUP = 2  # for each side
_MOST_CALLS_A_SLICE = 50
# By then the noise between slices lies well below the processes' luck.
_MOST_GROUPS = 80


@dataclass(frozen=True)
class Share:
    """What a case gets of a round."""

    index: int
    first: int
    """The side that starts."""
    seconds: float
    """For both sides together."""
    calls: int | None
    """For each side, in place of `seconds`."""


class _SideFailed(Exception):
    """Its result says how."""


@contextlib.contextmanager
def _turn(pair: Pair, side: int, results: ResultPair) -> Iterator[Bench]:
    try:
        with pair.turn(side) as bench:
            yield bench
    except CaseFailure as failure:
        results[side].fail(failure)
        raise _SideFailed from None


def calls_a_slice(seconds_a_call: float) -> int:
    return min(max(1, round(_SLICE_SECONDS / seconds_a_call)), _MOST_CALLS_A_SLICE)


def by_slices(pair: Pair, job: Job, results: ResultPair, share: Share) -> None:
    order = [share.first, 1 - share.first]
    with contextlib.suppress(_SideFailed):
        estimates = []
        for side in order:
            with _turn(pair, side, results) as bench:
                bench.choose(job, results[side].case.row)
                estimates.append(bench.ask("warm_up"))
        # The same for both sides, so that they are treated alike.
        calls = 1 if share.calls else calls_a_slice(max(estimates))

        slices: tuple[list[list[float]], ...] = ([], [])
        last_side, cpu, started = None, None, time.monotonic()
        while not _has_enough(len(slices[0]), time.monotonic() - started, share):
            for side in order:
                with _turn(pair, side, results) as bench:
                    samples, cpu = bench.ask(
                        "take_turn",
                        calls=calls,
                        cpu=cpu,
                        cold=side != last_side,
                        estimate=min(estimates),
                    )
                slices[side].append(samples)
                last_side = side
            order.reverse()
        _add_round(results, share.index, slices)


def _add_round(results: ResultPair, index: int, slices: Sequence[list[list[float]]]) -> None:
    # Both are made first, or Ctrl-C in between would leave sides that do not correspond.
    before, after = (Round(index, of_side) for of_side in slices)
    results[BEFORE].rounds.append(before)
    results[AFTER].rounds.append(after)


def _has_enough(slices: int, seconds: float, share: Share) -> bool:
    if share.calls:
        return slices == share.calls
    groups, rest = divmod(slices, _SLICES_A_GROUP)
    return groups > 0 and not rest and (seconds >= share.seconds or groups == _MOST_GROUPS)


def by_processes(pair: Pair, job: Job, cases: Sequence[ResultPair], share: Share) -> None:
    """All cases on one side, then all on the other: each side's round is a single slice."""
    slices: list[dict[int, list[float]]] = [{} for _ in cases]
    seconds = None if share.calls else share.seconds / 2
    calls = share.calls or _MOST_CALLS_A_SLICE
    with pair.one_at_a_time():
        for side in (share.first, 1 - share.first):
            for results, of_case in zip(cases, slices, strict=True):
                with contextlib.suppress(_SideFailed), _turn(pair, side, results) as bench:
                    bench.choose(job, results[side].case.row)
                    bench.ask("warm_up")
                    of_case[side] = bench.ask("time", calls=calls, seconds=seconds)
    for results, of_case in zip(cases, slices, strict=True):
        if len(of_case) == len(SIDES):
            _add_round(results, share.index, [[of_case[side]] for side in SIDES])
