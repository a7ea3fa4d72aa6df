"""A worker's answers to the requests that need torch."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence, cast

import torch

from autograd_bench import protocol
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import TensorPrint
from autograd_bench.worker import device, environment, failures, layout, subjects
from autograd_bench.worker.device import Device
from autograd_bench.worker.model import compiling, graph, values
from autograd_bench.worker.profile import callgrind, costs, lines, profiler, python_time
from autograd_bench.worker.rank import diagnosis, differences
from autograd_bench.worker.rank.attempt import Attempt
from autograd_bench.worker.rank.question import Question
from autograd_bench.worker.server import Ended, Session, answer
from autograd_bench.worker.subjects import model, operator, outcome
from autograd_bench.worker.subjects.base import Context, Subject
from autograd_bench.worker.timing import heap, placement
from autograd_bench.worker.timing.loop import Call, Timer, Work, compilations

# What torch imports at a first derivative. Taking one here could start threads, or CUDA.
_LATE_IMPORTS = {
    "autograd": ["torch.fx.experimental.symbolic_shapes"],
    "func": ["torch._dynamo", "torch._decomp.decompositions_for_jvp"],
}


class TorchSession(Session):
    device: Device = device.CPU
    settings_at_the_start: dict[str, str]
    memory_limit: int
    scratch: str
    subject: Subject
    question: Question
    attempts: dict[str, Attempt]
    attempt: Attempt
    first_result: Any

    @staticmethod
    def import_ahead(parts: Sequence[str]) -> bool:
        for part in parts:
            with contextlib.suppress(Exception):  # a case that needs it will say what is wrong
                if part == "operators":
                    operator.import_list()
                for name in _LATE_IMPORTS.get(part, ()):
                    importlib.import_module(name)
        return not torch.cuda.is_initialized()

    def reply_to(self, request: object) -> object:
        try:
            return answer(request, self)
        except Ended:
            return None
        except BaseException as error:  # a model may even call sys.exit
            if "question" in vars(self):
                reply = failures.describe(error, self.subject.side_effects, is_ranking=True)
            else:
                reply = (
                    self.subject.failure(error)
                    if "subject" in vars(self)
                    else failures.describe(error)
                )
            if isinstance(reply, protocol.Failure) and not self.device.is_usable():
                return protocol.Failure("crashed", reply.message)
            return reply
        finally:
            self.device.leave_room()

    def context(self, tape: str | None = None) -> Context:
        copy = str(self.project.copy) if self.project else None
        services = self.carry_on, self.place_of, self.still_working
        return Context(self.device, self.memory_limit, self.scratch, *services, copy, tape)

    def unload(self) -> None:
        for name in ("subject", "question", "call", "attempt"):
            vars(self).pop(name, None)
        self.attempts = {}
        gc.collect()

    def pose(self, asked: protocol.Pose | protocol.ChooseStrategy) -> Question:
        """Return the question that `rank` asks of the loaded model, made at the first request."""
        if "question" not in vars(self):
            problem = cast(model.Model, self.subject).problem
            self.question = Question(problem, asked.want, asked.then_backward)
        if refusal := self.question.problem.refusal:
            raise refusal
        return self.question


@answer.register(protocol.Start)
def _start(request: protocol.Start, session: TorchSession) -> None:
    placement.keep_to(request.cpus)
    torch.set_num_threads(request.threads)
    torch.set_num_interop_threads(request.threads)
    session.device = device.choose(request.gpu)
    threads = {environment.THREADS: str(torch.get_num_threads())}
    session.settings_at_the_start = {**session.device.settings(), **threads}
    session.memory_limit, session.scratch = request.memory_limit, request.scratch
    session.timer = Timer(session.device)


@answer.register(protocol.ListUsedFiles)
def _list_used_files(_request: protocol.ListUsedFiles, session: TorchSession) -> protocol.UsedFiles:
    return replace(session.watch.newly_used(model.user_files()), operators=sorted(profiler.called))


@answer.register(protocol.Describe)
def _describe(request: protocol.Describe, session: TorchSession) -> protocol.Description:
    files, device = environment.code_files(request.with_digest), session.device
    formulas = environment.formulas() if request.with_digest else {}
    build = environment.describe_build(files)
    return protocol.Description(build, device.describe(), files, device.uuid(), formulas)


@answer.register(protocol.FindPackage)
def _find_package(request: protocol.FindPackage, _session: TorchSession) -> protocol.LoadedPackage:
    return environment.loaded_package(request)


@answer.register(protocol.ListFiles)
def _list_files(_request: protocol.ListFiles, _session: TorchSession) -> dict[str, str]:
    return {place: str(file) for place, file in layout.all_files().items()}


@answer.register(protocol.ListFilesOutside)
def _list_files_outside(request: protocol.ListFilesOutside, _session: TorchSession) -> list[str]:
    return environment.loaded_from_outside(request.folder)


@answer.register(protocol.ListSubjects)
def _list_subjects(request: protocol.ListSubjects, session: TorchSession) -> protocol.Names:
    return subjects.KINDS[request.source.kind].names(request, session.context())


@answer.register(protocol.Load)
def _load(request: protocol.Load, session: TorchSession) -> protocol.Loaded:
    session.unload()  # so that two models never share the memory
    if request.compiler_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = request.compiler_cache
    source, context = request.source, session.context(request.tape)
    with session.reach.watching("set-up"), heap.zeroing(not source.is_ours):
        session.subject = subjects.KINDS[source.kind](source, context)
    usual = {
        **session.settings_at_the_start,
        environment.DTYPE: session.subject.precision.real_name,
    }
    changed = environment.settings(session.device).items() - usual.items()
    return replace(session.subject.describe(), device_settings=dict(sorted(changed)))


@answer.register(protocol.DigestData)
def _digest_data(_request: protocol.DigestData, session: TorchSession) -> int:
    return session.subject.digest_of_data()


@answer.register(protocol.FindWhereModesPart)
def _find_where_modes_part(
    _request: protocol.FindWhereModesPart, session: TorchSession
) -> str | None:
    return graph.ignored_by_forward_mode(
        graph.breaks_in(cast(model.Model, session.subject).problem)
    )


@answer.register(protocol.Choose)
def _choose(request: protocol.Choose, session: TorchSession) -> None:
    session.call = session.subject.call(request)


@answer.register(protocol.TakeFingerprint)
def _take_fingerprint(
    request: protocol.TakeFingerprint, session: TorchSession
) -> list[TensorPrint]:
    with heap.zeroing(not session.subject.source.is_ours):
        return outcome.fingerprint_of(session.subject, session.call, request.nudge)


@answer.register(protocol.Settle)
def _settle(_request: protocol.Settle, session: TorchSession) -> protocol.Settled:
    return outcome.settle(session.subject, session.call)


@answer.register(protocol.TakeFingerprintsInFloat64)
def _take_fingerprints_in_float64(
    request: protocol.TakeFingerprintsInFloat64, session: TorchSession
) -> protocol.InFloat64:
    source, dtype = request.source, torch.get_default_dtype()
    finer = replace(source, dtype="complex128" if "complex" in source.dtype else "float64")
    try:
        with heap.zeroing(not source.is_ours):
            subject = subjects.KINDS[source.kind](finer, session.context())
            loaded, prints = subject.describe(), []
            for nudge in (0, 1, -1):
                if nudge and loaded.is_changed_by_calls:
                    subject = subjects.KINDS[source.kind](finer, session.context())
                call = subject.call(replace(request.call, backend=None))
                prints.append(outcome.fingerprint_of(subject, call, nudge))
        return protocol.InFloat64(loaded.data, prints[0], prints[1:])
    finally:
        torch.set_default_dtype(dtype)
        model.forget(Path(session.place_of(source.path)))  # the getter may draw into its globals


def _prepared(session: TorchSession) -> Work:
    """Seed the subject, and return the chosen call, ready to be made."""
    session.subject.reseed()
    if session.call.prepare:
        session.call.prepare()
    return session.call.run


@answer.register(protocol.Count)
def _count(request: protocol.Count, session: TorchSession) -> Counts:
    for _ in range(request.after):
        _prepared(session)()
    with session.reach.watching("call"):
        if not (request.after or session.subject.source.is_ours):
            profiler.require_few_operators(session.call)
            session.still_working()
        _prepared(session)
        counts = profiler.counts(session.call, session.device)
    return replace(counts, saved_bytes=session.subject.saved_bytes(is_for_a_table=True))


@answer.register(protocol.MeasureCosts)
def _measure_costs(_request: protocol.MeasureCosts, session: TorchSession) -> protocol.Costs:
    counted = profiler.profile(_prepared(session), 1, memory=True)
    flops, saved = (
        costs.flops(_prepared(session)),
        session.subject.saved_bytes(is_for_a_table=False),
    )
    return protocol.Costs(counted, flops, saved, python_time.counts(_prepared(session)))


@answer.register(protocol.TraceLines)
def _trace_lines(request: protocol.TraceLines, session: TorchSession) -> protocol.Traced | None:
    return lines.costs_by_line(_prepared(session), request.also, request.in_full)


@answer.register(protocol.TakeProfile)
def _take_profile(request: protocol.TakeProfile, session: TorchSession) -> protocol.Profiled:
    call, prepare = session.call.run, session.call.prepare or (lambda: None)
    with placement.on(request.cpu):
        prepare()
        profile = profiler.profile(call, request.calls, memory=False)
        prepare()
        python = python_time.by_function(call, request.calls) if request.with_python else {}
        return protocol.Profiled(profile, python, placement.current_cpu())


@answer.register(protocol.WriteTrace)
def _write_trace(request: protocol.WriteTrace, session: TorchSession) -> None:
    profiler.export_trace(_prepared(session), session.device, request.path)


@answer.register(protocol.CountInstructions)
def _count_instructions(request: protocol.CountInstructions, session: TorchSession) -> None:
    _prepared(session)
    callgrind.count(session.call, request.calls, request.vgdb)


@answer.register(protocol.StopInstrumenting)
def _stop_instrumenting(request: protocol.StopInstrumenting, _session: TorchSession) -> None:
    callgrind.instrument(False, request.vgdb)


@answer.register(protocol.TryCompiling)
def _try_compiling(request: protocol.TryCompiling, session: TorchSession) -> None:
    function = compiling.compiled(lambda x: x.sin().sum(), request.backend)
    function(torch.ones(64, device=session.device.where))


@answer.register(protocol.Pose)
def _pose(request: protocol.Pose, session: TorchSession) -> protocol.Posed:
    question = session.pose(request)
    ignored = graph.ignored_by_forward_mode(question.breaks)
    return protocol.Posed(question.form, question.warnings, ignored)


@answer.register(protocol.Diagnose)
def _diagnose(_request: protocol.Diagnose, session: TorchSession) -> list[str]:
    return diagnosis.causes(session.question)


@answer.register(protocol.TakeDifferences)
def _take_differences(
    request: protocol.TakeDifferences, session: TorchSession
) -> protocol.Reference:
    """Return the finite differences against which `rank` checks a strategy or its gradients."""
    if request.for_gradients:
        return differences.gradient_reference(session.attempt)
    return differences.reference(session.question)


@answer.register(protocol.ChooseStrategy)
def _choose_strategy(request: protocol.ChooseStrategy, session: TorchSession) -> None:
    if request.code not in session.attempts:
        attempt = Attempt(session.pose(request), request.code, request.arguments, request.backend)
        session.attempts[request.code] = attempt
    session.attempt = session.attempts[request.code]
    session.call = Call(session.attempt)


@answer.register(protocol.TimeSetUp)
def _time_strategy_set_up(_request: protocol.TimeSetUp, session: TorchSession) -> float:
    """Time a kept strategy's set-up, which includes its first product."""
    return session.timer.time_once(Call(session.attempt.set_up), protocol.Time(1)).wall[0]


