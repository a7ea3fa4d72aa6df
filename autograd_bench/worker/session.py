"""A worker's answers to the requests that need torch."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Sequence, cast

import torch

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure
from autograd_bench.plan.case import Source
from autograd_bench.plan.wants import Form
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import TensorSketch
from autograd_bench.worker import device, environment, failures, layout, subjects
from autograd_bench.worker.model import compiling, graph
from autograd_bench.worker.profile import callgrind, costs, lines, profiler, python_time
from autograd_bench.worker.rank.question import Question
from autograd_bench.worker.rank.ranking import Ranking
from autograd_bench.worker.server import Ended, Session
from autograd_bench.worker.subjects import model, operator, outcome
from autograd_bench.worker.subjects.base import Subject
from autograd_bench.worker.timing import heap, placement
from autograd_bench.worker.timing.loop import Call, Timer, Work, compilations

# What torch imports at a first derivative. Taking one here could start threads, or CUDA.
_LATE_IMPORTS = {
    "autograd": ["torch.fx.experimental.symbolic_shapes"],
    "func": ["torch._dynamo", "torch._decomp.decompositions_for_jvp"],
}


class TorchSession(Session):
    device = device.CPU
    settings_at_the_start: dict[str, str]
    subject: Subject
    rank: Ranking

    @staticmethod
    def import_ahead(parts: Sequence[str]) -> bool:
        for part in parts:
            with contextlib.suppress(Exception):  # a case that needs it will say what is wrong
                if part == "operators":
                    operator.import_list()
                for name in _LATE_IMPORTS.get(part, ()):
                    importlib.import_module(name)
        return not torch.cuda.is_initialized()

    def reply_to(self, request: protocol.Request) -> object:
        """Answer one request, and turn any exception into a failure or a refusal."""
        try:
            return super().reply_to(request)
        except Ended:
            return None
        except BaseException as error:  # a model may even call sys.exit
            if "rank" in vars(self):
                reply = failures.describe(error, self.subject.side_effects, is_ranking=True)
            elif "subject" in vars(self):
                reply = self.subject.failure(error)
            else:
                reply = failures.describe(error)
            if isinstance(reply, CaseFailure) and not self.device.is_usable():
                return CaseFailure("crashed", reply.message)
            return reply
        finally:
            self.device.leave_room()

    def start(
        self, threads: int, gpu: int, memory_limit: int, cpus: list[int] | None, scratch: str
    ) -> None:
        """Set the worker's threads, CPUs and device."""
        placement.keep_to(cpus)
        torch.set_num_threads(threads)
        torch.set_num_interop_threads(threads)
        self.device = device.choose(gpu)
        own_threads = {environment.THREADS: str(torch.get_num_threads())}
        self.settings_at_the_start = {**self.device.settings(), **own_threads}
        self.memory_limit, self.scratch, self.timer = memory_limit, scratch, Timer(self.device)

    def list_used_files(self) -> protocol.UsedFiles:
        """List the files that the worker has used since it was last asked."""
        return replace(self.watch.newly_used(model.user_files()), operators=sorted(profiler.called))

    def describe(self, with_digest: bool) -> protocol.Description:
        """Say which build of torch is loaded, and on which device."""
        files, own = environment.code_files(with_digest), self.device
        formulas = environment.formulas() if with_digest else {}
        build = environment.describe_build(files)
        sources = environment.listing(layout.sources()) if with_digest else {}
        return protocol.Description(build, own.describe(), files, own.uuid(), formulas, sources)

    find_package = staticmethod(environment.loaded_package)
    list_files_outside = staticmethod(environment.loaded_from_outside)
    count_compiled_graphs = staticmethod(compilations)
    instrument = staticmethod(callgrind.instrument)

    def list_files(self) -> dict[str, str]:
        """List the files that a copy of this build needs, by the path that each has in a wheel."""
        return {place: str(file) for place, file in layout.all_files().items()}

    def list_subjects(self, source: Source, patterns: list[str], may_call: bool) -> protocol.Names:
        return subjects.KINDS[source.kind].names(source, patterns, may_call, self)

    def load(self, source: Source, compiler_cache: str | None = None) -> protocol.Loaded:
        """Set up a subject, in place of the one that the worker holds."""
        for name in ("subject", "rank", "call"):  # so that two models never share the memory
            vars(self).pop(name, None)
        gc.collect()
        if compiler_cache:  # torch.compile tells builds apart by their Python files alone
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = compiler_cache
        with self.reach.watching("set-up"), heap.zeroing(not source.is_ours):
            self.subject = subjects.KINDS[source.kind](source, self)
        usual = {**self.settings_at_the_start, environment.DTYPE: self.subject.precision.real_name}
        changed = environment.settings(self.device).items() - usual.items()
        return replace(self.subject.describe(), device_settings=dict(sorted(changed)))

    def where_modes_part(self) -> str | None:
        """Say what in the function gives forward mode another derivative than backpropagation."""
        problem = cast(model.Model, self.subject).problem
        return graph.ignored_by_forward_mode(graph.breaks_in(problem))

    def choose(self, call: protocol.Call) -> None:
        """Choose the call that further requests are about."""
        if isinstance(call, protocol.TaskCall):
            self.call = self.subject.call(call)
        else:
            self.call = Call(self._ranking(call.want, call.then_backward).choose(call))

    def fingerprint(self, nudge: int = 0) -> list[TensorSketch]:
        """Make three calls, and reduce what they leave behind to a few numbers.

        `nudge` is the direction, 1 or -1, in which to move the inputs by a few roundings first.
        """
        # The call that is nudged down also goes without TF32, so noise includes what that does.
        with heap.zeroing(not self.subject.source.is_ours), self.device.without_tf32(nudge < 0):
            return outcome.fingerprint_of(self.subject, self.call, nudge)

    def settle(self) -> protocol.Settled:
        return outcome.settle(self.subject, self.call)

    def fingerprints_in_float64(
        self, source: Source, choice: protocol.TaskCall
    ) -> tuple[float, list[list[TensorSketch]]]:
        """Make the model again in float64, and return its data and its fingerprints by nudge."""
        dtype = torch.get_default_dtype()
        finer = replace(source, dtype="complex128" if "complex" in source.dtype else "float64")
        try:
            with heap.zeroing(not source.is_ours):
                subject = subjects.KINDS[source.kind](finer, self)
                loaded, sketches = subject.describe(), []
                for nudge in (0, 1, -1):
                    if nudge and loaded.is_changed_by_calls:
                        subject = subjects.KINDS[source.kind](finer, self)
                    call = subject.call(replace(choice, backend=None))
                    sketches.append(outcome.fingerprint_of(subject, call, nudge))
            return loaded.data, sketches
        finally:
            torch.set_default_dtype(dtype)
            model.forget(Path(self.place_of(source.path)))  # the getter may draw into its globals

    def _prepared(self) -> Work:
        """Seed the subject, and return the chosen call, ready to be made."""
        self.subject.reseed()
        self.call.get_ready()
        return self.call.run

    def count(self, after: int = 0) -> Counts:
        """Take the call's exact counts after so many plain calls, under the watch for edits."""
        for _ in range(after):
            self._prepared()()
        with self.reach.watching("call"):
            if not (after or self.subject.source.is_ours):
                profiler.require_few_operators(self.call)
                self.still_working()
            self._prepared()
            counts = profiler.counts(self.call, self.device)
        return replace(counts, saved_bytes=self.subject.saved_bytes(is_for_a_table=True))

    def survey(self) -> tuple[Counts, list[str], list[str]]:
        """Return a second call's counts, the edited functions that it ran, and its operators."""
        self._prepared()()
        profiler.called.clear()
        return self.count(), self.edits_run(), sorted(profiler.called)

    def time_on_gpu(self, calls: int) -> list[float]:
        return profiler.gpu_seconds(self.call, calls, self.device)

    def measure_costs(self) -> protocol.Costs:
        """Count a call's operators by name, its FLOPs, saved bytes and Python calls."""
        counted = profiler.profile(self._prepared(), 1, True, self.device)
        flops, saved = costs.flops(self._prepared()), self.subject.saved_bytes(is_for_a_table=False)
        return protocol.Costs(counted, flops, saved, python_time.counts(self._prepared()))

    def trace_lines(self, also: list[str], in_full: bool) -> protocol.Traced | None:
        return lines.costs_by_line(self._prepared(), also, in_full)

    def profile(self, calls: int, cpu: int | None, with_python: bool) -> protocol.Profiled:
        """Time each operator and autograd node of some calls."""
        with placement.on(cpu):
            self.call.get_ready()
            profile = profiler.profile(self.call.run, calls, False, self.device)
            self.call.get_ready()
            python = python_time.by_function(self.call.run, calls) if with_python else {}
            return protocol.Profiled(profile, python, placement.current_cpu())

    def write_trace(self, path: str) -> None:
        profiler.export_trace(self._prepared(), self.device, path)

    def count_instructions(self, calls: int, vgdb: list[str]) -> None:
        """Make some calls, and leave their instruction counts in Callgrind's next dump."""
        self._prepared()
        callgrind.count(self.call, calls, vgdb)

    def try_compiling(self, backend: str) -> None:
        function = compiling.compiled(lambda x: x.sin().sum(), backend)
        function(torch.ones(64, device=self.device.where))

    def pose(self, want: str, then_backward: bool) -> tuple[Form, list[str], str | None]:
        """Take the derivative that `rank` wants, and return the function's form and warnings."""
        question = self._ranking(want, then_backward).question
        return question.form, question.warnings, graph.ignored_by_forward_mode(question.breaks)

    def _ranking(self, want: str, then_backward: bool) -> Ranking:
        if "rank" not in vars(self):
            problem = cast(model.Model, self.subject).problem
            self.rank = Ranking(Question(problem, want, then_backward), self.timer)
        if refusal := self.rank.question.problem.refusal:
            raise refusal
        return self.rank
