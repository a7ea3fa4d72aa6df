"""A worker's answer to each request of the protocol."""

from __future__ import annotations

import gc
import os
import sys
from dataclasses import replace
from functools import singledispatch
from pathlib import Path
from typing import Any, Callable, cast

import torch

from autograd_bench import protocol
from autograd_bench.plan.tasks import TASKS, Api
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import TensorPrint
from autograd_bench.worker import (
    device,
    environment,
    failures,
    kept_files,
    layout,
    project,
    used_files,
)
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import (
    compiling,
    fingerprint,
    graph,
    loading,
    operators,
    tape,
    values,
)
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.statement import LoadedStatement
from autograd_bench.worker.profile import callgrind, costs, lines, profiler, python_time, reach
from autograd_bench.worker.rank import diagnosis, differences
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.question import Question
from autograd_bench.worker.timing import control, placement
from autograd_bench.worker.timing.loop import Timer


class Session:
    """What the requests so far have set up."""

    device: Device = device.CPU
    settings_at_the_start: dict[str, str]
    memory_limit: int
    timer: Timer
    project: project.ProjectFinder
    watch: used_files.Watch
    problem: loading.Loaded
    question: Question
    calls: dict[str, Callable[..., Any]]
    call: Callable[..., Any]
    first_result: Any

    def unload(self) -> None:
        for name in ("problem", "question", "call"):
            vars(self).pop(name, None)
        self.calls = {}
        gc.collect()

    def place_of(self, model_file: str) -> str:
        return self.project.place_of(model_file) if "project" in vars(self) else model_file

    def placed(self, model: protocol.Model) -> protocol.Model:
        """Return the model with its file's path in this side's copy of the project."""
        return replace(model, path=self.place_of(model.path))

    def pose(self, asked: protocol.Pose | protocol.ChooseStrategy) -> Question:
        """Return the question that `rank` asks of the loaded model, made at the first request."""
        if "question" not in vars(self):
            self.question = Question(cast(Problem, self.problem), asked.want, asked.then_backward)
        if refusal := self.question.problem.refusal:
            raise refusal
        return self.question

    @property
    def attempt(self) -> Attempt:
        return cast(Attempt, self.call)


def reply_to(request: object, session: Session) -> object:
    """Answer one request, and turn any exception into a failure or a refusal."""
    try:
        return _answer(request, session)
    except BaseException as error:  # a model may even call sys.exit
        problem, is_ranking = vars(session).get("problem"), "question" in vars(session)
        is_operator = isinstance(problem, operators.Operator)
        return failures.describe(error, problem and problem.side_effects, is_ranking, is_operator)
    finally:
        session.device.leave_room()


@singledispatch
def _answer(request: object, session: Session) -> object:
    """Answer a request by the function for its class. That class says what is asked for."""
    raise TypeError(f"a worker does not take {request!r}")


@_answer.register(protocol.Start)
def _start(request: protocol.Start, session: Session) -> None:
    placement.keep_to(request.cpus)
    torch.set_num_threads(request.threads)
    torch.set_num_interop_threads(request.threads)
    session.device = device.choose(request.gpu)
    session.settings_at_the_start = session.device.settings()
    session.memory_limit, session.timer = request.memory_limit, Timer(session.device)


@_answer.register(protocol.EnterProject)
def _enter_project(request: protocol.EnterProject, session: Session) -> None:
    session.project = project.ProjectFinder(request.tree, request.copy, request.roots)
    sys.meta_path.insert(0, session.project)


@_answer.register(protocol.ProveProject)
def _prove_project(request: protocol.ProveProject, session: Session) -> None:
    session.project.prove(request, session.watch.opened)


@_answer.register(protocol.UseKeptFiles)
def _use_kept_files(request: protocol.UseKeptFiles, _session: Session) -> None:
    sys.meta_path.insert(0, kept_files.KeptFinder(request.files, request.modules))


@_answer.register(protocol.WatchFiles)
def _watch_files(_request: protocol.WatchFiles, session: Session) -> None:
    session.watch = used_files.Watch()


@_answer.register(protocol.ListUsedFiles)
def _list_used_files(_request: protocol.ListUsedFiles, session: Session) -> protocol.UsedFiles:
    return replace(
        session.watch.newly_used(loading.user_files()), operators=sorted(profiler.called)
    )


@_answer.register(protocol.Describe)
def _describe(request: protocol.Describe, session: Session) -> protocol.Description:
    files, device = environment.code_files(request.with_digest), session.device
    formulas = environment.formulas() if request.with_digest else {}
    build = environment.describe_build(files)
    return protocol.Description(build, device.describe(), files, device.uuid(), formulas)


@_answer.register(protocol.FindPackage)
def _find_package(request: protocol.FindPackage, _session: Session) -> protocol.LoadedPackage:
    return environment.loaded_package(request)


@_answer.register(protocol.ListFiles)
def _list_files(_request: protocol.ListFiles, _session: Session) -> dict[str, str]:
    return {place: str(file) for place, file in layout.all_files().items()}


@_answer.register(protocol.ListFilesOutside)
def _list_files_outside(request: protocol.ListFilesOutside, _session: Session) -> list[str]:
    return environment.loaded_from_outside(request.folder)


