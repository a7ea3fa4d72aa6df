"""Runs uv on the user's own indexes, and puts its failures in one line."""

from __future__ import annotations

import ast
import contextlib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autograd_bench.builds import cache
from autograd_bench.errors import InputError, require_package

_PYPI = "https://pypi.org/simple"
# uv reads none of pip's settings. These are those that say where packages come from.
_FLAGS_OF_PIP = {
    "index-url": "--default-index",
    "extra-index-url": "--extra-index-url",
    "find-links": "--find-links",
    "trusted-host": "--allow-insecure-host",
}
_SECTIONS_OF_PIP = ("global", "install", ":env:")  # a later one wins
_PROGRESS = re.compile(r"(Downloading|Building|Installed) ")
_UNREACHABLE = re.compile(r"(?:Failed to fetch:?|error sending request for url) [`(]?([^\s`)]+)")
_LONGEST_CAUSE = 300


class Unavailable(InputError):
    """The indexes lack it for this Python, so trying again would not help."""


@dataclass(frozen=True)
class Uv:
    flags: tuple[str, ...]
    environment: dict[str, str]
    has_own_index: bool
    """Whether the user has put another index in PyPI's place, or allows none."""

    def __call__(
        self, *arguments: str, text: str = "", tell: Callable[[str], None] = lambda _line: None
    ) -> str:
        """Its output, for `text` as its input. `tell` gets the lines about its progress."""
        import uv

        command = [uv.find_uv_bin(), "--color=never", "--no-progress", *arguments]
        pipe, said = subprocess.PIPE, []
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=self.environment, encoding="utf-8"
        ) as process:
            assert process.stdin and process.stdout and process.stderr
            try:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(text)
                for line in process.stderr:
                    said.append(line)
                    if _PROGRESS.match(line):
                        tell(line.strip())
                output = process.stdout.read()
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise failure("".join(said) or f"uv exited with {process.returncode}")
        return output

    def resolve(self, requirements: Sequence[str], *flags: str) -> list[str]:
        """All that would be installed for this interpreter, a requirement to a line."""
        plain = ("--no-header", "--no-annotate", "--quiet", "--only-binary=torch")
        arguments = ("pip", "compile", "-", f"--python={sys.executable}", *plain, *self.flags)
        return self(*arguments, *flags, text="\n".join(requirements)).splitlines()


def with_the_users_settings() -> Uv:
    """Its own settings if they name an index, and otherwise pip's."""
    require_package("uv")
    environment = {"UV_CACHE_DIR": str(cache.downloads())} | dict(os.environ)
    emit = ("--emit-index-url", "--emit-find-links", "--no-header", "--quiet")
    bare = Uv((), environment, has_own_index=False)
    own = bare("pip", "compile", "-", f"--python={sys.executable}", *emit).split()
    if own != ["--index-url", _PYPI]:
        return Uv((), environment, has_own_index=_PYPI not in own)

    settings = _settings_of_pip()
    flags = [
        f"{flag}={value}"
        for name, flag in _FLAGS_OF_PIP.items()
        for value in settings.get(name, "").split()
    ]
    if "extra-index-url" in settings and "UV_INDEX_STRATEGY" not in environment:
        flags.append("--index-strategy=unsafe-best-match")  # as pip searches them
    if has_no_index := settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        flags.append("--no-index")
    for name, variable in (("cert", "SSL_CERT_FILE"), ("proxy", "ALL_PROXY")):
        if name in settings:
            environment.setdefault(variable, settings[name])
    is_own = has_no_index or settings.get("index-url", _PYPI).rstrip("/") != _PYPI
    return Uv(tuple(flags), environment, is_own)


def _settings_of_pip() -> dict[str, str]:
    """An environment that uv made has no pip, which leaves its variables."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    lines = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    settings = {
        name: ast.literal_eval(value)
        for section in _SECTIONS_OF_PIP
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.+)$", lines, re.MULTILINE)
    }
    variables = {
        k[4:].lower().replace("_", "-"): v for k, v in os.environ.items() if k[:4] == "PIP_"
    }
    return {name: value for name, value in (settings | variables).items() if value}


def failure(said: str) -> InputError:
    """uv explains in a tree of several lines."""
    words = " ".join(re.sub(r"[\u2500-\u25ff\u00d7]", " ", said).split())
    if "No space left on device" in words or "quota exceeded" in words.lower():
        return InputError(f"the disk of {cache.folder()} is full; {cache.ROOM_HINT}")
    if unreachable := _UNREACHABLE.search(words):
        reason = re.split(r"[Cc]aused? ?(?:by)?: ", words)[-1][:_LONGEST_CAUSE]
        return InputError(f"cannot fetch {unreachable[1]}: {reason}")
    if re.search(
        r"no wheels with|has no usable wheels|incompatible with the current|Python>", words
    ):
        system = f"{platform.system()} {platform.machine()}"
        return Unavailable(f"it has no wheel for Python {platform.python_version()} on {system}")
    if missing := re.search(r"there is no version of (\S+)|(\S+) was not found in", words):
        return Unavailable(f"the index has no {missing[1] or missing[2]}")
    kind = Unavailable if "No solution found" in words else InputError
    return kind(words.removeprefix("error: ")[:_LONGEST_CAUSE])
