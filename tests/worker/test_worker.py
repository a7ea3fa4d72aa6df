"""The parts of a worker that need no process of their own."""

import itertools
import os
import re
import sys
import threading
import time
from dataclasses import replace
from unittest.mock import ANY

import pytest
import torch

from autograd_bench.protocol import Slice
from autograd_bench.results.counts import Counts
from autograd_bench.stats.agreement import mismatch
from autograd_bench.worker.device import CPU
from autograd_bench.worker.model import fingerprint, replay
from autograd_bench.worker.profile import profiler, python_time
from autograd_bench.worker.timing import loop, usage
from autograd_bench.worker.timing.loop import Call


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
    assert loop.time_calls(watch.call, watch.clock, 2)[0] == [0.001, 0.002]
    assert loop.time_calls(watch.call, watch.clock, 99, lambda _: watch.now > 8e6)[0] == [
        0.003,
        0.001,
        0.002,
    ]


def test_cpu_time_leaves_out_a_wait_and_never_exceeds_the_wall_clock():
    watch = Stopwatch(4)
    assert loop.time_calls(watch.call, watch.clock, 1, cpu_clock=lambda: watch.now // 4)[1] == [
        0.001
    ]
    assert loop.time_calls(watch.call, watch.clock, 1, cpu_clock=lambda: watch.now * 2)[1] == [
        0.004
    ]


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/schedstat"), reason="needs Linux")
def test_a_sleep_counts_as_blocked_and_another_threads_work_as_its_own():
    def compute():
        end = time.thread_time() + 0.02
        while time.thread_time() < end:
            pass

    def delegate():
        thread = threading.Thread(target=compute)
        thread.start()
        thread.join()

    timer = loop.Timer(CPU)
    assert timer.time(Call(lambda: time.sleep(0.02)), Slice(1)).usage.blocked_seconds > 0.019
    assert timer.time(Call(delegate), Slice(1)).usage.other_threads_seconds > 0.019
    assert timer.time(Call(compute), Slice(3)).usage.cpu_seconds > 0.059


def test_the_peak_is_exact():
    def call():
        first, second = torch.ones(1000), torch.ones(500)
        del first
        return second, torch.ones(250)

    assert profiler.counts(Call(call), CPU) == Counts(4 * 1500, ANY, 4 * 1750, [], None, 0)


@pytest.mark.parametrize("keeps", ["each graph", "each loss", "the last graph"])
def test_what_each_call_leaves_allocated_is_exact(keeps):
    weight, losses = torch.ones(1000, requires_grad=True), []

    def call():
        loss = weight.exp().sum()
        losses[-1 if keeps == "the last graph" else len(losses) :] = [
            loss.detach() if keeps == "each loss" else loss
        ]

    call()
    expected = {"each graph": 4004, "each loss": 4, "the last graph": 0}[keeps]
    assert profiler.counts(Call(call), CPU).retained_bytes == expected


def test_python_calls_are_counted_as_cprofile_counts_them():
    x = torch.ones(2)
    counts = python_time.counts(lambda: torch.autograd.functional.vjp(torch.sin, x, x))
    assert [
        counts[f"{name} in torch/autograd/__init__.py"] for name in ("grad", "_make_grads")
    ] == [1, 1]


def test_the_work_that_prepares_a_call_is_not_timed():
    watch = Stopwatch(7, 1)
    assert loop.time_calls(watch.call, watch.clock, 2, prepare=watch.call)[0] == [0.001] * 2


def prints(*tensors):
    found = list(map(fingerprint.sketch_of, fingerprint.tensors_in(tensors)))
    return [replace(tensor, noise=1e-6 * tensor.norm) for tensor in found]


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e15])
def test_a_tensor_is_judged_at_its_own_scale(scale):
    torch.manual_seed(0)
    large, small = torch.randn(600_000), scale * torch.randn(300)
    assert mismatch(prints(large, small), prints(large * (1 + 1e-6), small * (1 - 1e-6))) is None
    assert "in returned tensor 2" in mismatch(prints(large, small), prints(large, small * 1.01))
    assert "in returned tensor 1" in mismatch(prints(large, small), prints(large.flip(0), small))


def test_a_recording_replays_draws_and_counts_those_that_it_lacks(tmp_path):
    made = []

    def make(*extra_shapes):
        hidden = torch.randn(5)
        inputs = [*map(torch.rand, extra_shapes), torch.empty(2, 3).normal_().exp()]
        made.append((hidden, inputs[-1]))
        return inputs[-1:]

    path = str(tmp_path / "recording")
    assert replay.through(path, make) == 0
    assert replay.through(path, make) == 0
    assert replay.through(path, lambda: make(7)) == 1
    for replayed in made[1:]:
        assert all(map(torch.equal, replayed, made[0]))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's pagemap")
def test_a_warmed_up_worker_has_its_own_pages_of_torch_s_code_and_still_computes():
    def state():
        with open("/proc/self/smaps") as file:
            return re.search(r" r-xp .*libc10\.so\n(?:.*\n)*?Anonymous: +(\d+)", file.read())

    loop.Timer(CPU).warm_up(Call(lambda: torch.ones(3).sin()), 0.01, False, None)
    assert int(state()[1]) > 0
    assert torch.ones(3).sum() == 3


def test_a_coarse_cpu_clock_does_not_inflate_the_mean(monkeypatch):
    monkeypatch.setattr(usage, "_open_scheduler_statistics", lambda: None)
    meter, wall, cpu = usage.Meter(), iter([0.0, 0.003]), iter([0.0, 0.016, 0.016])
    monkeypatch.setattr(usage.time, "perf_counter", lambda: next(wall))
    monkeypatch.setattr(usage.time, "thread_time", lambda: next(cpu))
    meter.start()
    assert meter.stop(1).seconds == 0.003
