"""The entry point: finds the command, and turns every way of ending into an exit status."""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from autograd_bench import __version__
from autograd_bench.cli.parser import Parser
from autograd_bench.errors import InputError, install_hint, suggestion
from autograd_bench.output import console

_BAD_INPUT, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141

# Each is the module of that name, with `FLAGS` and `execute`. Only the chosen one loads.
_COMMANDS = {
    "list": "show the models, tasks and sizes",
    "run": "time this build of torch",
    "compare": "compare two runs, or one with the build as it is now",
    "ab": "compare builds, timed in turns",
    "explain": "say where a case's time goes, or what changed between two builds",
    "bisect": "find the commit or release that made a case slower, broken or different",
    "rank": "find the fastest way to differentiate a function",
    "snapshot": "keep a build, to compare it after a rebuild",
    "cache": "list or clear the builds that were installed by name, or kept by a run",
    "report": "show saved results as a page, or export them",
    "merge": "join the shards of a run",
}
_DEPENDENCIES = ("charset_normalizer", "filelock", "msgspec", "psutil", "scipy")


def main(arguments: Sequence[str] | None = None, script_for: str | None = None) -> int:
    """Run a command line. A script that stands for one command names it in `script_for`."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    _end_tidily_on_signals()
    gc.set_threshold(200_000)  # a large file is millions of objects, and none of them is garbage
    try:
        if script_for:
            return _execute(script_for, arguments, program=None)
        command = _find_command(arguments)
        return _execute(command, arguments[1:], program=f"autograd-bench {command}")
    except InputError as error:
        console.error(str(error))
        return _BAD_INPUT
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _DEPENDENCIES:
            raise
        console.error(install_hint(_DEPENDENCIES))
        return _BAD_INPUT
    except KeyboardInterrupt:
        console.note("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Or Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE


def _end_tidily_on_signals() -> None:
    """Treat a scheduler's SIGTERM and a closed terminal as Ctrl-C, unless run under nohup."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", None)):
        if number and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _find_command(arguments: list[str]) -> str:
    """Return the command that the first argument names; or print the help, or refuse."""
    if arguments and arguments[0] in _COMMANDS:
        return arguments[0]
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="autograd-bench",
        usage="%(prog)s COMMAND [options]",
        description=f"Time PyTorch's functional autograd.\n\ncommands:\n{listing}",
        epilog="Each command has its own --help.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.parse_known_args([word.partition("=")[0] for word in arguments[:1]])
    typed = arguments[0] if arguments else ""
    cause = f"no command {typed!r}" if typed else "a command is needed"
    raise InputError(f"{cause}; {suggestion(typed, _COMMANDS)}")


def _execute(command: str, arguments: list[str], program: str | None) -> int:
    module = importlib.import_module(f"autograd_bench.cli.{command}")
    status: int = module.execute(Parser(module, program).parse(arguments))
    sys.stdout.flush()
    return status
