"""Runs uv on the user's own indexes, and puts its failures in one line."""

from __future__ import annotations

import contextlib
import ctypes
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.builds import cache, uv_settings
from autograd_bench.errors import InputError, require_package
from autograd_bench.output import console
from autograd_bench.privacy import without_secrets

_PR_SET_PDEATHSIG = 1
_PROGRESS = re.compile(r"(Downloading|Building|Installed) ")
_UNREACHABLE = re.compile(r"(?:Failed to fetch:?|error sending request for url) [`(]?([^\s`)]+)")
_LONGEST_CAUSE = 300


class Unavailable(InputError):
    """The indexes lack it for this Python, so trying again would not help."""


class Uv:
    def __init__(self) -> None:
        require_package("uv")
        self.settings = uv_settings.read_user_settings()

    def __call__(self, *arguments: str, text: str = "") -> str:
        """Return its output, for `text` as its input. The lines about its progress are shown."""
        import uv

        command = [uv.find_uv_bin(), "--color=never", "--no-progress", "--config-file=uv.toml"]
        environment = {"UV_CACHE_DIR": str(cache.downloads())} | self.settings.environment
        pipe, said = subprocess.PIPE, []
        with tempfile.TemporaryDirectory(dir=cache.scratch()) as folder:
            Path(folder, "uv.toml").write_text(self.settings.as_toml(), "utf-8")
            with subprocess.Popen(
                [*command, *arguments],
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=folder,
                env=environment,
                encoding="utf-8",
                preexec_fn=_die_with_the_tool if sys.platform == "linux" else None,
            ) as process:
                assert process.stdin and process.stdout and process.stderr
                try:
                    with contextlib.suppress(BrokenPipeError), process.stdin:
                        process.stdin.write(text)
                    for line in process.stderr:
                        said.append(line)
                        if _PROGRESS.match(line):
                            console.tell(without_secrets(line.strip()))
                    output = process.stdout.read()
                except BaseException:
                    process.kill()
                    raise
        if process.returncode:
            raise as_one_line_error(
                without_secrets("".join(said)) or f"uv exited with {process.returncode}"
            )
        return output

    def resolve(self, requirements: Sequence[str], *flags: str) -> list[str]:
        """Return all that would be installed for this interpreter, a requirement to a line."""
        plain = ("--no-header", "--no-annotate", "--quiet", "--only-binary=torch")
        arguments = ("pip", "compile", "-", f"--python={sys.executable}", *plain)
        return self(*arguments, *flags, text="\n".join(requirements)).splitlines()


def _die_with_the_tool() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def as_one_line_error(said: str) -> InputError:
    """Reduce uv's explanation of a failure, which is a tree of several lines, to one line."""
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
