"""How processes start. Tests put a fake with a scripted clock in the place of `Launcher`."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograd_bench.engine import addresses
from autograd_bench.engine.process import Process
from autograd_bench.machine import host
from autograd_bench.machine.load import LoadMeter
from autograd_bench.plan.workloads import models_folder

_BOOT_SCRIPT = Path(__file__).resolve().parent.parent / "worker" / "boot.py"
_LIBRARY_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"


@dataclass(frozen=True, eq=False)
class Project:
    """The user's own code, where the sides of a comparison run different revisions of it."""

    tree: str
    """The working tree."""
    copy: str
    """This side's, which may be the working tree."""
    roots: list[str]
    """The folders of the copy that may hold its packages."""
    state: str
    sources: dict[str, str]
    """A checksum of each Python file that git tracks, by its path in the copy."""


@dataclass(frozen=True, eq=False)
class Interpreter:
    """A build in its environment. Two of these never share a process, however alike they are."""

    python: str = sys.executable
    settings: dict[str, str] = field(default_factory=dict)
    """Environment variables for it alone."""
    snapshot: Path | None = None
    """The folder whose packages take the place of the interpreter's own."""
    wrapper: tuple[str, ...] = ()
    """A command that runs the interpreter, such as Valgrind. It rules out forking."""
    runs_the_baseline: bool = False
    """Whether it runs the first statement, where one build's statements are compared."""
    project: Project | None = None
    label: str | None = None

    def environment(self, defaults: dict[str, str]) -> dict[str, str]:
        environment = os.environ | defaults | self.settings
        if self.snapshot:
            # A source build's libraries may name their build folder, which this overrides.
            folders = [str(self.snapshot / "torch" / "lib"), environment.get(_LIBRARY_PATH)]
            environment[_LIBRARY_PATH] = os.pathsep.join(filter(None, folders))
        return environment

    def threads(self, default: int) -> int:
        """A worker sets its threads itself, which would override these without a word."""
        asked = (self.settings.get(name) for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"))
        return next(filter(None, map(host.thread_count, asked)), default)


def have_one_python(interpreters: Sequence[Interpreter]) -> bool:
    """Whether several can share their addresses.

    Python itself then lies at a fixed place, whose luck could favour one of two unlike Pythons.
    """
    programs = {os.path.realpath(interpreter.python) for interpreter in interpreters}
    return len(programs) == 1 < len(interpreters) and not any(i.wrapper for i in interpreters)


def cache_folder() -> Path:
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache"), "autograd-bench").absolute()


class Launcher:
    """All that the engine needs from the operating system."""

    def launch(
        self, interpreter: Interpreter, defaults: dict[str, str], address_seed: int | None
    ) -> Process:
        arguments = [_BOOT_SCRIPT, os.getpid(), models_folder(), cache_folder() / "bytecode"]
        if interpreter.snapshot:
            arguments.append(interpreter.snapshot)
        command = [*interpreter.wrapper, interpreter.python, *map(str, arguments)]
        with addresses.drawn_from(address_seed, command, interpreter.environment(defaults)) as env:
            return Process(command, env)

    @contextlib.contextmanager
    def named_pipes(self, count: int) -> Iterator[list[str]]:
        """New and empty; none where the temporary folder's file system has no such thing."""
        with tempfile.TemporaryDirectory(prefix="autograd-bench-") as folder:
            pipes = [os.path.join(folder, str(index)) for index in range(count)]
            try:
                for pipe in pipes:
                    os.mkfifo(pipe)
            except OSError:
                pipes = []
            yield pipes

    def now(self) -> float:
        return time.monotonic()

    def cores(self) -> list[list[int]]:
        """The CPUs of each physical core that we may use."""
        return host.physical_cores()

    def usable_cores(self) -> int:
        """Fewer, under a CPU quota."""
        return host.usable_cores()

    def load_meter(self, workers_cpu_seconds: Callable[[], float]) -> LoadMeter:
        return LoadMeter(workers_cpu_seconds)
