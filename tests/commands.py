"""Runs the tool as a user does: in a process of its own."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import fork_server
import psutil

from autograd_bench.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
RUN_SCRIPT, COMPARE_SCRIPT = ROOT / "functional_autograd_benchmark.py", ROOT / "compare.py"
DATA = ROOT / "tests" / "data"
USER_MODELS = ROOT / "tests" / "user_models"
# One thread, on the CPU, and without torch.func, whose first use imports for seconds.
LIGHT = ("--gpu", "-1", "--num-threads", "1", "--api", "autograd")
_TIMEOUT = 600


def command_line(*arguments):
    return [sys.executable, "-m", "autograd_bench", *map(str, arguments)]


def tool(*arguments, **options):
    """Run a command from the fork server, where there is one."""
    if sys.platform != "linux":
        return fresh_tool(*arguments, **options)
    with started(*arguments, **options) as process:
        return _checked(process.wait())


def started(*arguments, cwd=ROOT, env=os.environ, python=sys.executable):
    """Start a command from the fork server, and return its process."""

    def command():
        sys.executable = str(python)
        sys.exit(main(list(map(str, arguments))))

    return fork_server.Fork(command, cwd, env)


def forked(function):
    """Return what a function returns in a fork of the fork server, where workers start quickly."""
    if sys.platform != "linux":
        return function()
    with fork_server.Fork(function, os.getcwd(), os.environ) as process:
        _checked(process.wait())
        return process.result


def fresh_tool(*arguments, **options):
    """Run a command in an interpreter of its own, whose workers each import torch."""
    return execute(command_line(*arguments), **options)


def execute(command, cwd=ROOT, **options):
    options |= {"cwd": cwd, "capture_output": True, "text": True, "timeout": _TIMEOUT}
    return _checked(subprocess.run(list(map(str, command)), **options))


def _checked(done):
    assert "Traceback" not in done.stderr, done.stderr
    return done


def models(file, *getters):
    return [word for getter in getters for word in ("--model", f"{USER_MODELS / file}:{getter}")]


def python_in_docs(page, word):
    """The page's first block of Python that has the word in it."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


def commands_in_docs():
    """The words of each command of ours that a page shows, without the program's name."""
    scripts = {"functional_autograd_benchmark.py": "run", "compare.py": "compare"}
    text = "".join(
        page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    )
    lines = re.findall(r"^ {4,}(?:autograd-bench |python (?=\w+\.py))(.+)", text, re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in dict.fromkeys(lines)]
    return [[scripts.get(first, first), *rest] for first, *rest in commands]


def rows_of(done, key="model"):
    assert done.stdout, done.stderr
    return {row[key]: row for row in json.loads(done.stdout)["rows"]}


def refusal(done):
    """The one line with which a command was refused."""
    assert done.returncode == 2, done.stderr
    assert not done.stdout
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("warning: ")]
    return line


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
