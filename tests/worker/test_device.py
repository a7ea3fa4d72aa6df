"""The device layer, on a fake accelerator whose work ends only when somebody waits for it."""

import time
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch
from in_process import session_on

from autograd_bench import protocol
from autograd_bench.errors import InputError
from autograd_bench.plan.case import Source
from autograd_bench.worker import device, failures
from autograd_bench.worker.model import values
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.side_effects import SideEffects
from autograd_bench.worker.profile import profiler
from autograd_bench.worker.subjects import model as models
from autograd_bench.worker.subjects.operator import Operator

GIB, KERNEL_SECONDS = 2**30, 0.5


class Event(NamedTuple):
    """Stands for one of Kineto's events."""

    label: str
    kind: str = "CPU"
    start: int = 0
    length: int = 0
    index: int = 0

    def __getattr__(self, name):
        values = {"name": self.label, "device_type": SimpleNamespace(name=self.kind)}
        values |= {"start_ns": self.start, "duration_ns": self.length, "device_index": self.index}
        return lambda: values[name]


class FakeGpu:
    """Stands for torch.cuda. Its queue runs on a clock of its own, behind the host's."""

    def __init__(self):
        self.now = self.free_at = self.launches = self.state = 0
        self.reserved, self.total, self.held, self.peak = GIB, 8 * GIB, 100, 999
        self.events, self.host_seconds, self.kernel_seconds = [], 0, KERNEL_SECONDS

    def launch(self, index=0):
        is_cold = not self.launches or not self.reserved
        length = int(self.kernel_seconds * 1e9) * (10 if is_cold else 1)
        start = max(self.now, self.free_at)
        self.events += [Event("cudaLaunchKernel"), Event("kernel", "CUDA", start, length, index)]
        self.free_at, self.now = start + length, self.now + int(self.host_seconds * 1e9)
        self.launches, self.reserved = self.launches + 1, self.reserved or GIB
        self.peak = max(self.peak, self.held + 64)

    def synchronize(self, _index):
        self.events.append(Event("cudaDeviceSynchronize"))
        self.now = max(self.now, self.free_at)

    def reset_peak_memory_stats(self, _index):
        self.peak = self.held

    def empty_cache(self):
        self.reserved = 0

    def memory_allocated(self, _index):
        return self.held

    def max_memory_allocated(self, _index):
        return self.peak

    def memory_reserved(self, _index):
        return self.reserved

    def mem_get_info(self, _index):
        return self.total - self.reserved, self.total

    def get_rng_state(self):
        return torch.tensor([self.state])


@pytest.fixture
def gpu(monkeypatch):
    fake = FakeGpu()
    monkeypatch.setattr(time, "perf_counter_ns", lambda: fake.now)
    monkeypatch.setattr(time, "perf_counter", lambda: fake.now / 1e9)
    record = profiler._run_under_profiler

    def with_the_gpus_events(*arguments, **named):
        fake.events = []
        events = [*record(*arguments, **named).events(), *fake.events]
        return SimpleNamespace(events=lambda: events)

    monkeypatch.setattr(profiler, "_run_under_profiler", with_the_gpus_events)
    monkeypatch.setattr(device.Device, "launch_a_kernel", lambda _self: fake.launch())
    return fake


def loaded(monkeypatch, on, work):
    """A worker that holds a model, each of whose calls does some work on the fake."""
    model = lambda x: (work(), x.sin().sum())[1], torch.ones(2)
    monkeypatch.setattr(models, "find_getter", lambda *_: lambda _device: model)
    remote = session_on(on).remote
    assert isinstance(remote.load(Source("model", "model.py", "model", "model")), protocol.Loaded)
    assert remote.choose(protocol.TaskCall("vjp", "autograd", None)) is None
    return remote


@pytest.fixture(params=["torch.accelerator", "an older torch"])
def worker(request, gpu, monkeypatch):
    common = gpu if request.param == "torch.accelerator" else None
    return loaded(monkeypatch, device.Device(torch.device("cpu", 0), common, gpu), gpu.launch)


def test_each_timed_call_holds_its_own_work_and_no_other(worker):
    assert worker.time(protocol.Slice(3)).wall == [KERNEL_SECONDS] * 3
    code = "def fastest_gradient(f, x): return torch.func.grad(f)(x)"
    worker.choose(protocol.StrategyCall("gradient", code, ["f", "x"], None))
    assert worker.rank.time_first_call() == KERNEL_SECONDS


def test_the_warm_up_goes_on_past_a_long_cold_call(worker, gpu):
    gpu.launches = 0
    assert worker.warm_up(0.02).wall == [KERNEL_SECONDS]


def test_the_peak_is_the_devices_own(worker):
    assert worker.count().peak_bytes == 64


def test_the_gpus_time_shows_a_slower_kernel_that_the_host_hides(worker, gpu):
    gpu.host_seconds = 2
    for gpu.kernel_seconds in (0.5, 1.0):
        assert worker.time(protocol.Slice(2)).wall == [2, 2]
        assert worker.time_on_gpu(3) == [gpu.kernel_seconds] * 3


def test_streams_that_overlap_count_once_and_a_users_mark_is_no_kernel():
    marks = [Event("Optimizer.step"), Event("Optimizer.step", "CUDA", 0, 99)]
    spans = (0, 10), (5, 10), (6, 1), (30, 5)
    kernels = device.CPU.kernels([*marks, *(Event("k", "CUDA", *span) for span in spans)])
    assert device.busy_seconds(kernels) == 20e-9


