"""Callgrind: its command line, and its dumps, which have one event and no compression."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from autograd_bench.errors import InputError

_DEPTH = re.compile(r"'\d+$")
_VALGRIND = (
    *("valgrind", "--command-line-only=yes"),  # a .valgrindrc could change the counts, or write
    *("--tool=callgrind", "--quiet", "--instr-atstart=no", "--collect-atstart=no"),
    *("--compress-strings=no", "--compress-pos=no"),
    "--trace-children=yes",  # the interpreter may be a wrapper script
    "--trace-children-skip=*vgdb",
)


def is_installed() -> bool:
    return bool(shutil.which("valgrind") and shutil.which("vgdb"))


def versions(flag: str) -> str:
    """Return the versions of Valgrind and the C library, which also decide the counts.

    `flag` is the one that needs Valgrind.
    """
    if not is_installed():
        raise InputError(
            f"{flag} needs Valgrind; install it with `apt install valgrind` or "
            "`dnf install valgrind`"
        )
    valgrind = subprocess.run(["valgrind", "--version"], capture_output=True, text=True).stdout
    return f"{valgrind.strip()} with {'-'.join(platform.libc_ver())}"


def wrapper(folder: Path) -> tuple[str, ...]:
    """Return the command that runs a program under Callgrind, with its dumps in a folder."""
    return *_VALGRIND, _pipe_flag(folder), f"--callgrind-out-file={folder / 'dump.%p'}"


def remote_control(folder: Path) -> list[str]:
    """Return the command through which a worker switches its instrumentation on and off."""
    return ["vgdb", _pipe_flag(folder)]


def _pipe_flag(folder: Path) -> str:
    return f"--vgdb-prefix={folder / 'pipe'}"


@dataclass
class Cost:
    """A function's instructions, by itself and with all that it calls, and how often it ran."""

    own: float = 0
    inclusive: float = 0
    calls: float = 0


def costs(lines: Iterable[str], repeats: int = 1) -> dict[str, Cost]:
    """Return what each function costs in one of some repeats, by a name that any build gives it."""
    found: dict[str, Cost] = defaultdict(Cost)
    last = {"ob": "", "fn": "", "cfn": ""}
    follows_a_call = False

    def cost_of(symbol: str) -> Cost:
        # A function without a symbol goes by its address, which moves with every build.
        unnamed = f"unnamed code in {os.path.basename(last['ob'])}"
        return found[unnamed if symbol.startswith("0x") else _DEPTH.sub("", symbol)]

    for line in lines:
        key, _, value = line.rstrip("\n").partition("=")
        if key in last:
            last[key] = value
        elif key == "calls":
            cost_of(last["cfn"]).calls += int(value.split()[0]) / repeats
        elif line[:1].isdigit():
            cost, count = cost_of(last["fn"]), sum(map(int, line.split()[1:2])) / repeats
            cost.own += 0 if follows_a_call else count
            # The outermost call of a recursion includes the others.
            cost.inclusive += 0 if _DEPTH.search(last["fn"]) else count
        follows_a_call = key == "calls"
    return {name: cost for name, cost in found.items() if cost.own or cost.inclusive}
