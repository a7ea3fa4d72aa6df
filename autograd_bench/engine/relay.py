"""Plans a relay: many short turns that the workers hand on to each other, without the controller.

A turn that the controller hands out costs half a millisecond, and on a shared machine the speed
often changes within a few. A relay's neighbouring slices are ten times closer, and so more alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice

from autograd_bench import protocol
from autograd_bench.engine import orders

SECONDS_TO_WAIT = 0.5
"""For a turn. By then another worker has failed or hangs, and the controller has to see which."""
# With shorter ones, the caches that the other side has just used would show in the times.
_SECONDS_A_SLICE, _SECONDS_TO_REWARM = 0.00025, 0.0002
# For each side. Only between relays can a round end.
_SECONDS_A_RELAY = 0.012


def plan(
    order: Sequence[int],
    call_seconds: Sequence[float],
    in_blocks: bool,
    cpu: int | None,
    pipes: list[str],
) -> list[protocol.Relay]:
    """Each contestant's request, for passes there and back."""
    length, longest = orders.cycle_length(len(order)), max(_SECONDS_A_SLICE, *call_seconds)
    cycles = math.ceil(_SECONDS_A_RELAY / 2 / longest / length)
    groups = islice(orders.beginning_with(order), cycles * length)
    turns = [own for each in groups for own in (*each, *reversed(each))]
    return [
        protocol.Relay(_slice(seconds, in_blocks, cpu), turns, own, pipes, SECONDS_TO_WAIT)
        for own, seconds in enumerate(call_seconds)
    ]


def _slice(seconds: float, in_blocks: bool, cpu: int | None) -> protocol.Time:
    calls = math.ceil(_SECONDS_A_SLICE / seconds)
    if in_blocks:
        return protocol.Time(1, None, 1, cpu, stay=True, block=calls)
    return protocol.Time(calls, None, math.ceil(_SECONDS_TO_REWARM / seconds), cpu, stay=True)
