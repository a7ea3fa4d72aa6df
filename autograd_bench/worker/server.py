"""A worker's answer to each request of the protocol."""

from __future__ import annotations

import gc
import sys
from dataclasses import replace
from functools import partial, singledispatch
from pathlib import Path
from typing import Any, Callable, cast

import torch

from autograd_bench import protocol
from autograd_bench.plan.tasks import TASKS, Api
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import TensorPrint
from autograd_bench.worker import device, environment, failures, layout, project
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import compiling, fingerprint, graph, loading, tape, values
from autograd_bench.worker.model.problem import Problem
from autograd_bench.worker.model.statement import Statement
from autograd_bench.worker.profile import callgrind, costs, profiler, python_time, reach
from autograd_bench.worker.rank import diagnosis, differences
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.question import Question
from autograd_bench.worker.timing import control, placement, relay
from autograd_bench.worker.timing.loop import Timer


class Session:
    """What the requests so far have set up."""

    device: Device = device.CPU
    settings_at_the_start: dict[str, str]
    memory_limit: int
    timer: Timer
    project: project.Finder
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

    def pose(self, asked: protocol.Pose | protocol.Attempt) -> Question:
        if "question" not in vars(self):
            self.question = Question(cast(Problem, self.problem), asked.want, asked.then_backward)
        return self.question

    @property
    def attempt(self) -> Attempt:
        return cast(Attempt, self.call)


def reply_to(request: object, session: Session) -> object:
    try:
        return _answer(request, session)
    except BaseException as error:  # a model may even call sys.exit
        look = session.problem.look if "problem" in vars(session) else None
        return failures.describe(error, look, is_ranking="question" in vars(session))
    finally:
        session.device.leave_room()


@singledispatch
def _answer(request: object, session: Session) -> object:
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
    session.project = project.Finder(request.tree, request.copy, request.roots)
    sys.meta_path.insert(0, session.project)


@_answer.register(protocol.ProveProject)
def _prove_project(request: protocol.ProveProject, session: Session) -> None:
    session.project.prove(request.model_file)


@_answer.register(protocol.Describe)
def _describe(request: protocol.Describe, session: Session) -> protocol.Description:
    files = environment.checksums() if request.with_digest else {}
    return protocol.Description(environment.build(files), session.device.describe(), files)


@_answer.register(protocol.ListFiles)
def _list_files(_request: protocol.ListFiles, _session: Session) -> dict[str, str]:
    return {place: str(file) for place, file in layout.all_files().items()}


@_answer.register(protocol.ListFilesOutside)
def _list_files_outside(request: protocol.ListFilesOutside, _session: Session) -> list[str]:
    return environment.loaded_from_outside(request.folder)


@_answer.register(protocol.ListParameters)
def _list_parameters(request: protocol.ListParameters, _session: Session) -> list[str] | None:
    return loading.parameters_of(loading.find_getter(Path(request.path), request.getter))


@_answer.register(protocol.Load)
def _load(request: protocol.Load, session: Session) -> protocol.Loaded:
    session.unload()  # so that two models never share the memory
    problem, unplayed = loading.load(session.device, request.model, request.tape)
    session.problem = problem
    data = fingerprint.of_data(problem, is_taped=bool(request.tape))
    changed = session.device.settings().items() - session.settings_at_the_start.items()
    output, note = fingerprint.of_output(problem), problem.change_of_inputs
    return protocol.Loaded(problem.signature, unplayed, data, output, note, dict(sorted(changed)))


@_answer.register(protocol.DigestData)
def _digest_data(_request: protocol.DigestData, session: Session) -> int:
    return tape.digest([*session.problem.inputs, *session.device.next_draws()])


@_answer.register(protocol.FindWhereModesPart)
def _find_where_modes_part(_request: protocol.FindWhereModesPart, session: Session) -> str | None:
    return graph.ignored_by_forward_mode(graph.breaks_in(cast(Problem, session.problem)))


@_answer.register(protocol.Choose)
def _choose(request: protocol.Choose, session: Session) -> None:
    if (key := repr(request)) not in session.calls:
        call = _bound(session.problem, request.task, request.api, request.backend, session)
        if request.backend:
            call()  # or the warm-up would take the compilation for a call's time
        session.calls[key] = call
    session.call = session.calls[key]


def _bound(
    problem: loading.Loaded, task: str, api: Api, backend: str | None, session: Session
) -> Callable[..., Any]:
    if isinstance(problem, Statement):
        return problem
    problem.refuse_if_too_dense(TASKS[task], session.memory_limit)
    return problem.bind(TASKS[task], api, backend)