@_answer.register(protocol.ListGetters)
def _list_getters(request: protocol.ListGetters, session: Session) -> dict[str, list[str] | None]:
    return loading.getters(Path(session.place_of(request.path)), request, session.device)


@_answer.register(protocol.ListOperators)
def _list_differentiable_operators(request: protocol.ListOperators, session: Session) -> list[str]:
    return operators.names(getattr(torch, request.dtype), session.device)


@_answer.register(protocol.Load)
def _load(request: protocol.Load, session: Session) -> protocol.Loaded:
    session.unload()  # so that two models never share the memory
    if request.compiler_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = request.compiler_cache
    problem, unplayed = loading.load(session.device, session.placed(request.model), request.tape)
    session.problem = problem
    data = fingerprint.data_summary(problem, is_taped=bool(request.tape))
    changed = session.device.settings().items() - session.settings_at_the_start.items()
    return protocol.Loaded(
        problem.signature,
        unplayed,
        data,
        fingerprint.output_summary(problem),
        problem.remark,
        dict(sorted(changed)),
        problem.subject,
        problem.has_only_a_tiny_sample,
        problem.needs_single_calls,
    )


@_answer.register(protocol.DigestData)
def _digest_data(_request: protocol.DigestData, session: Session) -> int:
    return tape.digest([*session.problem.inputs, *session.device.next_draws()])


@_answer.register(protocol.FindWhereModesPart)
def _find_where_modes_part(_request: protocol.FindWhereModesPart, session: Session) -> str | None:
    return graph.ignored_by_forward_mode(graph.breaks_in(cast(Problem, session.problem)))


@_answer.register(protocol.Choose)
def _choose(request: protocol.Choose, session: Session) -> None:
    if (key := repr(request)) not in session.calls:
        call = _call_for_task(session.problem, request.task, request.api, request.backend, session)
        if request.backend:
            call()  # or the warm-up would take the compilation for a call's time
        session.calls[key] = call
    session.call = session.calls[key]


def _call_for_task(
    problem: loading.Loaded, task: str, api: Api, backend: str | None, session: Session
) -> Callable[..., Any]:
    if isinstance(problem, LoadedStatement):
        return problem
    if not task:
        return problem.forward
    problem.refuse_if_too_dense(TASKS[task], session.memory_limit)
    return problem.bind(TASKS[task], api, backend)


@_answer.register(protocol.TakeFingerprint)
def _take_fingerprint(request: protocol.TakeFingerprint, session: Session) -> list[TensorPrint]:
    return fingerprint.fingerprint_of_call(session.problem, session.call, request.nudge)


@_answer.register(protocol.TakeFingerprintsInFloat64)
def _take_fingerprints_in_float64(
    request: protocol.TakeFingerprintsInFloat64, session: Session
) -> protocol.InFloat64:
    model = session.placed(request.model)
    dtype, file = torch.get_default_dtype(), Path(model.path)
    finer = "complex128" if "complex" in request.model.dtype else "float64"
    loading.forget(file)  # the getter may draw into its file's globals
    try:
        problem, _ = loading.load(session.device, replace(model, dtype=finer))
        data = fingerprint.data_summary(problem, is_taped=False)
        call = _call_for_task(problem, request.task, request.api, None, session)
        plain, *nudged = (
            fingerprint.fingerprint_of_call(problem, call, nudge) for nudge in (0, 1, -1)
        )
        return protocol.InFloat64(data, plain, nudged)
    finally:
        torch.set_default_dtype(dtype)
        loading.forget(file)


@_answer.register(protocol.WarmUp)
def _warm_up(request: protocol.WarmUp, session: Session) -> protocol.Timed:
    return session.timer.warm_up(session.call, request.seconds, request.retains_memory)


@_answer.register(protocol.Time)
def _time_slice(request: protocol.Time, session: Session) -> protocol.Timed:
    with placement.on(request.cpu, request.stay):
        return session.timer.time(
            session.call,
            request.calls,
            request.seconds,
            request.untimed_calls,
            request.block,
            request.stay,
        )


@_answer.register(protocol.TimeControl)
def _time_control(request: protocol.TimeControl, _session: Session) -> dict[str, float]:
    with placement.on(request.cpu):
        return control.measure()


@_answer.register(protocol.Count)
def _count(_request: object, session: Session, call: Callable[[], object] | None = None) -> Counts:
    session.problem.reseed()
    counts = profiler.counts(call or session.call, session.device)
    if isinstance(session.problem, operators.Operator):
        counts.saved_bytes = costs.saved_bytes(session.problem, with_inputs=True)
    return counts


@_answer.register(protocol.Repeat)
def _repeat(request: protocol.Repeat, session: Session) -> protocol.Repeated:
    problem, results = session.problem, []
    if hasattr(session.call, "names"):  # the timed call of a statement or a step gives no values
        tensors = fingerprint.fingerprint_of_call(problem, session.call)
        return protocol.Repeated(_count(request, session), tensors)
    counts = _count(request, session, lambda: results.append(session.call()))
    return protocol.Repeated(
        counts, fingerprint.fingerprint_of_call(problem, lambda _inputs: results.pop())
    )


