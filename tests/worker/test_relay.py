"""Workers that hand their turns to each other, as threads with real named pipes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from autograd_bench.engine.launch import Launcher
from autograd_bench.engine.relay import plan
from autograd_bench.worker.timing import relay

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relays need Linux's clocks")


def play(order, absent=None, **changes):
    """Each slice's worker and untimed calls in order, and each worker's number of slices."""
    slices = []

    def run(request):
        request = replace(request, **changes)
        return len(relay.run(request, lambda untimed: slices.append((request.own, untimed))))

    with Launcher().named_pipes(len(order)) as pipes, ThreadPoolExecutor(len(order)) as threads:
        requests = plan(order, [0.003] * len(order), False, None, pipes)
        counts = list(threads.map(run, [each for each in requests if each.own != absent]))
    return slices, counts


def test_the_turns_go_there_and_back_and_rewarm_only_after_another_workers():
    slices, counts = play([1, 0], seconds_to_wait=60)
    assert [own for own, _ in slices] == [1, 0, 0, 1] * 2
    assert [untimed for _, untimed in slices] == [1, 1, 0, 1, 0, 1, 0, 1]
    assert counts == [4, 4]


def test_the_others_give_up_on_a_worker_that_never_hands_on_its_turn():
    assert play([0, 1, 2], absent=1, seconds_to_wait=0.01) == ([(0, 1)], [1, 0])


@pytest.mark.parametrize(("in_blocks", "calls", "block"), [(True, 1, 250), (False, 250, 1)])
def test_a_slice_of_a_statement_is_one_block(in_blocks, calls, block):
    request, _ = plan([0, 1], [1.001e-6] * 2, in_blocks, 0, ["a", "b"])
    assert (request.slice.calls, request.slice.block) == (calls, block)
