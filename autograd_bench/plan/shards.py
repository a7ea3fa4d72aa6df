"""Splits the cases among machines. Each machine works out the same split by itself.

A case's time depends a little on the cases that ran before it in its worker, and each part of a
model pays for starting workers again. So a model is kept whole unless that upsets the balance.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

from autograd_bench.errors import InputError
from autograd_bench.plan.case import Case, Shard
from autograd_bench.plan.selection import Job
from autograd_bench.plan.tasks import TASKS
from autograd_bench.units import counted

# A round's seconds, roughly. They are fixed, as measured ones would differ between the machines.
_STARTING_A_WORKER = 5.0
_LEAST_FOR_A_CASE = 0.3
_CALLS_A_ROUND = 3  # with the warm-up, and a share of the untimed pass
_TOLERABLE_EXCESS = 1.15


def take(jobs: Sequence[Job], index: int, count: int) -> tuple[list[Job], Shard]:
    shares = split(jobs, count)
    cases, own = [case for job in jobs for case in job.cases], set(shares[index - 1])
    plan = [
        [[_described(case) for case in share] for share in shares],
        [job.workload.source_digest for job in jobs],
    ]
    digest = hashlib.sha256(json.dumps(plan, sort_keys=True).encode()).hexdigest()[:12]
    positions = [position for position, case in enumerate(cases) if case in own]
    narrowed = [replace(job, cases=tuple(filter(own.__contains__, job.cases))) for job in jobs]
    return [job for job in narrowed if job.cases], Shard(
        index, count, digest, len(cases), positions
    )


def _described(case: Case) -> dict[str, object]:
    """Without an empty grid, so that a shard that was begun before grids can be resumed."""
    return {name: value for name, value in vars(case).items() if value or name != "grid"}


def split(jobs: Sequence[Job], count: int) -> list[list[Case]]:
    """Deal out whole models; while the result is uneven, break up the costliest one left."""
    if count > (most := sum(len(_by_task(job)) for job in jobs)):
        raise InputError(f"the selected cases fill at most {counted(most, 'shard')}, not {count}")
    whole = sorted(jobs, key=lambda job: -cost([job]))
    deals = []
    for broken_up in range(len(whole) + 1):
        parts = [part for job in whole[:broken_up] for part in _by_task(job)] + whole[broken_up:]
        if len(parts) >= count:
            deals.append(_dealt(parts, count))
    longest = [max(map(cost, deal)) for deal in deals]
    chosen = next(
        deal
        for deal, seconds in zip(deals, longest, strict=True)
        if seconds <= _TOLERABLE_EXCESS * min(longest)
    )
    return [[case for part in hand for case in part.cases] for hand in chosen]


def cost(parts: Sequence[Job]) -> float:
    """Of one round over these parts of models."""
    # Tiny models share one worker.
    workers = {case.size == "tiny" or part.name for part in parts for case in part.cases}
    return _STARTING_A_WORKER * len(workers) + sum(
        max(_LEAST_FOR_A_CASE, _CALLS_A_ROUND * TASKS[case.task].cost * seconds)
        for part in parts
        for case in part.cases
        for seconds in [part.workload.seconds.get(case.size or "", 0.0)]
    )


def _by_task(job: Job) -> list[Job]:
    """The least parts: cases whose values are checked against each other stay together."""
    groups: dict[str, list[Case]] = {}
    for case in job.cases:
        groups.setdefault(TASKS[case.task].checked_against or case.task, []).append(case)
    return [replace(job, cases=tuple(cases)) for cases in groups.values()]


def _dealt(parts: Sequence[Job], count: int) -> list[list[Job]]:
    """The costliest first, each to the shard that it lengthens to the least."""
    ordered = sorted(parts, key=lambda part: -cost([part]))
    hands = [[part] for part in ordered[:count]]
    for part in ordered[count:]:
        min(hands, key=lambda hand: cost([*hand, part])).append(part)
    return hands
