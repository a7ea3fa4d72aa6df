"""Keeps secrets, the home folder and the user's and host's names out of what is shared."""

from __future__ import annotations

import getpass
import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from autograd_bench.digests import short_hash
from autograd_bench.known_variables import OF_THE_SHELL, SETTINGS

HIDDEN = "<hidden"
"""The start of the text that replaces a value that may be a secret."""

# Names that identify nobody and are ordinary words, so they are hidden in paths alone.
_COMMON_WORDS = {"root", "user", "admin", "test", "runner", "localhost", "torch", "python", "cuda"}
_A_NUMBER_OR_SWITCH = re.compile(r"|-?\d{1,9}(\.\d{1,9})?(e-?\d\d?)?|true|false|yes|no|on|off")
_A_SECRETS_NAME = r"(?:\w*_)?(?:token|secret|password|passwd|credentials?|auth|cookie|\w+_?key)"
_SECRETS_IN_TEXT = re.compile(
    r"(?<=://)[^/\s]+(?=@)"  # the user and password of a URL
    r"|(?<=[?&])(?P<parameter>[\w.-]+=)(?!<hidden|\d{1,5}\b)[^&#\s'\"]+"  # as in a signed URL
    r"|(?<=/t/)[\w-]{16,}"  # conda's and Cloudsmith's tokens
    r"|\b(?:hf_(?=[A-Za-z\d]{16})|gh[pousr]_|github_pat_|glpat-|sk-|pypi-|xox[a-z]-|AKIA)(?=[\w-]*[A-Z\d])[\w-]{12,}"
    rf"|(?i:\b(?P<name>{_A_SECRETS_NAME}['\"\]]*\s*[=:]\s*['\"]))(?!<hidden)[^'\"]{{6,}}"
)
# Keys and tokens of any service: long, with digits among the letters.
_A_TOKEN = re.compile(r"(?<![\w.-])(?=[\w-]*\d[A-Za-z][\w-]*\d)[\w+=-]{20,}")
_FOLDERS_OF_A_PATH = re.compile(
    r"(?:(?<![^\s=,('\"])|(?<=[^\s/]:)(?!//))(?:~|[A-Z]:)?[/\\](?:[^\s/\\:,'\"]+[/\\])+(?=[\w.<-])"
)
# Anything shorter would also be found in ordinary text.
_SHORTEST_SECRET, _LONGEST_WORD = 6, 16


@cache
def _names_to_mask() -> dict[str, str]:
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
    """Mask secrets, home folders, and the user's and the host's names in a text."""
    # Under sudo or in a container, the home that matters is not our own.
    return re.sub(r"(/home/|/Users/|\\Users\\)[^/\\\s]+", r"\1<user>", scrub_reversibly(text))


def scrub_reversibly(text: str) -> str:
    """Mask the home and the names so that `restore` can undo it, and any secret for good."""
    text = without_secrets(text)
    if _home():
        for home in (_home(), os.path.realpath(_home())):
            text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w-])", "~", text)
    return re.sub(r"\S+", lambda word: _scrub_word(word.group()), text)


def _scrub_word(word: str) -> str:
    """Mask the user's and the machine's names in a word."""
    in_path = any(mark in word for mark in "/\\@")
    for mask, name in _names_to_mask().items():
        if in_path or (len(name) > 2 and name.lower() not in _COMMON_WORDS):
            word = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(name)}(?![A-Za-z0-9])", mask, word)
    return word


def without_folders(text: str) -> str:
    """Shorten each absolute path in a text to its last name."""
    return _FOLDERS_OF_A_PATH.sub("…/", text)


def shortened_paths(names: Sequence[str]) -> list[str]:
    """Shorten those names that are absolute paths, to as few last parts as tell all apart."""
    parts = [
        re.split(r"[/\\]", name) if _FOLDERS_OF_A_PATH.match(name) else [name] for name in names
    ]
    depths = range(1, max(map(len, parts)) + 1)
    return next(
        short
        for n in depths
        if len(set(short := ["/".join(p[-n:]) for p in parts])) == len(set(names))
    )


def restore(text: str) -> str:
    """Undo `scrub_reversibly`, on the machine and for the user that scrubbed."""
    for mask, name in _names_to_mask().items():
        text = text.replace(mask, name)
    return re.sub(r"(?<![\w/])~(?=[/\\])", lambda _: _home(), text)


def without_tokens(message: str) -> str:
    """Mask each long word of a failure's message that looks like a key, wherever it came from."""

    def masked(word: re.Match[str]) -> str:
        # An operator's name has digits too, but in short parts.
        longest = max(map(len, re.split("[_-]", word[0])))
        return f"{HIDDEN}>" if longest >= _LONGEST_WORD or word[0].count("-") > 3 else word[0]

    return _A_TOKEN.sub(masked, message)


def names_a_secret(name: str) -> bool:
    return bool(re.fullmatch(rf"{_A_SECRETS_NAME}(_\w*)?|\w*(token|passw)\w*", name, re.IGNORECASE))


def without_secrets(text: str, values: Iterable[str] = ()) -> str:
    """Mask these values, those of this environment's secrets, and what looks like one."""
    inherited = (os.environ[name] for name in os.environ if _is_a_secret_variable(name))
    for value in {*values, *inherited}:
        if len(value) >= _SHORTEST_SECRET:
            text = _mask_value(value, text)
    return _SECRETS_IN_TEXT.sub(lambda m: f"{m['parameter'] or m['name'] or ''}{HIDDEN}>", text)


@cache
def _is_a_secret_variable(name: str) -> bool:
    return names_a_secret(name) and not name.endswith(("_PATH", "_FILE", "_SOCK", "PARALLELISM"))


def _mask_value(value: str, text: str) -> str:
    """Mask the value, and also its beginning where a long message was cut off within it."""
    start, cut_off = re.escape(value[:_SHORTEST_SECRET]), r"\S*?(?=\.\.\.|\)?$)"
    text = text.replace(value, f"{HIDDEN}>")
    return re.sub(start + cut_off, lambda m: f"{HIDDEN}>" if value.startswith(m[0]) else m[0], text)


def is_harmless(name: str, value: str) -> bool:
    """Tell whether a variable has an exact known name, or a number or a switch as its value."""
    if _is_a_secret_variable(name) or _SECRETS_IN_TEXT.search(value):
        return False
    return name in SETTINGS | OF_THE_SHELL or bool(_A_NUMBER_OR_SWITCH.fullmatch(value.lower()))


def shown_value(name: str, value: str) -> str:
    """Return a variable's value if it is harmless, and else a mask.

    Unless it is named as a secret, the mask has a few bits of a hash, to tell two values apart.
    """
    if is_harmless(name, value) or value.startswith(HIDDEN):
        return value
    if _is_a_secret_variable(name):
        return f"{HIDDEN}>"
    return f"{HIDDEN} {short_hash(os.fsencode(value), 3)}>"


def shown_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: shown_value(name, scrub(value)) for name, value in variables.items()}
