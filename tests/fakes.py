"""Processes that answer the protocol from a script, on a clock that only their work moves."""

import math
import random
from collections import deque
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from types import SimpleNamespace
from typing import NamedTuple

from autograd_bench import protocol
from autograd_bench.comparison.ab import Turns
from autograd_bench.comparison.gate import Gate
from autograd_bench.engine import preflight
from autograd_bench.engine.launch import Interpreter
from autograd_bench.engine.pool import Pool
from autograd_bench.engine.setup import Setup
from autograd_bench.output import console
from autograd_bench.output.saving import Saver
from autograd_bench.plan.case import Case
from autograd_bench.plan.selection import Job
from autograd_bench.plan.validation import MOST_ROUNDS
from autograd_bench.plan.workloads import Workload
from autograd_bench.results.counts import Counts
from autograd_bench.results.records import Build, DeviceDescription, Reading, TensorSketch

GIB = 2**30
START_UP_SECONDS = 2.0
DESCRIPTION = protocol.Description(
    Build("2.13.0", None, "3.11.7", "Release", "~/torch", "0123456789ab"),
    DeviceDescription("cpu", None, {}),
)


_PARAMETERS = {
    "prepare": ["imports", "may_fork", "kept_files"],
    "start": ["threads", "gpu", "memory_limit", "cpus"],
    "load": ["source"],
    "fingerprint": ["nudge"],
    "warm_up": ["seconds", "retains_memory", "known_seconds"],
    "time_on_gpu": ["calls"],
    "time_control": ["cpu"],
}


def by_name(request):
    """A request whose arguments are its attributes."""
    named = dict(zip_longest(_PARAMETERS.get(request.name, []), request.args))
    named = vars(request.args[0]) if request.name == "time" else named
    return SimpleNamespace(name=request.name, **{key: named[key] for key in named if key})


class Cost(NamedTuple):
    cpu: float
    blocked: float = 0.0
    other_threads: float = 0.0
    preempted: float = 0.0
    """The part of `blocked` that other load caused."""


@dataclass(frozen=True, eq=False)
class FakeBuild(Interpreter):
    cost: Callable = lambda _process: Cost(0.01)
    """Of the process's next call."""
    parent_luck: float = 0.0
    fork_luck: float = 0.0
    allocated_bytes: int = 2**20
    resident_bytes: Callable = lambda _model: GIB // 4
    can_fork: bool = True
    gpu_seconds: float | None = None
    """Of a call, for a build on a GPU, where a worker's context takes a second."""
    runs_an_edit: Callable = lambda _model: False
    mishap: Callable = lambda _process, _request: None
    """May raise a failure, or a TimeoutError for a request that hangs."""


def taking(seconds, **details):
    return FakeBuild(cost=lambda _process: Cost(seconds), **details)


