"""One worker process, under a time limit and a memory guard."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import psutil

from autograd_bench.errors import CaseFailure, InputError
from autograd_bench.plan.workloads import models_folder
from autograd_bench.privacy import scrub
from autograd_bench.runner.builds import Launcher
from autograd_bench.units import format_bytes

_BOOT_SCRIPT = Path(__file__).resolve().parent.parent / "worker" / "boot.py"
_REPLY_START = b'{"reply_to"'
# A process touches new memory at a few GB a second, so it overshoots the limit by some 100 MB.
_SECONDS_BETWEEN_LOOKS = 0.025
# Finding a worker's children reads every process on the machine, so it is done rarely.
_SECONDS_BETWEEN_CHILD_SEARCHES = 1.0
_OUTPUT_CHUNKS_KEPT = 64
_LONGEST_MESSAGE = 300


class Killed(CaseFailure):
    """By SIGKILL from outside, which is how the kernel ends a process when memory runs out."""


class WorkerProcess:
    def __init__(self, launcher: Launcher, defaults: dict[str, str], memory_limit: int) -> None:
        self._memory_limit = memory_limit
        self._is_paused = False
        python = launcher.python
        arguments = [_BOOT_SCRIPT, os.getpid(), models_folder(), launcher.snapshot]
        try:
            self._popen = subprocess.Popen(
                [*launcher.wrapper, python, *map(str, filter(None, arguments))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=launcher.environment(defaults),
                # Out of Ctrl-C's reach, and in one group with whatever the model starts.
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot start {python}: {error.strerror}") from None
        self._family = [psutil.Process(self._popen.pid)]
        self._searched_at = self._looked_at = time.monotonic()
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._output: deque[bytes] = deque(maxlen=_OUTPUT_CHUNKS_KEPT)
        self._output_reader = threading.Thread(
            target=self._keep_output, args=[self._popen.stderr], daemon=True
        )
        self._output_reader.start()
        threading.Thread(target=self._queue_replies, args=[self._popen.stdout], daemon=True).start()

    def send(self, operation: str, **arguments: object) -> None:
        assert self._popen.stdin
        request = json.dumps({"operation": operation, "arguments": arguments})
        with contextlib.suppress(OSError):  # it has died, and `receive` will say how
            self._popen.stdin.write(request.encode() + b"\n")
            self._popen.stdin.flush()
        if self._is_paused:
            self._is_paused = False
            self._to_family("SIGCONT", psutil.Process.resume)

    def pause(self) -> None:
        """Freeze it until the next request. Idle OpenMP threads would spin, and take a core."""
        self._is_paused = True
        self._to_family("SIGSTOP", psutil.Process.suspend)

    def receive(self, timeout: float, companion: WorkerProcess | None = None) -> Any:
        """The value of the next reply; or a CaseFailure, an InputError or a TimeoutError.

        A companion's memory counts towards the limit too.
        """
        reply = json.loads(self._next_reply(timeout, companion))
        if "refusal" in reply:
            raise InputError(reply["refusal"])
        if "status" in reply:
            message = _for_pasting(reply["message"])
            raise CaseFailure(reply["status"], message, reply.get("tried", True))
        return reply["value"]

    def resident_bytes(self) -> int:
        if time.monotonic() - self._searched_at > _SECONDS_BETWEEN_CHILD_SEARCHES:
            self._find_children()
        total = 0
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                total += sum(process.cpu_times()[:2])
        return total

    def close(self) -> None:
        """Kill it: a worker holds nothing worth a tidy exit, and torch takes long over one."""
        self._to_family("SIGKILL", psutil.Process.kill)
        self._popen.wait()
        assert self._popen.stdin
        with contextlib.suppress(OSError):
            self._popen.stdin.close()

    def _to_family(self, signal_name: str, on_windows: Callable[[psutil.Process], None]) -> None:
        if sys.platform == "win32":
            for process in self._family:
                with contextlib.suppress(psutil.Error):
                    on_windows(process)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.Signals[signal_name])

    def _find_children(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._family[1:] = self._family[0].children(recursive=True)
        self._searched_at = time.monotonic()

    def _next_reply(self, timeout: float, companion: WorkerProcess | None) -> bytes:
        deadline = time.monotonic() + timeout
        while True:
            # Before the wait, since a stream of quick replies would never get past that.
            if time.monotonic() - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
                self._guard_memory(companion)
            with contextlib.suppress(queue.Empty):
                line = self._replies.get(timeout=_SECONDS_BETWEEN_LOOKS)
                if line is None:
                    raise self._cause_of_death()
                return line
            # A child of the worker can hold the pipe open after the worker has died.
            if self._popen.poll() is not None and self._replies.empty():
                raise self._cause_of_death()
            if time.monotonic() > deadline and self._replies.empty():
                raise TimeoutError

    def _guard_memory(self, companion: WorkerProcess | None) -> None:
        self._looked_at = time.monotonic()
        resident = self.resident_bytes() + (companion.resident_bytes() if companion else 0)
        if resident > self._memory_limit:
            raise CaseFailure(
                "out-of-memory",
                f"reached {format_bytes(resident)} of memory, past the limit of "
                f"{format_bytes(self._memory_limit)} (--max-memory)",
            )

    def _cause_of_death(self) -> CaseFailure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(timeout=5)
        self.close()
        self._output_reader.join(timeout=1)
        if sys.platform != "win32" and self._popen.returncode == -signal.SIGKILL:
            return Killed("crashed", "killed by SIGKILL, perhaps as the machine ran out of memory")
        output = b"".join(self._output.copy()).decode(errors="replace")
        return CaseFailure("crashed", _for_pasting(_obituary(self._popen.returncode, output)))

    def _queue_replies(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                if line.startswith(_REPLY_START) and line.endswith(b"\n"):
                    self._replies.put(line)
        self._replies.put(None)

    def _keep_output(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                self._output.append(chunk)


def _obituary(exit_status: int, output: str) -> str:
    if exit_status >= 0:
        last_words = output.strip().rpartition("\n")[2]
        return f"exited with status {exit_status}" + (f": {last_words}" if last_words else "")
    names = {member.value: member.name for member in signal.Signals}
    name = names.get(-exit_status, f"signal {-exit_status}")
    # Python's fault handler lists the frames, innermost first.
    frame = re.search(r'Current thread .*\n\s*File "(.+)", line (\d+)', output)
    place = f" in {os.path.basename(frame.group(1))}, line {frame.group(2)}" if frame else ""
    return f"killed by {name} ({signal.strsignal(-exit_status)}){place}"


def _for_pasting(message: str) -> str:
    message = scrub(message)
    return message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "..."
