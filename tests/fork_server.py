"""Runs a command in a fork of one process that has imported torch and the tool.

Imports are most of a short command's time. The command's workers are forks too, unless they need
another Python, another torch or something that acts at start-up. They are still real processes.
"""

import atexit
import contextlib
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from multiprocessing import forkserver, get_context
from pathlib import Path
from unittest import mock

_PRELOADED = [
    *("torch", "torch._dynamo", "torch._decomp.decompositions_for_jvp"),
    *("scipy.special", "scipy.optimize", "filelock", "jinja2", "autograd_bench.api"),
    "fork_server",
]
_CONTEXT = get_context("forkserver")
_CONTEXT.set_forkserver_preload(_PRELOADED)
_Popen = subprocess.Popen


def run(arguments, cwd, env, timeout):
    """Return what `subprocess.run` would for `python -m autograd_bench ARGUMENTS`."""
    folders = [str(Path(__file__).resolve().parents[level]) for level in (0, 1)]
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(folders)):
        forkserver.ensure_running()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_command, args=[arguments, cwd, dict(env), files])
        process.start()
        process.join(timeout)
        process.kill()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, *(file.read_text("utf-8") for file in files)
        )


def _enter(cwd, env):
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None


def _command(arguments, cwd, env, files):
    _enter(cwd, env)
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    gc.freeze()
    atexit._clear()
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    subprocess.Popen = _start
    try:
        sys.exit(importlib.import_module("autograd_bench.cli.main").main(arguments))
    finally:
        gc.collect()
        atexit._run_exitfuncs()


def _start(command, **options):
    env = options.get("env") or {}
    folders = list(filter(None, env.get("PYTHONPATH", "").split(os.pathsep)))
    acts_at_start_up = "LD_PRELOAD" in env or any(
        os.path.lexists(os.path.join(folder, name))
        for folder in folders
        for name in ("sitecustomize.py", "torch", "torch.py")
    )
    is_a_plain_worker = (
        command[0] == sys.executable
        and str(command[1]).endswith("boot.py")
        and not str(command[-1]).endswith("site-packages")
    )
    if is_a_plain_worker and not acts_at_start_up:
        return _ForkedWorker(command[1:], env, options["cwd"], folders)
    return _Popen(command, **options)


class _ForkedWorker:
    """It has as much of `subprocess.Popen` as the engine uses."""

    returncode = None

    def __init__(self, argv, env, cwd, folders):
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (os.pipe() for _ in "ioe")
        self.pid = os.fork()
        if not self.pid:
            for number, descriptor in enumerate((stdin, stdout, stderr)):
                os.dup2(descriptor, number)
            _boot(argv, env, cwd, folders)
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


def _boot(argv, env, cwd, folders):
    try:
        gc.freeze()  # or a file of the command would be closed under a number that is in use again
        os.closerange(3, 1024)
        os.setsid()
        _enter(cwd, env)
        subprocess.Popen = _Popen
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        ours = str(Path(__file__).resolve().parent), str(Path(__file__).resolve().parents[1])
        sys.argv, sys.path = argv, folders + [p for p in sys.path if p not in ("", *ours)]
        runpy.run_path(argv[0], run_name="__main__")
    except BaseException:
        traceback.print_exc()
    os._exit(1)
