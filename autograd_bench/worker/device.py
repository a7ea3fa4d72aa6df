"""The device that a worker computes on: waiting for it, its memory, generator and settings.

Only this file knows one kind of accelerator from another. None has run on real hardware.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable, Iterator

import torch
from torch import Tensor

from autograd_bench.errors import InputError
from autograd_bench.results import records

_ANY_GPU, _NO_GPU = -2, -1
_KINDS = ("cuda", "xpu", "mps")
# Tensor cores may round float32 operands to ten bits.
_TF32_EPSILON = 2.0**-10


class Device:
    """The CPU, whose work is done when a call returns."""

    where = torch.device("cpu")
    is_accelerator = False
    was_emptied = False
    """Whether the next call has to ask the driver for its memory again."""

    @property
    def clock(self) -> Callable[[], int]:
        """A clock in nanoseconds that first waits for the device to finish its work."""
        return time.perf_counter_ns

    def describe(self) -> records.DeviceDescription:
        return records.DeviceDescription("cpu", None, {})

    def uuid(self) -> str | None:
        """Return the name by which nvidia-smi knows it, whichever devices are visible here."""
        return None

    def settings(self) -> dict[str, str]:
        return {}

    def float32_epsilon(self) -> float:
        """Return the epsilon of the coarsest arithmetic that a float32 operator may use."""
        return torch.finfo(torch.float32).eps

    def generator_states(self) -> list[Tensor]:
        return [torch.get_rng_state()]

    def next_draws(self) -> list[Tensor]:
        """Return the next draws of the accelerator's generator, and leave it as it was."""
        return []

    def memory_bytes(self) -> int | None:
        """Return the size of the accelerator's memory."""
        return None

    @contextlib.contextmanager
    def watching_the_peak(self) -> Iterator[Callable[[], int | None]]:
        """Yield a function that reads the accelerator's peak memory beyond what is held now."""
        yield lambda: None

    def leave_room(self) -> None:
        """Free cached memory, so that another worker has room for its turn."""

    def is_usable(self) -> bool:
        """Tell whether it still works. After an illegal memory access, CUDA never does again."""
        try:
            self.clock()
        except RuntimeError:
            return False
        return True

    def allocated_bytes(self) -> int | None:
        """Return the bytes that tensors hold on an accelerator."""
        return None


CPU = Device()


class Accelerator(Device):
    is_accelerator = True

    def __init__(self, where: torch.device, common: Any, own: Any) -> None:
        """Wrap a device, given torch.accelerator if torch has it, and a module like torch.cuda."""
        self.where, self._common, self._own = where, common, own
        self._index = () if where.type == "mps" else (where.index,)  # its functions take none

    def _find_function(self, name: str) -> Callable[..., Any] | None:
        return getattr(self._common, name, None) or getattr(self._own, name, None)

    def _query(self, name: str) -> Any:
        """Ask the device for a figure, or return None if this kind of device does not keep it."""
        function = self._find_function(name)
        with contextlib.suppress(RuntimeError):
            return function(*self._index) if function else None
        return None

    @property
    def clock(self) -> Callable[[], int]:
        wait, index = self._find_function("synchronize"), self._index
        assert wait

        def synchronized() -> int:
            wait(*index)
            return time.perf_counter_ns()

        return synchronized

    def describe(self) -> records.DeviceDescription:
        name = self._query("get_device_name") or self.where.type.upper()
        return records.DeviceDescription(self.where.type, name, self.settings())

    def uuid(self) -> str | None:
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

    def float32_epsilon(self) -> float:
        uses_tf32 = any("TF32" in name and on == "True" for name, on in self.settings().items())
        return _TF32_EPSILON if uses_tf32 else super().float32_epsilon()

    def generator_states(self) -> list[Tensor]:
        return [torch.get_rng_state(), self._own.get_rng_state()]

    def next_draws(self) -> list[Tensor]:
        state = self._own.get_rng_state()
        try:
            return [draw(64, device=self.where) for draw in (torch.rand, torch.randn)]
        finally:
            self._own.set_rng_state(state)

    def _free_and_total(self) -> tuple[int, int] | None:
        memory: tuple[int, int] | None = self._query("get_memory_info") or self._query(
            "mem_get_info"
        )
        return memory

    def memory_bytes(self) -> int | None:
        memory = self._free_and_total()
        return memory[1] if memory else None

    def allocated_bytes(self) -> int | None:
        held: int | None = self._query("memory_allocated")
        return held

    @contextlib.contextmanager
    def watching_the_peak(self) -> Iterator[Callable[[], int | None]]:
        self._query("reset_peak_memory_stats")
        held = self.allocated_bytes()

        def beyond() -> int | None:
            peak = self._query("max_memory_allocated")
            return None if not peak or held is None else peak - held

        yield beyond

    def leave_room(self) -> None:
        """Empty the cache if a like worker would not fit.

        A cold cache costs an untimed call at each turn.
        """
        memory, reserved = self._free_and_total(), self._query("memory_reserved")
        if (
            memory
            and reserved
            and memory[0] < reserved
            and (empty := self._find_function("empty_cache"))
        ):
            empty()
            self.was_emptied = True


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
    return Accelerator(torch.device(kind, index), getattr(torch, "accelerator", None), own)


def _device_count(kind: str) -> int:
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    own = getattr(torch, kind, None)
    return int(own.device_count()) if own and own.is_available() else 0
