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
from autograd_bench.results.records import PairedRun, Run

_MOST_NAMED = 8


class _Piece(NamedTuple):
    name: str
    record: Run | PairedRun
    shard: Shard


def merge(named: Sequence[tuple[str, Run | PairedRun]]) -> Run | PairedRun:
    pieces = [_piece(name, record) for name, record in named]
    _refuse_foreign(pieces)
    _require_each_once(pieces)
    pieces.sort(key=lambda piece: piece.shard.index)
    of_sides = zip(*(piece.record.sides for piece in pieces), strict=True)
    sides = [_joined(runs, [piece.shard for piece in pieces]) for runs in of_sides]
    pairs = [piece.record for piece in pieces if isinstance(piece.record, PairedRun)]
    if not pairs:
        return sides[0]
    before, after, *further = sides
    return PairedRun(
        before,
        after,
        pairs[0].margin,
        sum(pair.seconds for pair in pairs),
        _distinct(pair.by_process for pair in pairs),
        _distinct(pair.unequal_data for pair in pairs),
        further,
    )


def _piece(name: str, record: Run | PairedRun) -> _Piece:
    shard = record.sides[0].shard
    if shard is None:
        raise InputError(f"{name} is no shard: it was not made with --shard")
    if not record.finished:
        raise InputError(f"shard {shard} in {name} was interrupted; run it to its end")
    return _Piece(name, record, shard)


def _facts(piece: _Piece) -> dict[str, object]:
    """What the shards of one table have in common. Their machines may differ."""
    record, is_paired = piece.record, isinstance(piece.record, PairedRun)
    facts: dict[str, object] = {
        "the command": "ab" if is_paired else "run",
        "the number of shards": piece.shard.count,
        "the selection of cases": f"{piece.shard.plan} ({piece.shard.rows} in all)",
    }
    if isinstance(record, PairedRun):
        facts["--threshold"] = f"{100 * record.margin:g}"
        facts["the number of builds"] = len(record.sides)
    later = (f" in build {number}" for number in range(3, len(record.sides) + 1))
    names = [" before", " after", *later] if is_paired else [""]
    for side, run in zip(names, record.sides, strict=True):
        own = likeness.values(run, likeness.Effect.NO_MERGE)
        facts |= {name + side: value for name, value in own.items()}
    return facts


def _refuse_foreign(pieces: Sequence[_Piece]) -> None:
    """The foreign one is that which differs from most."""
    facts = [_facts(piece) for piece in pieces]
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


def _joined(runs: Sequence[Run], shards: Sequence[Shard]) -> Run:
    placed = {
        position: replace(result, shard=shard.index)
        for run, shard in zip(runs, shards, strict=True)
        for position, result in zip(shard.positions, run.results, strict=True)
    }
    rows = {result.case.row for result in placed.values()}
    if not len(rows) == shards[0].rows == sum(len(run.results) for run in runs):
        raise InputError("the shards' cases do not add up to their table; is a file damaged?")
    return replace(
        runs[0],
        started=min(run.started for run in runs),
        results=[placed[position] for position in sorted(placed)],
        readings=[
            replace(reading, shard=shard.index)
            for run, shard in zip(runs, shards, strict=True)
            for reading in run.readings
        ],
        shard=None,
        shard_machines=[run.machine for run in runs],
        # One shard that ran a changed function is enough.
        changes=min((run.changes for run in runs), key=lambda found: bool(found and found.warning)),
    )


def _distinct(lists: Iterable[list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
