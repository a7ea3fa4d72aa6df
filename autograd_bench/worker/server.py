"""The worker's side of the protocol: a JSON request a line, and a JSON reply to each."""

from __future__ import annotations

import contextlib
import gc
import json
from pathlib import Path
from typing import Any, Callable, Sequence, TextIO

import torch

from autograd_bench.plan.tasks import TASKS, Api
from autograd_bench.worker import (
    control,
    environment,
    failures,
    fingerprint,
    layout,
    loading,
    memory,
    placement,
    tape,
    timing,
)
from autograd_bench.worker.problem import Problem


class Operations:
    """What a request can name: `start` and `prime`, `load` for a model, `choose` for a case."""

    _device: torch.device
    _clock: timing.Clock
    _problem: Problem
    _call: Callable[..., Any]

    def start(self, threads: int, gpu: int, dtype: str) -> str:
        torch.set_num_threads(threads)
        torch.set_num_interop_threads(threads)
        torch.set_default_dtype(getattr(torch, dtype))
        self._device = environment.choose_device(gpu)
        self._clock = timing.clock_for(self._device)
        return environment.STAMP

    def prime(self, apis: list[Api]) -> None:
        """Pay for the imports that a first derivative sets off, outside any case's time limit."""
        for api in apis:
            # A build that cannot do this must say so in a case's row.
            with contextlib.suppress(Exception):
                Problem(torch.sin, (torch.ones(()),), seed=0).bind(TASKS["vjp"], api)()
        # Or a collection that walks all of torch's modules lands in some call and not in others.
        gc.freeze()
        gc.enable()

    def describe(self) -> dict[str, Any]:
        return {"build": environment.build(), "device": environment.device(self._device)}

    def files(self) -> dict[str, str]:
        return {place: str(file) for place, file in layout.all_files().items()}

    def loaded_from_outside(self, folder: str) -> list[str]:
        return environment.loaded_from_outside(folder)

    def inspect(self, path: str, name: str) -> list[str] | None:
        return loading.parameters_of(loading.find_getter(Path(path), name))

    def load(
        self, path: str, name: str, arguments: dict[str, str], seed: int, tape_path: str | None
    ) -> dict[str, Any]:
        # Drop the last model first, so that two never share the memory.
        vars(self).pop("_call", None)
        vars(self).pop("_problem", None)
        gc.collect()
        self._problem, unplayed = loading.load(
            Path(path), name, arguments, seed, self._device, tape_path
        )
        return {"signature": self._problem.signature, "unplayed": unplayed}

    def data_digest(self) -> int:
        return tape.digest(self._problem.inputs)

    def choose(self, task: str, api: Api, memory_limit: int) -> None:
        self._problem.refuse_if_too_dense(TASKS[task], memory_limit)
        self._call = self._problem.bind(TASKS[task], api)

    def fingerprint(self) -> list[dict[str, Any]]:
        return self._fingerprint_at(self._problem.inputs)

    def nudged_fingerprints(self) -> list[list[dict[str, Any]]]:
        return [self._fingerprint_at(fingerprint.nudged(self._problem.inputs, s)) for s in (1, -1)]

    def _fingerprint_at(self, inputs: Sequence[torch.Tensor]) -> list[dict[str, Any]]:
        self._problem.reseed()  # so that dropout drops the same values each time
        return fingerprint.of_result(self._call(inputs))

    def peak_bytes(self) -> int:
        return memory.peak_bytes(self._call, self._device)

    def time_round(self, calls: int, seconds: float | None) -> dict[str, Any]:
        slices, typical = control.time_among_control(self._call, self._clock, calls, seconds)
        return {"slices": slices, "control": typical}

    def warm_up(self) -> float:
        return timing.warm_up(self._call, self._clock)

    def time(self, calls: int, seconds: float | None) -> list[float]:
        return timing.time_calls(self._call, self._clock, calls, seconds)

    def take_turn(
        self, calls: int, cpu: int | None, cold: bool, estimate: float
    ) -> tuple[list[float], int | None]:
        """Time one slice on the CPU that the other side just left, and say where this one ended."""
        placement.move_to(cpu)
        if cold:
            timing.rewarm(self._call, estimate)
        return self.time(calls, None), placement.current_cpu()


def serve(requests: TextIO, replies: TextIO) -> None:
    operations = Operations()
    for line in requests:
        request = json.loads(line)
        try:
            reply = {"value": getattr(operations, request["operation"])(**request["arguments"])}
        except BaseException as error:  # a model may even call sys.exit
            reply = failures.describe(error)
        # On a fresh line, in case a start-up script printed before the pipe was ours.
        replies.write("\n" + json.dumps({"reply_to": request["operation"], **reply}) + "\n")
        replies.flush()
