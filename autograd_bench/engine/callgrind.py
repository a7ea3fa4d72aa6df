"""Callgrind: its command line, and its dumps, which have one event and no compression."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from autograd_bench.errors import InputError

_VALGRIND = (
    *("valgrind", "--command-line-only=yes"),  # a .valgrindrc could change the counts, or write
    *("--tool=callgrind", "--quiet", "--instr-atstart=no", "--collect-atstart=no"),
    *("--compress-strings=no", "--compress-pos=no"),
    "--trace-children=yes",  # the interpreter may be a wrapper script
    "--trace-children-skip=*vgdb",
)


def versions(flag: str) -> str:
    """Return the versions of Valgrind and the C library, which also decide the counts.

    `flag` is the one that needs Valgrind.
    """
    if not (shutil.which("valgrind") and shutil.which("vgdb")):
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


def self_costs(lines: Iterable[str]) -> Counter[str]:
    """Return each function's own instructions, under a name that holds across builds."""
    costs: Counter[str] = Counter()
    library = function = ""
    follows_a_call = False
    for line in lines:
        key, _, value = line.rstrip("\n").partition("=")
        if key == "ob":
            library = os.path.basename(value)
        elif key == "fn":
            # A function without a symbol goes by its address, which moves with every build.
            function = f"unnamed code in {library}" if value.startswith("0x") else value
            function = re.sub(r"'\d+$", "", function)  # the depth of a recursion
        elif line[:1].isdigit() and not follows_a_call:  # that cost is the callee's
            costs[function] += sum(map(int, line.split()[1:2]))
        follows_a_call = key == "calls"
    return +costs