@_answer.register(protocol.TakeFingerprint)
def _take_fingerprint(request: protocol.TakeFingerprint, session: Session) -> list[TensorPrint]:
    return fingerprint.of_call(session.problem, session.call, request.nudge)


@_answer.register(protocol.TakeFingerprintsInFloat64)
def _take_fingerprints_in_float64(
    request: protocol.TakeFingerprintsInFloat64, session: Session
) -> protocol.InFloat64:
    dtype, file = torch.get_default_dtype(), Path(request.model.path)
    finer = "complex128" if "complex" in request.model.dtype else "float64"
    loading.forget(file)  # the getter may draw into its file's globals
    try:
        problem, _ = loading.load(session.device, replace(request.model, dtype=finer))
        data = fingerprint.of_data(problem, is_taped=False)
        call = _bound(problem, request.task, request.api, None, session)
        plain, *nudged = (fingerprint.of_call(problem, call, nudge) for nudge in (0, 1, -1))
        return protocol.InFloat64(data, plain, nudged)
    finally:
        torch.set_default_dtype(dtype)
        loading.forget(file)


@_answer.register(protocol.WarmUp)
def _warm_up(request: protocol.WarmUp, session: Session) -> protocol.Timed:
    return session.timer.warm_up(session.call, request.seconds, request.retains_memory)


@_answer.register(protocol.Time)
def _time(request: protocol.Time, session: Session) -> protocol.Timed:
    with placement.on(request.cpu, request.stay):
        return _time_a_slice(request, session, request.untimed_calls)


@_answer.register(protocol.Relay)
def _relay(request: protocol.Relay, session: Session) -> list[protocol.Timed]:
    with placement.on(request.slice.cpu, request.slice.stay):
        return relay.run(request, partial(_time_a_slice, request.slice, session))


def _time_a_slice(asked: protocol.Time, session: Session, untimed_calls: int) -> protocol.Timed:
    return session.timer.time(session.call, asked.calls, asked.seconds, untimed_calls, asked.block)


@_answer.register(protocol.TimeControl)
def _time_control(request: protocol.TimeControl, _session: Session) -> dict[str, float]:
    with placement.on(request.cpu):
        return control.measure()


@_answer.register(protocol.Count)
def _count(_request: protocol.Count, session: Session) -> Counts:
    session.problem.reseed()
    return profiler.counts(session.call, session.device)


@_answer.register(protocol.MeasureCosts)
def _measure_costs(request: protocol.MeasureCosts, session: Session) -> protocol.Costs:
    call, problem = session.call, session.problem
    seconds, forward_seconds = session.timer.typical([call, problem.forward], request.seconds)
    problem.reseed()
    counted = profiler.profile(call, 1, memory=True)
    flops = costs.flops(call)
    saved_bytes = costs.saved_bytes(problem) if isinstance(problem, Problem) else None
    problem.reseed()
    python_calls = python_time.counts(call)
    return protocol.Costs(counted, flops, saved_bytes, seconds, forward_seconds, python_calls)


@_answer.register(protocol.TakeProfile)
def _take_profile(request: protocol.TakeProfile, session: Session) -> protocol.Profiled:
    with placement.on(request.cpu):
        profile = profiler.profile(session.call, request.calls, memory=False)
        python = python_time.by_function(session.call, request.calls) if request.with_python else {}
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
    callgrind.count(session.call, request.calls, request.vgdb, isinstance(session.call, Statement))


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
    if request.of_gradients:
        return differences.of_the_gradients(session.attempt)
    return differences.reference(session.question)


@_answer.register(protocol.Attempt)
def _attempt(request: protocol.Attempt, session: Session) -> None:
    if request.code not in session.calls:
        question = session.pose(request)
        attempt = Attempt(question, request.code, request.arguments, request.backend)
        session.calls[request.code] = attempt
    session.call = session.calls[request.code]


@_answer.register(protocol.TimeSetUp)
def _time_set_up(_request: protocol.TimeSetUp, session: Session) -> float:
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
    gradients = session.attempt.of_the_gradients() if session.question.trains else []
    return protocol.Answer(projections, " and ".join(dtypes), gradients)


@_answer.register(protocol.Project)
def _project(request: protocol.Project, session: Session) -> list[float]:
    if request.in_float64:
        return session.attempt.projections_in_float64(request.of_gradients)
    return session.attempt.projections(request.nudge, request.of_gradients)


@_answer.register(protocol.CountCompiledGraphs)
def _count_compiled_graphs(_request: protocol.CountCompiledGraphs, _session: Session) -> int:
    return compiling.graphs()
