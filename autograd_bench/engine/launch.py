"""How processes start. Tests put a fake with a scripted clock in the place of `Launcher`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autograd_bench.engine import addresses
from autograd_bench.engine.process import Process
from autograd_bench.engine.scratch import private_folder
from autograd_bench.errors import InputError
from autograd_bench.machine import host
from autograd_bench.machine.load import LoadMeter
from autograd_bench.plan.workloads import models_folder

_BOOT_SCRIPT = Path(__file__).resolve().parent.parent / "worker" / "boot.py"
_LONGEST_GAP_SECONDS = 1.0
_LIBRARY_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"


@dataclass(frozen=True, eq=False)
class Project:
    """The user's own code, where the sides of a comparison run different revisions of it."""

    tree: str
    """The project's working tree."""
    copy: str
    """The folder that holds this side's copy of the project."""
    folder: str
    """The place in the copy that stands for the current folder."""
    roots: list[str]
    """The folders of the copy that may hold its packages."""
    state: str
    sources: dict[str, str]
    """A checksum of each tracked file and each new Python file, by its path in the copy."""
    changed: list[str]
    """The tracked files in which it differs from the working tree."""
    uncompiled: str | None
    """A changed file that is the source of compiled code, if there is one."""
    committed_files: dict[str, str] | None = None
    """For a revision: a copy of its own version of each benchmark's file that was edited since."""


@dataclass(frozen=True, eq=False)
class Restored:
    """What a kept run's workers had besides torch, and get again."""

    name: str
    """The name of the run's result file."""
    torch_digest: str
    torch_folder: str
    variables: dict[str, str]
    read_variables: list[str]
    files: dict[str, str]
    """The kept copy of the user's Python files, and of installed ones that changed, by path."""
    modules: dict[str, str]
    """The path of each of those that is a module, by its name."""
    edited: list[str]
    """The paths of those that have changed since."""
    outside_files: set[str]
    """The paths of all other files that the run used."""
    operators: list[str] = field(default_factory=list)
    """The operators that its cases called."""


@dataclass(frozen=True, eq=False)
class Package:
    """The library of which some side of a comparison is a release."""

    name: str
    modules: list[str]
    release: str | None = None
    """The NAME==VERSION that this side was given.

    Without one, it has whatever its Python imports.
    """
    folder: str | None = None
    """The folder in which that release is installed, with the packages that its Python lacks."""
    needs_of_torch: dict[str, str] = field(default_factory=dict)
    """The versions of torch that each of those accepts."""

    def clash_with(self, torch_version: str) -> str | None:
        """Return why the release cannot be used with this version of torch, or None if it can."""
        from packaging.specifiers import SpecifierSet  # whoever installed it has this

        for name, versions in self.needs_of_torch.items():
            if not SpecifierSet(versions).contains(torch_version, prereleases=True):
                return (
                    f"{self.release} would replace torch {torch_version}, as {name} needs "
                    f"torch{versions}; give the other side such a torch"
                )
        return None


@dataclass(frozen=True, eq=False)
class Interpreter:
    """A Python with a build of torch, and the environment that it runs in.

    Two of these never share a process, however alike they are.
    """

    python: str = field(default_factory=lambda: sys.executable)
    settings: dict[str, str] = field(default_factory=dict)
    """The environment variables that only this side gets."""
    snapshot: Path | None = None
    """The folder whose packages take the place of the interpreter's own."""
    wrapper: tuple[str, ...] = ()
    """A command that runs the interpreter, such as Valgrind. It rules out forking."""
    runs_the_baseline: bool = False
    """Whether it runs the first statement or point, where those of one build are compared."""
    project: Project | None = None
    package: Package | None = None
    label: str | None = None
    restored: Restored | None = None
    current_folder: str | None = None
    model_files: dict[str, str] = field(default_factory=dict)
    """The file that this side loads for each job, where the sides have model files of their own."""

    @property
    def folder(self) -> str | None:
        """The current folder of its workers, where that is not ours."""
        return self.project.folder if self.project else self.current_folder

    @property
    def inherited(self) -> dict[str, str]:
        return self.restored.variables if self.restored else dict(os.environ)

    def with_inherited(self, changes: Mapping[str, str | None]) -> Interpreter:
        """Return a kept build with these variables in place of its run's. None unsets one."""
        if not self.restored:
            return self
        variables = {k: v for k, v in {**self.inherited, **changes}.items() if v is not None}
        return replace(self, restored=replace(self.restored, variables=variables))

    def environment(self, defaults: dict[str, str]) -> dict[str, str]:
        """Return a worker's variables: the inherited ones, the defaults, and this side's own."""
        environment = self.inherited | defaults | self.settings
        if self.snapshot:
            # A source build's libraries may name their build folder, which this overrides.
            folders = [str(self.snapshot / "torch" / "lib"), environment.get(_LIBRARY_PATH)]
            environment[_LIBRARY_PATH] = os.pathsep.join(filter(None, folders))
        return environment

    def threads(self, default: int) -> int:
        """Return the thread count that this side's variables ask for, or else the default."""
        asked = (self.settings.get(name) for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"))
        return next(filter(None, map(host.parse_thread_count, asked)), default)


class Unloadable(InputError):
    """A build that cannot import torch or what is to be timed, or cannot use the device."""

    def __init__(self, message: str, interpreter: Interpreter) -> None:
        super().__init__(message)
        self.interpreter = interpreter


def have_like_pythons(interpreters: Sequence[Interpreter]) -> bool:
    """Tell whether all builds' Pythons are laid out alike, so that workers can share addresses.

    Python itself then lies at a fixed place, whose luck could favour one of two unlike programs.
    Two conda environments have copies that differ in a path, but not in their size.
    """
    with contextlib.suppress(OSError):
        sizes = {os.path.getsize(interpreter.python) for interpreter in interpreters}
        return len(sizes) == 1 < len(interpreters) and not any(i.wrapper for i in interpreters)
    return False


def cache_folder() -> Path:
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or os.path.expanduser("~/.cache"), "autograd-bench").absolute()


class Launcher:
    """The engine's interface to the operating system, which tests replace with a fake."""

    cores = staticmethod(host.physical_cores)
    usable_cores = staticmethod(host.usable_cores)
    load_meter = LoadMeter

    def __init__(self) -> None:
        self._bytecode = private_folder("autograd-bench-code", cache_folder() / "code")
        self._lock, self._read_at, self._seconds = threading.Lock(), time.monotonic(), 0.0

    def launch(
        self, interpreter: Interpreter, defaults: dict[str, str], address_seed: int | None
    ) -> Process:
        """Start a parent process on a build."""
        arguments = [_BOOT_SCRIPT, os.getpid(), models_folder(), self._bytecode]
        if interpreter.package and interpreter.package.folder:
            arguments.append(interpreter.package.folder)
        if interpreter.snapshot:
            arguments.append(interpreter.snapshot)
        command = [*interpreter.wrapper, interpreter.python, *map(str, arguments)]
        with addresses.drawn_from(address_seed, command, interpreter.environment(defaults)) as env:
            return Process(command, env, interpreter.folder)

    def now(self) -> float:
        """Read a clock that stands still while this process is suspended, as after Ctrl-Z.

        Whoever waits for a worker reads it all the time, so a long gap was no wait for one.
        """
        with self._lock:
            read_at, self._read_at = self._read_at, time.monotonic()
            self._seconds += min(self._read_at - read_at, _LONGEST_GAP_SECONDS)
            return self._seconds
