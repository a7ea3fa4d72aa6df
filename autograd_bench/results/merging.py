"""Joins the shards of one table, and refuses any other set of files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from autograd_bench.errors import InputError
from autograd_bench.plan.case import Shard
from autograd_bench.results import likeness
from autograd_bench.results.records import Run, Side

_MOST_NAMED = 8


class _Piece(NamedTuple):
    name: str
    record: Run
    shard: Shard


def merge(named: Sequence[tuple[str, Run]]) -> Run:
    """Join the shards of one table into one run, given each with its file's name."""
    pieces = [_require_finished_shard(name, record) for name, record in named]
    _refuse_foreign(pieces)
    _require_each_once(pieces)
    pieces.sort(key=lambda piece: piece.shard.index)
    runs = [piece.record for piece in pieces]
    per_side = zip(*(run.sides for run in runs), strict=True)
    return Run(
        [_join_sides(sides, [piece.shard for piece in pieces]) for sides in per_side],
        runs[0].margin,
        sum(run.seconds for run in runs),
        _distinct(run.by_process for run in runs),
        _distinct(run.unequal_data for run in runs),
    )


def _require_finished_shard(name: str, record: Run) -> _Piece:
    shard = record.sides[0].shard
    if shard is None:
        raise InputError(f"{name} is no shard: it was not made with --shard")
    if not record.finished:
        raise InputError(f"shard {shard} in {name} was interrupted; run it to its end")
    return _Piece(name, record, shard)


def _shared_facts(piece: _Piece) -> dict[str, object]:
    """Return the facts that the shards of one table have in common. Their machines may differ."""
    record, is_paired = piece.record, piece.record.is_paired
    facts: dict[str, object] = {
        "the command": "ab" if is_paired else "run",
        "the number of shards": piece.shard.count,
        "the selection of cases": f"{piece.shard.plan} ({piece.shard.rows} in all)",
    }
    if is_paired:
        facts["--threshold"] = f"{100 * record.margin:g}"
        facts["the number of builds"] = len(record.sides)
    later = (f" in build {number}" for number in range(3, len(record.sides) + 1))
    names = [" before", " after", *later] if is_paired else [""]
    for side, run in zip(names, record.sides, strict=True):
        own = likeness.conditions_of(run, likeness.Effect.NO_MERGE)
        facts |= {name + side: value for name, value in own.items()}
    return facts


def _refuse_foreign(pieces: Sequence[_Piece]) -> None:
    """Refuse a shard that belongs to another table, taking the majority as the right one."""
    facts = [_shared_facts(piece) for piece in pieces]
    usual = max(facts, key=facts.count)
    for piece, own in zip(pieces, facts, strict=True):
        for name, value in usual.items():
            if own.get(name) != value and None not in (own.get(name, ""), value):
                raise InputError(
                    f"{piece.name} is a foreign shard: for {name} it has {own.get(name)}, and "
                    f"{pieces[facts.index(usual)].name} has {value}"
                )


def _require_each_once(pieces: Sequence[_Piece]) -> None:
    given, count = Counter(piece.shard.index for piece in pieces), pieces[0].shard.count
    faults = [
        f"shard {index}/{count} is repeated, in "
        + " and ".join(piece.name for piece in pieces if piece.shard.index == index)
        for index in given
        if given[index] > 1
    ]
    missing = (index for index in range(1, count + 1) if index not in given)
    faults += [f"shard {index}/{count} is missing" for index in islice(missing, _MOST_NAMED)]
    if (others := count - len(given) - _MOST_NAMED) > 0:
        faults.append(f"so are {others} more")
    if faults:
        raise InputError("; ".join(faults))


def _join_sides(sides: Sequence[Side], shards: Sequence[Shard]) -> Side:
    placed = {
        position: replace(result, shard=shard.index)
        for side, shard in zip(sides, shards, strict=True)
        for position, result in zip(shard.positions, side.results, strict=True)
    }
    rows = {result.case.row for result in placed.values()}
    if not len(rows) == shards[0].rows == sum(len(side.results) for side in sides):
        raise InputError("the shards' cases do not add up to their table; is a file damaged?")
    coverages = [side.coverage for side in sides if side.coverage]
    first = next(iter(coverages), None)
    return replace(
        sides[0],
        started=min(side.started for side in sides),
        results=[placed[position] for position in sorted(placed)],
        readings=[
            replace(reading, shard=shard.index)
            for side, shard in zip(sides, shards, strict=True)
            for reading in side.readings
        ],
        shard=None,
        coverage=first and replace(first, called=sorted(_distinct(c.called for c in coverages))),
        shard_machines=[side.machine for side in sides],
        # One shard that ran a changed function is enough.
        changes=min(
            (side.changes for side in sides), key=lambda changes: bool(changes and changes.warning)
        ),
    )


def _distinct(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
