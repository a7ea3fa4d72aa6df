"""Starts processes, keeps the list of live ones, and holds them to the memory limit."""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.engine.launch import Interpreter, Launcher, have_like_pythons
from autograd_bench.engine.process import Process
from autograd_bench.engine.setup import Setup
from autograd_bench.errors import CaseFailure
from autograd_bench.machine import allocator
from autograd_bench.plan.case import Allocator, Case
from autograd_bench.protocol import Description, Spans, UsedFiles
from autograd_bench.units import format_bytes

# A process touches new memory at a few GB a second, so it overshoots the limit by some 100 MB.
_SECONDS_BETWEEN_LOOKS = 0.025


class Cancelled(Exception):
    """A lane's work has to end, after Ctrl-C or an error in another lane."""


class OutOfTime(Exception):
    """The pool's deadline has passed, in the middle of some work."""


class Supervisor:
    """The part of a pool that its workers report to."""

    scratch: Path
    """A folder that lasts as long as the pool."""

    def __init__(
        self,
        setup: Setup,
        interpreters: Sequence[Interpreter],
        imports: Sequence[str],
        launcher: Launcher,
    ) -> None:
        self.setup, self.interpreters, self.launcher = setup, interpreters, launcher
        self.imports = list(imports)
        """The parts of torch that a parent imports for all its forks."""
        self.lock = threading.RLock()
        """The lock to hold while changing a record or showing one."""
        self.processes: set[Process] = set()
        self.descriptions: dict[Interpreter, Description] = {}
        self.packages: dict[Interpreter, tuple[str, str]] = {}
        self.watches_files = False
        """Whether new workers note the files that they use, which makes them unfit for timing."""
        self.used_files: dict[Interpreter, UsedFiles] = defaultdict(UsedFiles)
        self.edits: dict[Interpreter, Spans] = {}
        """The functions in which each build differs, whose calls a watching worker notes."""
        self.watched: set[Case] = set()
        """The cases whose calls a worker has watched for those."""
        self.late_imports: dict[tuple[Interpreter, Case], list[str]] = {}
        """The modules that each case's first calls imported."""
        self.once_killed: set[str | None] = set()
        """The models whose worker was killed from outside, and has had its second try."""
        self._shares_addresses = have_like_pythons(interpreters)
        self.lanes_at_work = 1
        self.can_fork = True
        """Whether every parent so far could fork its workers."""
        self.deadline = math.inf
        """The time on the launcher's clock at which any wait for a worker is given up."""
        self._is_cancelled, self._looked_at = False, 0.0

    def start_process(
        self, interpreter: Interpreter, threads: int, seed: int, policy: Allocator
    ) -> Process:
        """Start a parent process.

        Those of one round have one seed, for their hashes and addresses.
        """
        defaults = {"OMP_NUM_THREADS": str(threads), "PYTHONHASHSEED": str(seed)}
        timed = [each.environment({}) for each in self.interpreters if not each.wrapper]
        defaults |= allocator.variables(policy, timed)
        address_seed = seed if self._shares_addresses else None
        self.processes.add(process := self.launcher.launch(interpreter, defaults, address_seed))
        return process

    def is_baseline(self, interpreter: Interpreter) -> bool:
        """Tell whether other builds are compared with this one."""
        return interpreter is self.interpreters[0] and len(self.interpreters) > 1

    @property
    def seconds_a_wait(self) -> float:
        """How long a lane sleeps between its calls of `guard`, which all lanes share."""
        return _SECONDS_BETWEEN_LOOKS * self.lanes_at_work

    def guard(self) -> None:
        """Raise if the work is cancelled, late or out of memory. Whoever waits calls this often."""
        if self._is_cancelled:
            raise Cancelled
        if (now := self.launcher.now()) - self._looked_at < _SECONDS_BETWEEN_LOOKS:
            return
        self._looked_at = now
        if now > self.deadline:
            raise OutOfTime
        if (resident := self.resident_bytes()) > self.setup.memory_limit:
            reached, limit = format_bytes(resident), format_bytes(self.setup.memory_limit)
            how = "its memory went" if reached == limit else f"reached {reached} of memory,"
            raise CaseFailure("out-of-memory", f"{how} past the limit of {limit} (--max-memory)")

    def resident_bytes(self) -> int:
        processes = self.processes.copy()
        return sum(process.resident_bytes(among=len(processes)) for process in processes)

    def cpu_seconds(self) -> float:
        return sum(process.cpu_seconds() for process in self.processes.copy())
