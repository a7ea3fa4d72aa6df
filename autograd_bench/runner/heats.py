"""The timed rounds of `rank`, in which the strategies take turns in short slices.

The uncompiled ones share a fresh worker. Each compiled one has its own, and takes turns with the
best uncompiled one, the anchor, through which all can be compared.
"""

from __future__ import annotations

import contextlib
import random
import time

from autograd_bench.errors import CaseFailure
from autograd_bench.results.contest import Contest, Entry, Heat
from autograd_bench.results.records import Round
from autograd_bench.runner import slices
from autograd_bench.runner.bench import Bench, Crowded
from autograd_bench.runner.contestants import Contestants
from autograd_bench.runner.vetting import attempt, pose

# A strategy this far behind the anchor gets no rounds, unless they cost next to nothing.
_HOPELESS_FACTOR, _NEGLIGIBLE_SECONDS = 4, 0.01
_SECONDS_A_STRATEGY = 0.1
_LEAST_SECONDS_A_HEAT = 0.6


class _Spoilt(Exception):
    """A strategy failed, as its entry says, and took the round with it."""


def add_round(
    contestants: Contestants, bench: Bench, contest: Contest, field: list[Entry]
) -> set[Entry]:
    """Returns the compiled strategies that did not fit in memory beside the anchor."""
    contestants.wait_for_the_others()
    plain = {entry: bench for entry in field if not entry.strategy.backend}
    crowded = set()
    with contextlib.suppress(_Spoilt):
        heats = [_heat(contest, plain)]
        for entry in field[len(plain) :]:
            with contestants.compiling(entry) as own:
                own.companion = bench
                try:
                    heats.append(_heat(contest, {field[0]: bench, entry: own}))
                except Crowded:
                    crowded.add(entry)
        contest.rounds.append(heats)
    return crowded


def contenders(contest: Contest) -> list[Entry]:
    """The anchor first, and the compiled ones last. None without an anchor."""
    estimates = {entry: entry.estimate for entry in contest.sound if entry.estimate}
    ordered = sorted(estimates, key=lambda entry: (bool(entry.strategy.backend), estimates[entry]))
    if ordered and ordered[0].strategy.backend:
        return []
    return [
        entry
        for entry in ordered
        if estimates[entry] < _HOPELESS_FACTOR * estimates[ordered[0]]
        or (estimates[entry] < _NEGLIGIBLE_SECONDS and not entry.strategy.backend)
    ]


def _heat(contest: Contest, benches: dict[Entry, Bench]) -> Heat:
    taken: dict[Entry, list[list[float]]] = {entry: [] for entry in benches}
    order, estimates, cpu = list(benches), {}, None
    seconds = max(_SECONDS_A_STRATEGY * len(order), _LEAST_SECONDS_A_HEAT)
    is_shared = len(set(benches.values())) == 1
    try:
        for entry in order:
            pose(benches[entry], contest)
            attempt(benches[entry], entry)
            benches[entry].ask("time", calls=1, seconds=None)  # which may compile, or import
            estimates[entry] = benches[entry].ask("warm_up")
        end = time.monotonic() + seconds
        while not taken[order[0]] or time.monotonic() < end:
            random.shuffle(order)
            for entry in (*order, *reversed(order)):  # there and back, so that a trend cancels
                bench, estimate = benches[entry], estimates[entry]
                attempt(bench, entry)
                calls = slices.calls_a_slice(estimate)
                samples, cpu = bench.ask(
                    "take_turn", calls=calls, cpu=cpu, cold=True, estimate=estimate
                )
                taken[entry].append(samples)
                if not is_shared:
                    bench.pause()
    except CaseFailure as failure:
        entry.fail(failure)
        raise _Spoilt from None
    return {entry: Round(len(contest.rounds), of_entry) for entry, of_entry in taken.items()}
