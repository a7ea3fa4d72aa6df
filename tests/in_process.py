"""Workers that answer inside the test's own process: real torch, with no start-up."""

import importlib
import sys
import tempfile
from collections import deque

from autograd_bench import protocol
from autograd_bench.engine.launch import Launcher
from autograd_bench.worker import environment
from autograd_bench.worker.device import CPU
from autograd_bench.worker.session import TorchSession
from autograd_bench.worker.timing.loop import Timer


class _NoChannel:
    def receive(self):
        return None

    def send(self, _message):
        pass


def session_on(device):
    """As after `Start`, which would change this process's threads."""
    sys.modules.setdefault("autograd_bench.models", importlib.import_module("models"))
    session = TorchSession(_NoChannel())
    session.device, session.timer, session.memory_limit = device, Timer(device), 2**33
    session.scratch = tempfile.gettempdir()
    session.settings_at_the_start = environment.settings(device)
    session.remote = protocol.Proxy(session.reply_to)
    return session


class _Process:
    is_alive = True

    def __init__(self):
        self._session, self._replies = session_on(CPU), deque()

    def send(self, request):
        if request.name in ("prepare", "start", "watch_files"):
            reply = None
        elif request.name == "list_used_files":
            reply = protocol.UsedFiles()
        else:
            reply = self._session.reply_to(request)
        self._replies.append(protocol.decode(protocol.encode(reply).lstrip()))

    def receive(self, _seconds):
        return self._replies.popleft()

    def close(self):
        self.is_alive = False

    def pause(self):
        pass

    def resident_bytes(self, among):
        return 0

    def cpu_seconds(self):
        return 0.0


class InProcess(Launcher):
    def launch(self, interpreter, defaults, address_seed):
        return _Process()