@_answer.register(protocol.MeasureCosts)
def _measure_costs(_request: protocol.MeasureCosts, session: Session) -> protocol.Costs:
    call, problem = session.call, session.problem
    problem.reseed()
    counted = profiler.profile(call, 1, memory=True)
    flops, saved_bytes = costs.flops(call), None
    if isinstance(problem, Problem):
        saved_bytes = costs.saved_bytes(problem, isinstance(problem, operators.Operator))
    problem.reseed()
    return protocol.Costs(counted, flops, saved_bytes, python_time.counts(call))


@_answer.register(protocol.TraceLines)
def _trace_lines(request: protocol.TraceLines, session: Session) -> protocol.Traced | None:
    session.problem.reseed()
    return lines.costs_by_line(session.call, request.also, request.in_full)


@_answer.register(protocol.TakeProfile)
def _take_profile(request: protocol.TakeProfile, session: Session) -> protocol.Profiled:
    with placement.on(request.cpu):
        calls = 1 if session.problem.needs_single_calls else request.calls
        reset = getattr(session.call, "reset", None) or (lambda: None)
        reset()
        profile = profiler.profile(session.call, calls, memory=False)
        reset()
        python = python_time.by_function(session.call, calls) if request.with_python else {}
        return protocol.Profiled(profile, python, placement.current_cpu())


@_answer.register(protocol.RunsAnyOf)
def _runs_any_of(request: protocol.RunsAnyOf, session: Session) -> bool:
    return reach.runs_any_of(session.call, request.spans)


@_answer.register(protocol.WriteTrace)
def _write_trace(request: protocol.WriteTrace, session: Session) -> None:
    profiler.export_trace(session.call, session.device, request.path)


@_answer.register(protocol.CountInstructions)
def _count_instructions(request: protocol.CountInstructions, session: Session) -> None:
    session.problem.reseed()
    callgrind.count(
        session.call, request.calls, request.vgdb, isinstance(session.call, LoadedStatement)
    )


@_answer.register(protocol.StopInstrumenting)
def _stop_instrumenting(request: protocol.StopInstrumenting, _session: Session) -> None:
    callgrind.instrument(False, request.vgdb)


@_answer.register(protocol.TryCompiling)
def _try_compiling(request: protocol.TryCompiling, session: Session) -> None:
    function = compiling.compiled(lambda x: x.sin().sum(), request.backend)
    function(torch.ones(64, device=session.device.where))


@_answer.register(protocol.Pose)
def _pose(request: protocol.Pose, session: Session) -> protocol.Posed:
    question = session.pose(request)
    ignored = graph.ignored_by_forward_mode(question.breaks)
    return protocol.Posed(question.form, question.warnings, ignored)


@_answer.register(protocol.Diagnose)
def _diagnose(_request: protocol.Diagnose, session: Session) -> list[str]:
    return diagnosis.causes(session.question)


@_answer.register(protocol.TakeDifferences)
def _take_differences(request: protocol.TakeDifferences, session: Session) -> protocol.Reference:
    """Return the finite differences against which `rank` checks a strategy or its gradients."""
    if request.for_gradients:
        return differences.gradient_reference(session.attempt)
    return differences.reference(session.question)


@_answer.register(protocol.ChooseStrategy)
def _choose_strategy(request: protocol.ChooseStrategy, session: Session) -> None:
    if request.code not in session.calls:
        question = session.pose(request)
        attempt = Attempt(question, request.code, request.arguments, request.backend)
        session.calls[request.code] = attempt
    session.call = session.calls[request.code]


@_answer.register(protocol.TimeSetUp)
def _time_strategy_set_up(_request: protocol.TimeSetUp, session: Session) -> float:
    """Time a kept strategy's set-up, which includes its first product."""
    return session.timer.time(session.attempt.set_up, 1).wall[0]


@_answer.register(protocol.MakeFirstCall)
def _make_first_call(_request: protocol.MakeFirstCall, session: Session) -> float:
    def keep_the_result() -> None:
        session.first_result = session.attempt.run()

    return session.timer.time(keep_the_result, 1).wall[0]


@_answer.register(protocol.ProjectFirstCall)
def _project_first_call(_request: protocol.ProjectFirstCall, session: Session) -> protocol.Answer:
    result = vars(session).pop("first_result")
    dtypes = sorted({str(tensor.dtype).rpartition(".")[2] for tensor in values.tensors(result)})
    projections = session.question.probes.projections(result)
    gradients = session.attempt.gradient_projections() if session.question.trains else []
    return protocol.Answer(projections, " and ".join(dtypes), gradients)


@_answer.register(protocol.TakeProjections)
def _take_projections(request: protocol.TakeProjections, session: Session) -> list[float]:
    if request.in_float64:
        return session.attempt.projections_in_float64(request.for_gradients)
    return session.attempt.projections(request.nudge, request.for_gradients)


@_answer.register(protocol.CountCompiledGraphs)
def _count_compiled_graphs(_request: protocol.CountCompiledGraphs, _session: Session) -> int:
    return compiling.graphs()
