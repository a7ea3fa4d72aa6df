"""Takes turns with other workers on one CPU, by passing a baton through named pipes."""

from __future__ import annotations

import contextlib
import os
import select
from typing import Callable

from autograd_bench.protocol import Relay, Timed


def run(relay: Relay, time_a_slice: Callable[[int], Timed]) -> list[Timed]:
    """The slices of the turns that came. `time_a_slice` is told how many untimed calls to make."""
    turns, own, slices = relay.turns, relay.own, []
    with contextlib.ExitStack() as stack:
        # For reading and writing alike, so that opening need not wait for the other end.
        pipes = [stack.enter_context(open(pipe, "r+b", buffering=0)) for pipe in relay.pipes]
        waiting = select.poll()
        waiting.register(pipes[own], select.POLLIN)
        for last, this, following in zip([None, *turns], turns, [*turns[1:], own]):
            if this != own:
                continue
            if last not in (None, own):
                if not waiting.poll(1000 * relay.seconds_to_wait):
                    break
                os.read(pipes[own].fileno(), 1)
            slices.append(time_a_slice(0 if last == own else relay.slice.untimed_calls))
            if following != own:
                pipes[following].write(b".")
    return slices
