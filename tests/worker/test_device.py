"""The device layer, on a fake accelerator whose work ends only when somebody waits for it."""

import time
from types import SimpleNamespace

import pytest
import torch
from in_process import session_on

from autograd_bench import protocol
from autograd_bench.errors import InputError
from autograd_bench.plan.case import Source
from autograd_bench.worker import device, failures
from autograd_bench.worker.model import fingerprint, values
from autograd_bench.worker.model.precision import Precision
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.side_effects import SideEffects
from autograd_bench.worker.subjects import model as models
from autograd_bench.worker.subjects.operator import Operator

GIB, KERNEL_SECONDS = 2**30, 0.5


class FakeGpu:
    """Stands for torch.cuda."""

    def __init__(self):
        self.now = self.queued = self.launches = self.state = 0
        self.reserved, self.total, self.held, self.peak = GIB, 8 * GIB, 100, 999

    def launch(self):
        is_cold = not self.launches or not self.reserved
        self.queued += int(KERNEL_SECONDS * 1e9) * (10 if is_cold else 1)
        self.launches, self.reserved = self.launches + 1, self.reserved or GIB
        self.peak = max(self.peak, self.held + 64)

    def synchronize(self, _index):
        self.now, self.queued = self.now + self.queued, 0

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
    return fake


@pytest.fixture(params=["torch.accelerator", "an older torch"])
def ask(request, gpu, monkeypatch):
    """Of a worker that has loaded a model, each of whose calls launches one kernel."""
    common = gpu if request.param == "torch.accelerator" else None
    session = session_on(device.Accelerator(torch.device("cpu", 0), common, gpu))
    model = lambda x: (gpu.launch(), x.sin().sum())[1], torch.ones(2)
    monkeypatch.setattr(models, "find_getter", lambda *_: lambda _device: model)

    def ask(message):
        reply = session.reply_to(message)
        assert not isinstance(reply, protocol.Failure), reply
        return reply

    ask(protocol.Load(Source("model", "model.py", "model", "model"), None))
    ask(protocol.TaskCall("vjp", "autograd", None))
    return ask


def test_each_timed_call_holds_its_own_work_and_no_other(ask):
    assert ask(protocol.Slice(3)).wall == [KERNEL_SECONDS] * 3
    code = "def fastest_gradient(f, x): return torch.func.grad(f)(x)"
    ask(protocol.StrategyCall("gradient", code, ["f", "x"], None))
    assert ask(protocol.MakeFirstCall()) == KERNEL_SECONDS


def test_the_warm_up_goes_on_past_a_long_cold_call(ask, gpu):
    gpu.launches = 0
    assert ask(protocol.WarmUp(0.02, retains_memory=False)).wall == [KERNEL_SECONDS]


def test_the_peak_is_the_devices_own(ask):
    assert ask(protocol.Count()).peak_bytes == 64


@pytest.mark.parametrize(("gibibytes", "left"), [(3, 3), (5, 0)])
def test_a_cache_that_would_starve_the_other_side_is_emptied_and_refilled_untimed(
    ask, gpu, gibibytes, left
):
    gpu.reserved = gibibytes * GIB
    ask(protocol.Slice(1))
    assert gpu.reserved == left * GIB
    assert ask(protocol.Slice(1)).wall == [KERNEL_SECONDS]


def cuda(gpu):
    return device.Accelerator(torch.device("cuda", 0), None, gpu)


def test_a_draw_on_the_device_makes_the_function_random(gpu):
    def function(x):
        gpu.state += 1
        return x.sum()

    assert Problem(function, torch.ones(1), 0, device=cuda(gpu)).side_effects.is_random
    assert not Problem(torch.sum, torch.ones(1), 0, device=cuda(gpu)).side_effects.is_random


@pytest.mark.parametrize(("is_on", "step"), [(True, 2**-10), (False, 2**-18)])
def test_values_are_nudged_by_tf32s_epsilon_only_when_it_is_on(gpu, monkeypatch, is_on, step):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(allow_tf32=is_on))
    (moved,) = fingerprint.nudged([torch.ones(1)], Precision(), cuda(gpu), 1)
    assert abs(moved.item() - 1) == step


def test_the_settings_that_a_file_changes_are_reported(gpu, monkeypatch):
    def getter(_device):
        monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
        return torch.sum, torch.ones(1)

    monkeypatch.setattr(models, "find_getter", lambda *_: getter)
    monkeypatch.setattr(values, "placed", lambda _function, inputs, _where: inputs)
    load = protocol.Load(Source("model", "model.py", "model", "model"), None)
    loaded = session_on(cuda(gpu)).reply_to(load)
    assert loaded.device_settings == {"cuDNN benchmark": "True"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA would be chosen first")
def test_another_accelerator_is_taken_only_when_a_number_asks_for_it(monkeypatch):
    xpu = SimpleNamespace(is_available=lambda: True, device_count=lambda: 2, set_device=id)
    monkeypatch.setattr(torch, "xpu", xpu, raising=False)
    assert [str(device.choose(gpu).where) for gpu in (-2, -1, 1)] == ["cpu", "cpu", "xpu:1"]
    with pytest.raises(InputError, match="no GPU 2: it can use 2"):
        device.choose(2)


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has", "2.00 GiB; the GPU's own"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "GPU's own"),
        ("GET was unable to find an engine to execute this computation", "GPU's own"),
        ("MPS backend out of memory (MPS allocated: 9 GB)", "GPU's own"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "one process at a time"),
    ],
)
def test_a_full_device_is_out_of_memory_and_the_hosts_limit_is_not_blamed(message, advice):
    found = failures.describe(RuntimeError(message))
    assert found.status == "out-of-memory"
    assert advice in found.message and "--max-memory" not in found.message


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
