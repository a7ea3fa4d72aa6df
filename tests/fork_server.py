"""Runs a command, or any function, in a fork of one process that has imported torch and the tool.

Imports are most of a short command's time. So the command's workers are forks too, unless they need
another torch or another allocator. They are still real processes, on real torch. What else is
different in a fork is in `stand_ins.py`.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import pickle
import runpy
import signal
import site
import subprocess
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing import forkserver, get_context
from pathlib import Path
from unittest import mock

import cloudpickle
import stand_ins
from layouts import INSTALLED

_TESTS = Path(__file__).resolve().parent
_COMMANDS = [f"autograd_bench.cli.{file.stem}" for file in _TESTS.parent.glob("*/cli/[a-z]*.py")]
_VARIABLES = {
    "PYTHONPATH": f"{_TESTS}{os.pathsep}{_TESTS.parent}",
    # With its objects in huge pages, a process forks four times as quickly.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "PYTHONMALLOC": "malloc",
}
_CONTEXT = get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("torch", "torch._dynamo", "torch._decomp.decompositions_for_jvp"),
        *("scipy.special", "filelock", "jinja2", "msgspec", "charset_normalizer"),
        *("autograd_bench.api", "autograd_bench.worker.session", *_COMMANDS, "fork_server"),
    ]
)
# In the main thread, the hooks that run after a fork would swallow a Ctrl-C.
_FORKING_THREAD = ThreadPoolExecutor(1)
_Popen, _OUR_PYTHON = subprocess.Popen, sys.executable


class Fork:
    """A function that is running in a fork. Its output can be read at any time."""

    def __init__(self, function, cwd, env):
        with mock.patch.dict(os.environ, _VARIABLES):
            forkserver.ensure_running()
        self._folder = tempfile.TemporaryDirectory()
        self._files = [Path(self._folder.name, name) for name in ("stdout", "stderr", "result")]
        for file in self._files:
            file.touch()
        arguments = cloudpickle.dumps(function), cwd, dict(env), self._files
        self._process = _CONTEXT.Process(target=_call, args=arguments)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._folder.cleanup()

    @property
    def stderr(self):
        return self._files[1].read_text("utf-8")

    @property
    def result(self):
        return pickle.loads(self._files[2].read_bytes())

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, seconds=600):
        """Return what `subprocess.run` would."""
        self._process.join(seconds)
        stdout = self._files[0].read_text("utf-8")
        return subprocess.CompletedProcess((), self._process.exitcode, stdout, self.stderr)


def _enter(cwd, env):
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None


def _call(pickled, cwd, env, files):
    _enter(cwd, env)
    for descriptor, file in enumerate(files[:2], 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), descriptor)
    gc.freeze()
    atexit._clear()
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    subprocess.Popen = _start
    stand_ins.shorten_the_rounds()
    try:
        files[2].write_bytes(cloudpickle.dumps(pickle.loads(pickled)()))
    finally:
        gc.collect()
        atexit._run_exitfuncs()


def _start(command, **options):
    """Start a process as `subprocess.Popen` does, but as a fork if it is a worker on our torch."""
    boot = next((i for i, word in enumerate(command) if str(word).endswith("boot.py")), None)
    if boot is None:
        return _Popen(command, **options)
    python, *argv = command[boot - 1 :]
    env = options["env"]
    folders = list(filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))
    sites = list(Path(python).parent.parent.glob("lib/python*/site-packages"))
    has_our_torch = python == _OUR_PYTHON or any(
        folder.samefile(INSTALLED) or str(INSTALLED) in map(_first_line, folder.glob("*.pth"))
        for folder in sites
    )
    has_another_torch = any(
        os.path.exists(os.path.join(folder, name))
        for folder in (*folders, *argv[4:])
        for name in ("torch/nn", "torch.py")
    )
    if not has_our_torch or has_another_torch or "alloc" in env.get("LD_PRELOAD", ""):
        return _Popen(command, **options)
    sites = [folder for folder in sites if not folder.samefile(INSTALLED)]
    boot = partial(_boot, python, argv, env, options["cwd"], folders, sites)
    return _FORKING_THREAD.submit(_ForkedWorker, boot).result()


def _first_line(file):
    return file.read_text().partition("\n")[0]


class _ForkedWorker:
    """A fork with as much of `subprocess.Popen` as the engine uses."""

    returncode = None

    def __init__(self, boot):
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (os.pipe() for _ in "ioe")
        self.pid = os.fork()
        if not self.pid:
            try:
                for number, descriptor in enumerate((stdin, stdout, stderr)):
                    os.dup2(descriptor, number)
                boot()
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for descriptor in (stdin, stdout, stderr):
            os.close(descriptor)
        self.stdin = os.fdopen(to_stdin, "wb")
        self.stdout, self.stderr = os.fdopen(from_stdout, "rb"), os.fdopen(from_stderr, "rb")
        while self.poll() is None and os.getsid(self.pid) != self.pid:
            os.sched_yield()

    def poll(self, flags=os.WNOHANG):
        with contextlib.suppress(ChildProcessError):
            pid, status = os.waitpid(self.pid, flags)
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode

    def wait(self, _timeout=None):
        return self.poll(flags=0)


def _boot(python, argv, env, cwd, folders, sites):
    """Do what the loader and that Python would do as they start, and then run the worker."""
    gc.freeze()  # or a file of the command would be closed under a number that is in use again
    os.closerange(3, 1024)
    os.setsid()
    _enter(cwd, env)
    subprocess.Popen = _Popen
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    ours = ("", str(_TESTS), str(_TESTS.parent))
    sys.executable, sys.argv = python, argv
    sys.path = folders + [entry for entry in sys.path if entry not in ours]
    stand_ins.enter_a_worker([*argv[4:], *sites])
    for library in env.get("LD_PRELOAD", "").split():
        ctypes.CDLL(library)
    for folder in sites:
        sys.prefix = str(folder.parents[2])
        site.addsitedir(folder)
    for file in filter(Path.exists, (Path(folder, "sitecustomize.py") for folder in folders)):
        runpy.run_path(str(file))
    runpy.run_path(argv[0], run_name="__main__")
