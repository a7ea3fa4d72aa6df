"""The device that a worker computes on: waiting for it, its memory, generator and settings.

Only this file knows one kind of accelerator from another. None has run on real hardware.
"""

from __future__ import annotations

import contextlib
import re
import time
from functools import partial
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import torch
from torch import Tensor

from autograd_bench.errors import InputError
from autograd_bench.results import records

_ANY_GPU, _NO_GPU = -2, -1
_KINDS = ("cuda", "xpu", "mps")
_WAIT = re.compile(r"(cuda|hip)(Device|Stream|Event)Synchronize")


class Kernel(NamedTuple):
    """A kernel, a copy or a fill, as the GPU ran it. The times are in nanoseconds."""

    start: int
    end: int
    name: str
    device: str


def busy_seconds(kernels: Sequence[Kernel]) -> float:
    """Return for how long any of some kernels ran, which counts overlapping streams once."""
    busy = reached = 0
    for kernel in sorted(kernels):
        busy += max(0, kernel.end - max(kernel.start, reached))
        reached = max(reached, kernel.end)
    return busy / 1e9


def _cuda_contexts() -> list[torch.device]:
    """List the GPUs that this process has used. Asking must not make a context on the others."""
    indices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    used = (i for i in indices if torch._C._cuda_hasPrimaryContext(i))  # type: ignore[attr-defined]
    return [torch.device("cuda", index) for index in used]


class Device:
    """The CPU or an accelerator. A call on either may have chosen further GPUs by itself."""

    was_emptied = False
    """Whether the next call has to ask the driver for its memory again."""

    def __init__(self, where: torch.device, common: Any = None, own: Any = None) -> None:
        """Wrap a device, given torch.accelerator if torch has it, and a module like torch.cuda."""
        self.where, self._common, self._own = where, common, own
        self.is_accelerator = own is not None
        self._index = () if where.type == "mps" else (where.index,)  # its functions take none

    def _find_function(self, name: str) -> Callable[..., Any] | None:
        return getattr(self._common, name, None) or getattr(self._own, name, None)

    def _query(self, name: str) -> Any:
        """Ask the device for a figure, or return None if this kind of device does not keep it."""
        function = self._find_function(name)
        with contextlib.suppress(RuntimeError):
            return function(*self._index) if function else None
        return None

    def gpus_in_use(self) -> list[torch.device]:
        return list(dict.fromkeys([self.where] * self.is_accelerator + _cuda_contexts()))

    def _wait_for(self, gpu: torch.device) -> Callable[[], object]:
        if gpu == self.where and (wait := self._find_function("synchronize")):
            return partial(wait, *self._index)
        return partial(torch.cuda.synchronize, gpu.index)

    @property
    def clock(self) -> Callable[[], int]:
        """A clock in nanoseconds that first waits for every GPU in use to finish its work."""
        waits = list(map(self._wait_for, self.gpus_in_use()))

        def synchronized() -> int:
            for wait in waits:
                wait()
            return time.perf_counter_ns()

        return synchronized if waits else time.perf_counter_ns

    def profiler_activities(self) -> set[Any]:
        """Return what the profiler has to record beside the host, to see the GPUs in use."""
        kinds = {gpu.type.upper() for gpu in self.gpus_in_use()}
        supported = torch.profiler.supported_activities() if kinds else ()
        return {activity for activity in supported if activity.name in kinds}

    def launch_a_kernel(self) -> None:
        """Give a GPU in use the least bit of work, by which to see if the profiler sees any."""
        torch.ones(1, device=self.gpus_in_use()[0])

    def kernels(self, events: Sequence[Any]) -> list[Kernel]:
        """Return the GPUs' work among the profiler's events, in the order of time."""
        on_host = {event.name() for event in events if event.device_type().name == "CPU"}
        # A range that the user marked on the host is repeated on the GPU's timeline.
        return sorted(_as_kernel(event) for event in events if event.name() not in on_host)

    def synchronizations(self, events: Sequence[Any]) -> int:
        """Count the calls of the CUDA or HIP runtime that wait for a device, stream or event."""
        return sum(bool(_WAIT.fullmatch(event.name())) for event in events)

    @contextlib.contextmanager
    def without_tf32(self, is_wanted: bool = True) -> Iterator[None]:
        """Have float32 operators keep all their bits for a while."""
        with contextlib.ExitStack() as stack:
            for backend, name, off in _tf32_switches() if is_wanted and self.gpus_in_use() else ():
                if (usual := getattr(backend, name)) != off:
                    stack.callback(setattr, backend, name, usual)
                    setattr(backend, name, off)
            yield

    def is_usable(self) -> bool:
        """Tell whether it still works. After an illegal memory access, CUDA never does again."""
        try:
            self.clock()
        except RuntimeError:
            return False
        return True

    def describe(self) -> records.DeviceDescription:
        name = self._query("get_device_name") or (self._own and self.where.type.upper())
        return records.DeviceDescription(self.where.type, name, self.settings())

    def uuid(self) -> str | None:
        """Return the name by which nvidia-smi knows it, whichever devices are visible here."""
        uuid = getattr(self._query("get_device_properties"), "uuid", None)
        return f"GPU-{uuid}" if uuid and self.where.type == "cuda" and torch.version.cuda else None

    def settings(self) -> dict[str, str]:
        if self.where.type != "cuda":
            return {}
        cudnn = torch.backends.cudnn
        values = {
            "CUDA": torch.version.cuda or torch.version.hip,
            "cuDNN": cudnn.version() if cudnn.enabled else "off",
            "cuDNN benchmark": cudnn.benchmark,
            "cuDNN deterministic": cudnn.deterministic,
            "cuDNN TF32": _allows_tf32(getattr(cudnn, "conv", cudnn)),
            "matmul TF32": _allows_tf32(torch.backends.cuda.matmul),
        }
        return {name: str(value) for name, value in values.items()}

    def generator_states(self) -> list[Tensor]:
        return [module.get_rng_state() for module in (torch, self._own) if module]

    def next_draws(self) -> list[Tensor]:
        """Return the next draws of an accelerator's generator, and leave it as it was."""
        if not self._own:
            return []
        state = self._own.get_rng_state()
        try:
            return [draw(64, device=self.where) for draw in (torch.rand, torch.randn)]
        finally:
            self._own.set_rng_state(state)

    def _free_and_total(self) -> Sequence[int]:
        return self._query("get_memory_info") or self._query("mem_get_info") or (0, 0)

    def memory_bytes(self) -> int | None:
        """Return the size of an accelerator's memory."""
        return self._free_and_total()[1] or None

    def allocated_bytes(self) -> int | None:
        """Return the bytes that tensors hold on an accelerator."""
        held: int | None = self._query("memory_allocated")
        return held

    @contextlib.contextmanager
    def watching_the_peak(self) -> Iterator[Callable[[], int | None]]:
        """Yield a function that reads an accelerator's peak memory beyond what is held now."""
        self._query("reset_peak_memory_stats")
        held = self.allocated_bytes()

        def beyond() -> int | None:
            peak = self._query("max_memory_allocated")
            return None if not peak or held is None else peak - held

        yield beyond

    def leave_room(self) -> None:
        """Empty the cache if a like worker would not fit, which costs an untimed call a turn."""
        (free, total), empty = self._free_and_total(), self._find_function("empty_cache")
        if total and empty and free < (self._query("memory_reserved") or 0):
            empty()
            self.was_emptied = True