@answer.register(protocol.MakeFirstCall)
def _make_first_call(_request: protocol.MakeFirstCall, session: TorchSession) -> float:
    def keep_the_result() -> None:
        session.first_result = session.attempt.run()

    return session.timer.time_once(Call(keep_the_result), protocol.Time(1)).wall[0]


@answer.register(protocol.ProjectFirstCall)
def _project_first_call(
    _request: protocol.ProjectFirstCall, session: TorchSession
) -> protocol.Answer:
    result = vars(session).pop("first_result")
    dtypes = sorted({str(tensor.dtype).rpartition(".")[2] for tensor in values.tensors(result)})
    projections = session.question.probes.projections(result)
    gradients = session.attempt.gradient_projections() if session.question.trains else []
    return protocol.Answer(projections, " and ".join(dtypes), gradients)


@answer.register(protocol.TakeProjections)
def _take_projections(request: protocol.TakeProjections, session: TorchSession) -> list[float]:
    if request.in_float64:
        return session.attempt.projections_in_float64(request.for_gradients)
    return session.attempt.projections(request.nudge, request.for_gradients)


@answer.register(protocol.CountCompiledGraphs)
def _count_compiled_graphs(_request: protocol.CountCompiledGraphs, _session: TorchSession) -> int:
    return compilations()
