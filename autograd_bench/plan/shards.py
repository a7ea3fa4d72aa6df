"""Splits the cases among machines. Each machine works out the same split by itself.

A case's time depends a little on the cases that ran before it in its worker, and each part of a
model pays for starting workers again. So a model is kept whole unless that upsets the balance.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.grouping import grouped
from autograd_bench.plan.case import Case, Shard
from autograd_bench.plan.selection import Job, with_only_rows
from autograd_bench.plan.tasks import TASKS
from autograd_bench.units import counted

# A round's seconds, roughly. They are fixed, as measured ones would differ between the machines.
_STARTING_A_WORKER = 5.0
_LEAST_FOR_A_CASE = 0.3
_CALLS_A_ROUND = 3  # with the warm-up, and a share of the untimed pass
_GOOD_ENOUGH, _TOLERABLE_EXCESS = 1.05, 1.15


def take(jobs: Sequence[Job], index: int, count: int) -> tuple[list[Job], Shard]:
    """Return the jobs of one shard, counted from 1, with its place in the whole table."""
    shares = split(jobs, count)
    cases, own = [case for job in jobs for case in job.cases], set(shares[index - 1])
    plan = [
        [[vars(case) for case in share] for share in shares],
        [job.workload.source_digest for job in jobs],
    ]
    digest = short_hash(json.dumps(plan, sort_keys=True).encode())
    positions = [position for position, case in enumerate(cases) if case in own]
    own_jobs = with_only_rows(jobs, {case.row for case in own})
    return own_jobs, Shard(index, count, digest, len(cases), positions)


def split(jobs: Sequence[Job], count: int) -> list[list[Case]]:
    """Deal out whole models; while the result is uneven, break up the costliest one left."""
    if count > (most := sum(len(_by_task(job)) for job in jobs)):
        raise InputError(f"the selected cases fill at most {counted(most, 'shard')}, not {count}")
    whole = sorted(jobs, key=lambda job: -cost([job]))
    deals: dict[float, list[list[Job]]] = {}  # by the seconds of the longest shard
    for broken_up in range(len(whole) + 1):
        parts = [part for job in whole[:broken_up] for part in _by_task(job)] + whole[broken_up:]
        if len(parts) >= count:
            deal = _dealt(parts, count)
            deals.setdefault(max(map(cost, deal)), deal)
            if min(deals) <= cost(whole) / count * _GOOD_ENOUGH:
                break
    chosen = next(deals[seconds] for seconds in deals if seconds <= _TOLERABLE_EXCESS * min(deals))
    return [[case for part in hand for case in part.cases] for hand in chosen]


class _Load(NamedTuple):
    workers: frozenset[object] = frozenset()
    calls_seconds: float = 0.0

    def plus(self, part: Job) -> _Load:
        """Return the load with one more part of a model."""
        case = part.cases[0]
        seconds = _CALLS_A_ROUND * part.workload.seconds.get(case.size or "", 0.0)
        each = (max(_LEAST_FOR_A_CASE, TASKS[own.task].cost * seconds) for own in part.cases)
        shares_a_worker = case.size == "tiny" or part.workload.is_listed_by_each_build
        return _Load(self.workers | {shares_a_worker or part.name}, sum(each, self.calls_seconds))

    @property
    def seconds(self) -> float:
        return _STARTING_A_WORKER * len(self.workers) + self.calls_seconds


def cost(parts: Sequence[Job]) -> float:
    """Return roughly the seconds of one round over these parts of models."""
    return reduce(_Load.plus, parts, _Load()).seconds


def _by_task(job: Job) -> list[Job]:
    """Group cases by task, since those that are checked against each other must stay together."""
    groups = grouped(job.cases, lambda case: TASKS[case.task].checked_against or case.task)
    return [replace(job, cases=tuple(cases)) for cases in groups.values()]


def _dealt(parts: Sequence[Job], count: int) -> list[list[Job]]:
    """Deal the parts to the shards, the costliest first, each where it adds the least."""
    ordered = sorted(parts, key=lambda part: -cost([part]))
    hands = [[part] for part in ordered[:count]]
    loads = [_Load().plus(part) for part in ordered[:count]]
    for part in ordered[count:]:
        least = min(range(count), key=lambda shard: loads[shard].plus(part).seconds)
        hands[least].append(part)
        loads[least] = loads[least].plus(part)
    return hands
