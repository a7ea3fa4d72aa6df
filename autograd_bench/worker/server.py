"""The worker's side of the protocol: a JSON request a line, and a JSON reply to each."""

from __future__ import annotations

import contextlib
import gc
import json
from pathlib import Path
from typing import Any, Callable, TextIO, cast

import torch

from autograd_bench.plan.tasks import TASKS, Api
from autograd_bench.worker import (
    callgrind,
    compiling,
    control,
    costs,
    differences,
    environment,
    failures,
    fallbacks,
    fingerprint,
    layout,
    loading,
    placement,
    profiler,
    python_time,
    tape,
    timing,
)
from autograd_bench.worker.attempt import Attempt
from autograd_bench.worker.problem import Problem
from autograd_bench.worker.question import Question


class Operations:
    """What a request can name: `start` and `prime`, `load` for a model, `choose` for a case."""

    _device: torch.device
    _clock: timing.Clock
    _problem: Problem
    _call: Callable[..., Any]
    _case: str
    _calls: dict[str, Callable[..., Any]]
    _warm: set[str]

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

    def describe(self, with_digest: bool) -> dict[str, Any]:
        return {"build": environment.build(with_digest), "device": environment.device(self._device)}

    def files(self) -> dict[str, str]:
        return {place: str(file) for place, file in layout.all_files().items()}

    def loaded_from_outside(self, folder: str) -> list[str]:
        return environment.loaded_from_outside(folder)

    def inspect(self, path: str, name: str) -> list[str] | None:
        return loading.parameters_of(loading.find_getter(Path(path), name))

    def load(self, model: dict[str, Any], tape_path: str | None) -> dict[str, Any]:
        # Drop the last model first, so that two never share the memory.
        for name in ("_call", "_problem", "_question"):
            vars(self).pop(name, None)
        self._warm, self._calls = set(), {}
        gc.collect()
        self._problem, unplayed = loading.load(self._device, **model, tape_path=tape_path)
        return {
            "signature": self._problem.signature,
            "unplayed": unplayed,
            "data": fingerprint.of_data(self._problem, is_taped=bool(tape_path)),
            "output": fingerprint.of_output(self._problem),
        }

    def data_digest(self) -> int:
        return tape.digest(self._problem.inputs)

    def choose(self, task: str, api: Api, backend: str | None, memory_limit: int) -> None:
        self._problem.refuse_if_too_dense(TASKS[task], memory_limit)
        self._case = f"{task} {api}"
        if self._case not in self._calls:
            call = self._problem.bind(TASKS[task], api)
            if backend:
                call = compiling.compiled(call, backend)
                call()  # or the warm-up would take the compilation for a call's time
            self._calls[self._case] = call
        self._call = self._calls[self._case]

    def fingerprint(self) -> list[dict[str, Any]]:
        return fingerprint.of_call(self._problem, self._call)

    def nudged_fingerprints(self) -> list[list[dict[str, Any]]]:
        return fingerprint.of_nudged_calls(self._problem, self._call)

    def fingerprints_in_float64(
        self, model: dict[str, Any], task: str, api: Api, memory_limit: int
    ) -> dict[str, Any]:
        """The plain and the nudged ones of a second model. The loaded one stays as it is."""
        dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        loading.forget(Path(model["path"]))  # the getter may draw into its file's globals
        try:
            problem, _ = loading.load(self._device, **model)
            data = fingerprint.of_data(problem, is_taped=False)
            problem.refuse_if_too_dense(TASKS[task], memory_limit)
            call = problem.bind(TASKS[task], api)
            plain = fingerprint.of_call(problem, call)
            return {"data": data, "prints": [plain, *fingerprint.of_nudged_calls(problem, call)]}
        finally:
            torch.set_default_dtype(dtype)
            loading.forget(Path(model["path"]))

    def counts(self) -> dict[str, Any]:
        self._problem.reseed()
        with fallbacks.watching() as looped:
            found = profiler.counts(self._call, self._device)
        return {**found, "fallbacks": looped if fallbacks.CAN_BE_SEEN else None}

    def dissect(self) -> dict[str, Any]:
        self._problem.reseed()
        return {
            "counted": profiler.profile(self._call, 1, memory=True),
            "flops": costs.flops(self._call),
            "saved_bytes": costs.saved_bytes(self._problem),
        }

    def beside_forward(self, seconds: float) -> list[float]:
        self._warm.add(self._case)
        return timing.in_turns([self._call, self._problem.forward], self._clock, seconds)

    def profile_turn(self, calls: int, cpu: int | None, with_python: bool) -> dict[str, Any]:
        if self._case not in self._warm:
            self.warm_up()
        placement.move_to(cpu)
        return {
            "profile": profiler.profile(self._call, calls, memory=False),
            "python": python_time.by_function(self._call, calls) if with_python else {},
            "cpu": placement.current_cpu(),
        }

    def trace(self, path: str) -> None:
        profiler.export_trace(self._call, path)

    def count_instructions(self, calls: int, vgdb: list[str]) -> None:
        callgrind.count(self._call, calls, vgdb)

    def time_round(self, calls: int, seconds: float | None) -> dict[str, Any]:
        slices, typical = control.time_among_control(self._call, self._clock, calls, seconds)
        return {"slices": slices, "control": typical}

    def warm_up(self) -> float:
        self._warm.add(self._case)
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


class RankingOperations(Operations):
    """For `rank`: after `load` comes `pose`, and `attempt` takes the place of `choose`."""

    _question: Question

    def try_compiling(self, backend: str) -> None:
        compiling.compiled(lambda x: x.sin().sum(), backend)(torch.ones(64, device=self._device))

    def pose(self, want: str) -> dict[str, Any]:
        if "_question" not in vars(self):
            self._question = Question(self._problem, want)
        return {"form": vars(self._question.form), "warnings": self._question.warnings}

    def reference(self) -> dict[str, Any]:
        return differences.reference(self._question)

    def attempt(self, code: str, arguments: list[str], backend: str | None) -> None:
        if code not in self._calls:
            self._calls[code] = Attempt(self._question, code, arguments, backend)
        self._call, self._case = self._calls[code], code

    def first_call(self) -> None:
        self._answer = cast(Attempt, self._call).run()

    def projections_of_first_call(self) -> list[float]:
        """A request of its own, since for a large model this takes longer than the call."""
        return self._question.projections(vars(self).pop("_answer"))

    def projections(self, nudge: int) -> list[float]:
        return cast(Attempt, self._call).projections(nudge)

    def projections_in_float64(self) -> list[float]:
        return cast(Attempt, self._call).projections_in_float64()

    def compiled_graphs(self) -> int:
        return compiling.graphs()


def serve(requests: TextIO, replies: TextIO) -> None:
    operations = RankingOperations()
    for line in requests:
        request = json.loads(line)
        try:
            reply = {"value": getattr(operations, request["operation"])(**request["arguments"])}
        except BaseException as error:  # a model may even call sys.exit
            reply = failures.describe(error)
        # On a fresh line, in case a start-up script printed before the pipe was ours.
        replies.write("\n" + json.dumps({"reply_to": request["operation"], **reply}) + "\n")
        replies.flush()
