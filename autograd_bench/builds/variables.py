"""Records a run's environment variables without their secrets, and puts them back."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

from autograd_bench.digests import short_hash
from autograd_bench.privacy import is_harmless

# What a shell, a terminal, a login or a job runner notes for itself. None of it steers a model.
_BOOKKEEPING = re.compile(
    r"_.*|PWD|OLDPWD|SHLVL|SHELL|COLUMNS|LINES|PS\d|PROMPT\w*|HIST\w*|LS_?COLORS|MAIL|MOTD_SHOWN"
    r"|\w*TERM(INAL|INATOR|INFO|CAP)?(_\w*)?|\w*TTY|TMUX\w*|STY|WINDOW\w*|\w*DISPLAY|XAUTHORITY"
    r"|\w*SESSION\w*|\w*_(PID|SOCK|SOCKET|STARTUP_ID)|INVOCATION_ID|JOURNAL_STREAM|MANAGERPID"
    r"|(SSH|XDG|DBUS|GIO|GPG|GNOME|KDE|KONSOLE|VTE|KITTY|ALACRITTY|GHOSTTY|TILIX|ZELLIJ|WT|WSL|XPC"
    r"|VSCODE|NVIM|GIT|ZSH|P9K|STARSHIP|ATUIN|DIRENV|SUDO|GITHUB|RUNNER|ACTIONS|SLURM|PYTEST)(_\w*)?"
    r"|COLORFGBG|NO_COLOR|BROWSER|EDITOR|VISUAL|PAGER|LESS\w*|MAKEFLAGS|MAKELEVEL|MFLAGS"
    r"|AUTOGRAD_BENCH_\w*"
)


@dataclass(frozen=True)
class Variable:
    digest: str
    value: str | None = None
    """The value, which is recorded only where it cannot be a secret."""


def record_environment(salt: str) -> dict[str, Variable]:
    """Return a digest of each environment variable, with its value if that is harmless."""
    return {
        name: Variable(_digest(salt, value), value if is_harmless(name, value) else None)
        for name, value in sorted(os.environ.items())
        if not _BOOKKEEPING.fullmatch(name)
    }


def lost_names(variables: Mapping[str, Variable], salt: str) -> list[str]:
    """Return the names of the variables whose values are neither recorded nor still set."""
    return [
        name
        for name, variable in variables.items()
        if variable.value is None and _digest(salt, os.environ.get(name, "")) != variable.digest
    ]


def restore_environment(variables: Mapping[str, Variable]) -> dict[str, str]:
    """Return the run's environment, with this shell's own bookkeeping. No value may be lost."""
    return {name: value for name, value in os.environ.items() if _BOOKKEEPING.fullmatch(name)} | {
        name: os.environ[name] if variable.value is None else variable.value
        for name, variable in variables.items()
    }


def _digest(salt: str, value: str) -> str:
    return short_hash(os.fsencode(salt + value), 16)