class FakeProcess:
    def __init__(self, launcher, build, defaults, address_seed):
        self.launcher, self.build, self.defaults = launcher, build, defaults
        self.address_seed = address_seed
        self._luck_of_parent = math.exp(launcher.generator.gauss(0, build.parent_luck))
        self.is_alive, self.is_paused, self.forks = True, False, 0
        self._requests = deque()
        self.end_fork()

    def end_fork(self):
        self.model, self.calls, self.cpus = None, 0, None
        self.luck = self._luck_of_parent
        self._requests.clear()

    def close(self):
        self.is_alive = False

    def is_serving(self, _as_a_fork):
        return self.is_alive

    def pause(self):
        self.is_paused = True

    def resident_bytes(self, among):
        return self.build.resident_bytes(self.model)

    def cpu_seconds(self):
        return 0.0

    def send(self, request):
        request = by_name(request)
        self.is_paused = False
        self._requests.append(request)
        self.asked_at = self.launcher.clock
        self.launcher.log.append((self, request))

    def receive(self, seconds):
        try:
            self.build.mishap(self, self._requests[0])
        except TimeoutError:
            self.launcher.clock += seconds
            raise
        return self._answer(self._requests.popleft())

    def _answer(self, request):  # noqa: C901
        match request.name:
            case "prepare":
                self.launcher.clock += START_UP_SECONDS / self.launcher.core_count
                return self.build.can_fork and request.may_fork
            case "fork":
                self.forks += 1
                self.luck *= math.exp(self.launcher.generator.gauss(0, self.build.fork_luck))
                return protocol.Forked(1)
            case "start":
                self.cpus = request.cpus
                self.launcher.clock += bool(self.build.gpu_seconds)
            case "time_on_gpu":
                luck = self.launcher.generator.lognormvariate(0, 0.002)
                return [luck * self.build.gpu_seconds] * request.calls
            case "load":
                self.model = request.source.name
                self.launcher.clock += 0.05
                return protocol.Loaded("float32[3]", 0, 0.0, [1.0])
            case "list_used_files":
                return protocol.UsedFiles()
            case "edits_run":
                return ["edited"] * self.build.runs_an_edit(self.model)
            case "survey":
                counts = Counts(GIB // 1024, 10, self.build.allocated_bytes)
                return counts, ["edited"] * self.build.runs_an_edit(self.model), []
            case "subject.digest_of_data":
                return 0
            case "settle":
                return protocol.Settled(self._timed(protocol.Slice(1)).wall[0])
            case "fingerprint":
                return [TensorSketch(3, 2**-23, 1.0, [1 + 1e-6 * request.nudge] * 8)]
            case "count":
                self._timed(protocol.Slice(1))
                counts = Counts(GIB // 1024, 10, self.build.allocated_bytes, [], retained_bytes=0)
                return (
                    replace(counts, launches=5, devices=["cuda:0"])
                    if self.build.gpu_seconds
                    else counts
                )
            case "warm_up" if seconds := request.known_seconds:
                return protocol.Timed(
                    [seconds], [seconds], protocol.Usage(1, 0, 0, 0, 0), 0, seconds
                )
            case "warm_up":
                return self._timed(protocol.Slice(1))
            case "time":
                return self._timed(request)
            case "time_control":
                return {"interpreter": 1e-3}
        return None

    def _timed(self, asked):
        blocks, spent = [], 0.0
        while len(blocks) < asked.calls:
            # Sides that share a CPU meet the same moments, though the fakes answer one by one.
            self.now = self.asked_at + spent * (1 + asked.stay)
            costs = [self._next_cost() for _ in range(asked.block)]
            blocks.append(Cost(*map(sum, zip(*costs, strict=True))))
            spent += blocks[-1].cpu + blocks[-1].blocked * (not asked.stay)
            if asked.seconds and len(blocks) >= asked.least_calls and spent >= asked.seconds:
                break
        cpu, blocked, other_threads, preempted = map(sum, zip(*blocks, strict=True))
        spent, calls = cpu + blocked, asked.block * len(blocks)
        self.launcher.clock += spent / (1 if self.cpus is None else self.launcher.core_count)
        usage = protocol.Usage(calls, spent, cpu, blocked, other_threads, preempted)
        wall = [(block.cpu + block.blocked) / asked.block for block in blocks]
        return protocol.Timed(wall, [block.cpu / asked.block for block in blocks], usage, 0, spent)

    def _next_cost(self):
        self.calls += 1
        cost = self.build.cost(self)
        return cost._replace(cpu=self.luck * cost.cpu)


@dataclass
class FakeLauncher:
    core_count: int = 1
    generator: random.Random = field(default_factory=lambda: random.Random(0))
    clock: float = 0.0
    began: float = 0.0
    processes: list = field(default_factory=list)
    log: list = field(default_factory=list)

    def launch(self, interpreter, defaults, address_seed):
        self.processes.append(FakeProcess(self, interpreter, defaults, address_seed))
        return self.processes[-1]

    def now(self):
        return self.clock - self.began

    def cores(self):
        return [[cpu] for cpu in range(self.core_count)]

    def usable_cores(self):
        return self.core_count

    def load_meter(self, _workers_cpu_seconds):
        return _Meter(self, self.clock)

    def requests(self, kind):
        return [(process, request) for process, request in self.log if request.name == kind]


class _Meter(NamedTuple):
    launcher: FakeLauncher
    began: float

    def reading(self, index, model):
        return Reading(index, model, self.began, max(self.launcher.clock - self.began, 1e-6), 0, 0)


class InThisThread(futures.Executor):
    """Handing one lane's work to a thread would take a quarter of a simulation's time."""

    def submit(self, function, *arguments):
        (future := futures.Future()).set_result(function(*arguments))
        return future


def jobs_of(*models, device="cpu"):
    return [
        Job(
            Workload(model, "model.py", model, ("vjp",), version=1),
            (Case(model, "vjp", "autograd", "small", {}, "float32", device, 1),),
            {},
            {},
        )
        for model in models
    ]


def setup(**changes):
    return Setup(**{"memory_limit": 64 * GIB, "allocator": "retain"} | changes)


def new_run(pool, jobs, rounds, calls=None):
    settings = pool.setup.settings(rounds, calls)
    return preflight.new_run(pool, jobs, settings, [DESCRIPTION] * len(pool.interpreters))


def ab(
    before,
    after,
    models=("a",),
    launcher=None,
    budget=600,
    rounds=MOST_ROUNDS,
    margin=0.02,
    run=None,
    listener=lambda _step: None,
    further=(),
    gate=None,
    is_shown=False,
    watches_edits=False,
    **changes,
):
    """The real checks, schedule and stopping rule. `run` is one to go on with."""
    launcher, jobs = (
        launcher or FakeLauncher(),
        jobs_of(*models, device="cuda" if before.gpu_seconds else "cpu"),
    )
    with Pool(setup(**changes), [before, after, *further], launcher=launcher) as pool:
        if launcher.core_count == 1:
            pool._threads = InThisThread()
        pool.can_fork = not before.gpu_seconds
        pool.edits = {after: {}} if watches_edits else {}
        run = run or replace(new_run(pool, jobs, rounds), margin=margin)
        # A command's clock starts with the command.
        launcher.began = launcher.clock
        saver = Saver(run, None, listener, False, bool)
        with console.telling(is_shown):
            Turns(pool, jobs, run, saver, gate or Gate()).take(budget)
    return run