CPU = Device(torch.device("cpu"))


def _as_kernel(event: Any) -> Kernel:
    if hasattr(event, "start_ns"):
        start, length = event.start_ns(), event.duration_ns()
    else:  # before torch 2.4
        start, length = 1000 * event.start_us(), 1000 * event.duration_us()
    device = f"{event.device_type().name.lower()}:{event.device_index()}"
    return Kernel(start, start + length, event.name(), device)


def _tf32_switches() -> Iterator[tuple[Any, str, object]]:
    """Yield each switch for TF32 with its value for off. Torch refuses a mix of old and new."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    for backend in (matmul, cudnn):
        try:
            _ = backend.allow_tf32
        except RuntimeError:
            parts = [matmul] if backend is matmul else [getattr(cudnn, n) for n in ("conv", "rnn")]
            yield from ((part, "fp32_precision", "ieee") for part in parts)
        else:
            yield backend, "allow_tf32", False


def _allows_tf32(backend: Any) -> bool:
    """Tell whether TF32 is allowed.

    From torch 2.9, reading the older switch fails once the newer one has been used.
    """
    try:
        return bool(backend.fp32_precision == "tf32")
    except (AttributeError, AssertionError):  # torch 2.0 raises the latter for an unknown name
        return bool(backend.allow_tf32)


def choose(gpu: int) -> Device:
    """Choose the device.

    By default only CUDA is taken, as in the classic tool. A number asks for any accelerator.
    """
    if gpu == _NO_GPU or (gpu == _ANY_GPU and not torch.cuda.is_available()):
        return CPU
    index, kind = max(gpu, 0), next(filter(_device_count, _KINDS), "cuda")
    if index >= (count := _device_count(kind)):
        is_built = count or torch.backends.cuda.is_built()
        cause = f"it can use {count} GPU(s)" if is_built else "it was built without CUDA"
        raise InputError(
            f"torch {torch.__version__} has no GPU {index}: {cause}; --gpu -1 selects the CPU"
        )
    own = getattr(torch, kind)
    if kind != "mps":
        own.set_device(index)
    chosen = Device(torch.device(kind, index), getattr(torch, "accelerator", None), own)
    chosen.clock()  # which makes its context, so that this counts as start-up
    return chosen


def _device_count(kind: str) -> int:
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    own = getattr(torch, kind, None)
    return int(own.device_count()) if own and own.is_available() else 0
