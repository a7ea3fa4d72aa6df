"""A command line as a result file stores it, which is without anything that may be a secret."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autograd_bench import privacy

_ASSIGNING = ("--before-env", "--after-env", "--set", "--grid")
_AN_OPTION = re.compile(r"""--(?P<name>[\w-]+)[= ]('[^']*'|"[^"]*"|[^\s-]\S*)""")


class Word(NamedTuple):
    flag: str
    """The flag whose value it holds, spelled out if that assigns something."""
    typed: str
    stored: str


def words_of(arguments: Sequence[str]) -> Iterator[Word]:
    """Yield each word of a command line with its flag, as typed and as it may be stored."""
    waiting = ""
    for typed in arguments:
        flag, prefix, value = waiting, "", typed
        if typed.startswith("--") and waiting != "--pytest-args":
            flag, equals, value = typed.partition("=")
            prefix = flag + equals
        waiting = flag if typed == flag else ""
        if flag not in ("--before", "--after"):
            flag = next((full for full in _ASSIGNING if flag[2:] and full.startswith(flag)), flag)
        yield Word(flag, typed, prefix + _with_secrets_masked(flag, value))


def _with_secrets_masked(flag: str, text: str) -> str:
    name, equals, value = text.partition("=")
    if flag in _ASSIGNING and equals:
        if flag.endswith("-env"):
            text = f"{name}={privacy.shown_value(name, privacy.scrub_reversibly(value))}"
        elif is_a_secret_parameter(name, value):
            text = f"{name}={privacy.HIDDEN}>"
    if flag == "--pytest-args":
        text = _AN_OPTION.sub(_masked_if_secret, text)
    return privacy.scrub_reversibly(text)


def _masked_if_secret(option: re.Match[str]) -> str:
    is_secret = privacy.names_a_secret(option["name"].replace("-", "_"))
    return f"--{option['name']}={privacy.HIDDEN}>" if is_secret else option[0]


def is_a_secret_parameter(name: str, value: str) -> bool:
    """Tell whether a getter's argument is a secret. A number of tokens, say, is none."""
    return privacy.names_a_secret(name) and any(map(str.isalpha, value)) and len(value) > 7