@pytest.mark.parametrize(("launches", "waits"), [(0, 0), (1, 0), (3, 2)])
def test_a_call_that_chooses_its_own_gpu_is_waited_for_counted_and_labelled(
    gpu, monkeypatch, launches, waits
):
    def work():
        for done in range(launches):
            gpu.launch(index=1)
            done < waits and gpu.synchronize(1)

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda i: i == 1, raising=False)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda i: gpu.synchronize(i) if i else 1 / 0)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _seed: None)
    worker = loaded(monkeypatch, device.CPU, work)
    assert worker.time(protocol.Slice(1)).wall == [launches * KERNEL_SECONDS or 1e-9]
    counts = worker.count()
    expected = launches, waits, ["cuda:1" if launches else "cpu"]
    assert (counts.launches, counts.synchronizations, counts.devices) == expected


def test_a_profiler_that_cannot_see_the_gpu_does_not_make_it_the_cpu(worker, monkeypatch):
    monkeypatch.setattr(device.Device, "kernels", lambda *_: [])
    assert (worker.count().launches, worker.count().devices) == (None, None)


@pytest.mark.parametrize(("gibibytes", "left"), [(3, 3), (5, 0)])
def test_a_cache_that_would_starve_the_other_side_is_emptied_and_refilled_untimed(
    worker, gpu, gibibytes, left
):
    gpu.reserved = gibibytes * GIB
    worker.time(protocol.Slice(1))
    assert gpu.reserved == left * GIB
    assert worker.time(protocol.Slice(1)).wall == [KERNEL_SECONDS]


def cuda(gpu):
    return device.Device(torch.device("cuda", 0), None, gpu)


def test_a_draw_on_the_device_makes_the_function_random(gpu):
    def function(x):
        gpu.state += 1
        return x.sum()

    assert Problem(function, torch.ones(1), 0, device=cuda(gpu)).side_effects.is_random
    assert not Problem(torch.sum, torch.ones(1), 0, device=cuda(gpu)).side_effects.is_random


@pytest.mark.parametrize("matters", [True, False])
def test_tf32_widens_the_tolerance_only_of_a_case_that_it_changes(gpu, monkeypatch, matters):
    def function(x):
        return x.square().sum() * (1.001 if matters and torch.backends.cudnn.allow_tf32 else 1)

    monkeypatch.setattr(models, "find_getter", lambda *_: lambda _device: (function, torch.ones(9)))
    worker = session_on(device.Device(torch.device("cpu", 0), None, gpu)).remote
    worker.load(Source("model", "model.py", "model", "model"))
    worker.choose(protocol.TaskCall("vjp", "autograd", None))
    plain, nudged = (worker.fingerprint(nudge)[0].norm for nudge in (0, -1))
    assert (abs(nudged / plain - 1) > 1e-4) == matters and torch.backends.cudnn.allow_tf32


def test_the_settings_that_a_file_changes_are_reported(gpu, monkeypatch):
    def getter(_device):
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
        return torch.sum, torch.ones(1)

    monkeypatch.setattr(models, "find_getter", lambda *_: getter)
    monkeypatch.setattr(values, "placed", lambda _function, inputs, _where: inputs)
    found = session_on(cuda(gpu)).remote.load(Source("model", "model.py", "model", "model"))
    assert found.device_settings == {"cuDNN benchmark": "True"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA would be chosen first")
def test_another_accelerator_is_taken_only_when_a_number_asks_for_it(monkeypatch):
    xpu = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2, set_device=id)
    monkeypatch.setattr(device.Device, "clock", lambda _self: 0)
    monkeypatch.setattr(torch, "xpu", xpu, raising=False)
    assert [str(device.choose(gpu).where) for gpu in (-2, -1, 1)] == ["cpu", "cpu", "xpu:1"]
    with pytest.raises(InputError, match="no GPU 2: it can use 2"):
        device.choose(2)


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has", "2.00 GiB; the GPU's own"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "GPU's own"),
        ("MPS backend out of memory (MPS allocated: 9 GB)", "GPU's own"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "one process at a time"),
    ],
)
def test_a_full_device_is_out_of_memory_and_the_hosts_limit_is_not_blamed(message, advice):
    found = failures.describe(RuntimeError(message))
    assert found.status == "out-of-memory"
    assert advice in found.message and "--max-memory" not in found.message


def test_a_missing_engine_of_cudnn_is_no_lack_of_memory():
    error = RuntimeError("GET was unable to find an engine to execute this computation")
    assert failures.describe(error).status == "failed"


def test_a_cudnn_rnn_under_torch_func_is_unsupported_and_its_remedy_works(monkeypatch):
    def flatten_parameters(_self):
        raise RuntimeError("Cannot access data pointer of Tensor that doesn't have storage")

    rnn = torch.nn.LSTM(1, 1)
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", flatten_parameters)
    with pytest.raises(RuntimeError) as caught:
        rnn.float()
    found = failures.describe(caught.value, SideEffects())
    assert found.status == "unsupported"
    monkeypatch.setattr(torch.backends.cudnn, "enabled", True)
    exec(found.message.rpartition("turn cuDNN off: ")[2], {"torch": torch})
    assert not torch.backends.cudnn.enabled


@pytest.mark.parametrize(("is_usable", "status"), [(True, "unsupported"), (False, "crashed")])
def test_an_operator_that_leaves_the_device_unusable_costs_its_worker(gpu, is_usable, status):
    def illegal_access(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    session = session_on(cuda(gpu))
    session.subject = Operator.__new__(Operator)
    session.subject.side_effects, session.subject.call = SideEffects(), illegal_access
    if not is_usable:
        gpu.synchronize = illegal_access
    assert session.remote.choose(protocol.TaskCall("vjp", "autograd", None)).status == status
