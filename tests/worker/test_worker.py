"""The parts of a worker that need no process of their own."""

import itertools
import re
import sys
import time

import pytest
import torch

from autograd_bench.results.records import TensorPrint
from autograd_bench.stats.agreement import mismatch
from autograd_bench.worker.model import fingerprint, tape
from autograd_bench.worker.profile import profiler
from autograd_bench.worker.timing import control, loop

CPU = torch.device("cpu")


class Stopwatch:
    """A clock that moves only when the call is made."""

    def __init__(self, *milliseconds):
        self.now, self.calls, self._costs = 0, 0, itertools.cycle(milliseconds)

    def call(self):
        self.now += next(self._costs) * 10**6
        self.calls += 1

    def clock(self):
        return self.now


def test_calls_are_timed_one_by_one_until_the_budget_is_spent():
    watch = Stopwatch(1, 2, 3)
    assert loop.time_calls(watch.call, watch.clock, 2) == [0.001, 0.002]
    assert loop.time_calls(watch.call, watch.clock, 99, 0.0055) == [0.003, 0.001, 0.002]


@pytest.mark.parametrize(
    ("milliseconds", "calls", "seconds", "slices"),
    [
        (1, 7, None, [1, 2, 2, 2]),
        (1, 1, None, [1]),
        (11, 200, 0.2, [5, 5, 5, 4]),
        (900, 200, 0.2, [1]),
    ],
)
def test_a_round_is_split_into_slices_among_control_work(milliseconds, calls, seconds, slices):
    watch = Stopwatch(milliseconds)
    found, typical = control.time_among_control(watch.call, watch.clock, calls, seconds)
    assert list(map(len, found)) == slices
    assert list(typical) == ["interpreter", "arithmetic", "memory"]


def test_a_long_call_is_warmed_up_once_and_never_rewarmed():
    watch = Stopwatch(900)
    control.time_among_control(watch.call, watch.clock, 3, None)
    assert watch.calls == 1 + 3


def test_the_peak_is_exact():
    def call():
        first, second = torch.ones(1000), torch.ones(500)
        del first
        return second, torch.ones(250)

    assert profiler.counts(call, CPU)["peak_bytes"] == 4 * 1500


def prints(*tensors):
    found = fingerprint.of_result(tensors)
    return [TensorPrint(**tensor, noise=1e-6 * tensor["norm"]) for tensor in found]


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e15])
def test_a_tensor_is_judged_at_its_own_scale(scale):
    torch.manual_seed(0)
    large, small = torch.randn(600_000), scale * torch.randn(300)
    assert mismatch(prints(large, small), prints(large * (1 + 1e-6), small * (1 - 1e-6))) is None
    assert "in tensor 2 of 2" in mismatch(prints(large, small), prints(large, small * 1.01))
    assert "in tensor 1 of 2" in mismatch(prints(large, small), prints(large.flip(0), small))


def test_a_tape_replays_draws_and_counts_those_that_it_lacks(tmp_path):
    made = []

    def make(*extra_shapes):
        hidden = torch.randn(5)
        inputs = [*map(torch.rand, extra_shapes), torch.empty(2, 3).normal_().exp()]
        made.append((hidden, inputs[-1]))
        return inputs[-1:]

    path = str(tmp_path / "tape")
    assert tape.through(path, make) == 0
    assert tape.through(path, make) == 0
    assert tape.through(path, lambda: make(7)) == 1
    for replayed in made[1:]:
        assert all(map(torch.equal, replayed, made[0]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's pagemap")
def test_a_warmed_up_worker_has_its_own_pages_of_torch_s_code_and_still_computes():
    def state():
        with open("/proc/self/smaps") as file:
            return re.search(r" r-xp .*libc10\.so\n(?:.*\n)*?Anonymous: +(\d+)", file.read())

    loop.warm_up(lambda: torch.ones(3).sin(), time.perf_counter_ns)
    assert int(state()[1]) > 0
    assert torch.ones(3).sum() == 3
