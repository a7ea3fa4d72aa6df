"""One process and its pipes. While it has a fork, the pipes and the signals go to that fork."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import IO, Any

import psutil

from autograd_bench import protocol
from autograd_bench.errors import CaseFailure, InputError

# Finding a worker's children reads every process on the machine, so it is done rarely.
_SECONDS_BETWEEN_CHILD_SEARCHES = 0.25
_OUTPUT_CHUNKS_KEPT = 64
_BYTES_THAT_ANY_PIPE_HOLDS = 512
# Giving back many gigabytes takes a moment.
_SECONDS_TO_DIE = 10


class Killed(CaseFailure):
    """A worker got SIGKILL from outside, which is how the kernel ends one when memory runs out."""


class Process:
    def __init__(self, command: list[str], environment: dict[str, str], folder: str | None) -> None:
        try:
            self._popen = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                cwd=folder,
                # Out of Ctrl-C's reach, and in one group with whatever the model starts.
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot start {command[0]}: {error.strerror}") from None
        self._own = psutil.Process(self._popen.pid)
        self._fork: int | None = None
        self._is_paused = False
        self._family, self._searched_at = [self._own], time.monotonic()
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=_OUTPUT_CHUNKS_KEPT)
        self._output_ended = threading.Event()
        pipes = {self._collect_stderr: self._popen.stderr, self._queue_messages: self._popen.stdout}
        for reader, pipe in pipes.items():
            threading.Thread(target=reader, args=[pipe], daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._popen.poll() is None

    def is_serving(self, as_a_fork: bool) -> bool:
        """Tell whether the worker is still there, be it this process or its fork."""
        return self.is_alive and bool(self._fork) == as_a_fork

    def interrupt(self) -> None:
        """Break off the worker's present request, as Ctrl-C would."""
        self._signal_the_group("SIGINT", lambda _process: None)
        self._resume()

    def send(self, request: protocol.Request) -> None:
        assert self._popen.stdin
        line = protocol.encode(request)
        # A worker that wakes to no request sleeps again, and its spinning threads take its CPU.
        # But a long request would fill the pipe of a paused one, and wait for ever.
        if len(line) > _BYTES_THAT_ANY_PIPE_HOLDS:
            self._resume()
        with contextlib.suppress(OSError, ValueError):  # it has died, and `receive` will say how
            self._popen.stdin.write(line)
            self._popen.stdin.flush()
        self._resume()

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._signal_the_group("SIGCONT", psutil.Process.resume)

    def receive(self, seconds: float) -> Any:
        """Return the next message.

        It raises TimeoutError if none comes, and CaseFailure if the sender died.
        """
        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            # A child of the worker can hold the pipe open after the worker has died.
            if self.is_alive or not self._lines.empty():
                raise TimeoutError from None
            line = None
        if line is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._popen.wait(_SECONDS_TO_DIE)
            self.close()
            raise self._cause_of_death(self._popen.returncode)
        message = protocol.decode(line)
        if isinstance(message, protocol.Forked):
            self._point_at_fork(message.pid)
        elif isinstance(message, protocol.Exited):
            self._point_at_fork(None)
            raise self._cause_of_death(message.status)
        return message

    def pause(self) -> None:
        """Freeze it until the next request. Idle OpenMP threads would spin, and take a core."""
        if not self._is_paused:  # Windows counts suspensions
            self._is_paused = True
            self._signal_the_group("SIGSTOP", psutil.Process.suspend)

    def end_fork(self) -> None:
        """End the forked worker.

        Afterwards the parent is ready to fork again, or it is dead too.
        """
        try:
            while self._fork:
                self._signal_the_group("SIGKILL", psutil.Process.kill)
                self.receive(_SECONDS_TO_DIE)
        except CaseFailure:
            pass
        except TimeoutError:
            self.close()

    def close(self) -> None:
        """Kill it: a worker holds nothing worth a tidy exit, and torch takes long over one."""
        if self._fork:
            self._signal_the_group("SIGKILL", psutil.Process.kill)
            self._point_at_fork(None)
        self._signal_the_group("SIGKILL", psutil.Process.kill)
        self._popen.wait()
        assert self._popen.stdin
        with contextlib.suppress(OSError):
            self._popen.stdin.close()

    def resident_bytes(self, among: int) -> int:
        """Return the resident memory of the worker, which is one among so many.

        A fork's pages include those that it shares with its parent, which is left out.
        """
        if time.monotonic() - self._searched_at > _SECONDS_BETWEEN_CHILD_SEARCHES * among:
            self._searched_at, family = time.monotonic(), self._family
            with contextlib.suppress(psutil.Error):
                family[1:] = family[0].children(recursive=True)
        return int(_sum_over_processes(self._family, lambda process: process.memory_info().rss))

    def cpu_seconds(self) -> float:
        """Return the CPU time of the process and all its descendants, live or ended."""
        return _sum_over_processes(
            {self._own, *self._family}, lambda process: sum(process.cpu_times()[:4])
        )

    def _point_at_fork(self, fork: int | None) -> None:
        self._fork, self._is_paused, self._family = fork, False, [self._own]
        if fork:
            self._output.clear()
            self._output_ended.clear()
            with contextlib.suppress(psutil.Error):
                self._family = [psutil.Process(fork)]

    def _signal_the_group(self, name: str, on_windows: Callable[[psutil.Process], None]) -> None:
        if sys.platform == "win32":
            for process in self._family:
                with contextlib.suppress(psutil.Error):
                    on_windows(process)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._fork or self._popen.pid, signal.Signals[name])

    def _cause_of_death(self, status: int) -> CaseFailure:
        self._output_ended.wait(timeout=1)
        if sys.platform != "win32" and status == -signal.SIGKILL:
            return Killed("crashed", "killed by SIGKILL, perhaps as the machine ran out of memory")
        output = b"".join(self._output.copy()).replace(protocol.END_OF_OUTPUT, b"")
        return CaseFailure("crashed", _describe_exit(status, output.decode(errors="replace")))

    def _queue_messages(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in filter(protocol.is_whole_message, pipe):
                self._lines.put(line)
        self._lines.put(None)

    def _collect_stderr(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                self._output.append(chunk)
                if chunk.endswith(protocol.END_OF_OUTPUT):
                    self._output_ended.set()
        self._output_ended.set()


def _sum_over_processes(
    processes: Iterable[psutil.Process], of: Callable[[psutil.Process], float]
) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += of(process)
    return total


def _describe_exit(exit_status: int, output: str) -> str:
    if exit_status >= 0:
        last_words = output.strip().rpartition("\n")[2]
        return f"exited with status {exit_status}" + (f": {last_words}" if last_words else "")
    names = {member.value: member.name for member in signal.Signals}
    name = names.get(-exit_status, f"signal {-exit_status}")
    # Python's fault handler lists the frames, innermost first.
    frame = re.search(r'Current thread .*\n\s*File "(.+)", line (\d+)', output)
    place = f" in {os.path.basename(frame.group(1))}, line {frame.group(2)}" if frame else ""
    return f"killed by {name} ({signal.strsignal(-exit_status)}){place}"
