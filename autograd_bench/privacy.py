"""Keeps the home folder, the user's name and the host's name out of what gets stored and pasted."""

from __future__ import annotations

import getpass
import os
import platform
import re
from functools import cache

# Names that identify nobody and are ordinary words, so they are hidden in paths alone.
_COMMON_WORDS = {"root", "user", "admin", "test", "runner", "localhost", "torch", "python", "cuda"}


@cache
def _secrets() -> dict[str, str]:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = ""
    host = platform.node()
    names = {"<host>": host, "<hostname>": host.partition(".")[0], "<user>": user}
    return {mask: name for mask, name in names.items() if name}


def _home() -> str:
    return os.path.expanduser("~").rstrip("/\\")


def scrub(text: str) -> str:
    # Under sudo or in a container, the home that matters is not our own.
    return re.sub(r"(/home/|/Users/|\\Users\\)[^/\\\s]+", r"\1<user>", scrub_reversibly(text))


def scrub_reversibly(text: str) -> str:
    if _home():
        for home in (_home(), os.path.realpath(_home())):
            text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w-])", "~", text)
    return re.sub(r"\S+", lambda word: _scrub_word(word.group()), text)


def _scrub_word(word: str) -> str:
    in_path = any(mark in word for mark in "/\\@")
    for mask, name in _secrets().items():
        if in_path or (len(name) > 2 and name.lower() not in _COMMON_WORDS):
            word = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(name)}(?![A-Za-z0-9])", mask, word)
    return word


def restore(text: str) -> str:
    """Undo `scrub_reversibly`, on the machine and for the user that scrubbed."""
    for mask, name in _secrets().items():
        text = text.replace(mask, name)
    return re.sub(r"(?<![\w/])~(?=[/\\])", lambda _: _home(), text)
