"""A getter's keyword arguments on their way to a worker: as literals, or failing that pickled."""

from __future__ import annotations

import ast
import base64
import json
import pickle
import re
from functools import lru_cache
from typing import NamedTuple

from autograd_bench.errors import InputError

_TOKEN = re.compile(r"""(?<!\w)(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|.""", re.DOTALL)
_PICKLED = "pickle:"
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


class Argument(NamedTuple):
    encoded: str
    shown: str
    """The value's one canonical spelling, so that `1e3` pairs with `1000.0`."""


def from_text(text: str) -> Argument:
    """Parse an argument from the command line, where anything but a literal is a string."""
    # Left as a string, `false` would be true.
    text = {"true": "True", "false": "False"}.get(text, text)
    try:
        spelled = repr(ast.literal_eval(text))
        ast.literal_eval(spelled)
    except _NOT_A_LITERAL:
        spelled = repr(text)
    return Argument(spelled, spelled)


def from_value(value: object) -> Argument:
    """Encode a Python value as its literal or, where it has none, as a pickle."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()  # type: ignore[attr-defined]
    spelled = repr(value)
    try:
        ast.literal_eval(spelled)
    except _NOT_A_LITERAL:
        return Argument(_PICKLED + base64.b64encode(_pickled(value)).decode(), spelled)
    return Argument(spelled, spelled)


def _pickled(value: object) -> bytes:
    import cloudpickle  # a worker, which only decodes, may not have it

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:  # each unpicklable type has an exception of its own
        raise InputError(f"cannot copy {value!r} into a worker: {error}") from error


def listed(text: str) -> list[Argument]:
    """Parse a list such as `8,64` or `(2,3),(4,5)`, keeping each value once."""
    words = _split_at_outer_commas(text)
    if len(words) > 1 and not words[-1]:
        words.pop()
    return list(dict.fromkeys(map(from_text, words))) if all(words) else []


def _split_at_outer_commas(text: str) -> list[str]:
    words, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth <= 0:
            words.append("")
        else:
            words[-1] += token
    return [word.strip() for word in words]


@lru_cache(maxsize=None)
def label(shown: str) -> str:
    """Return a value as a table shows it. Text loses its quotes, unless it then reads as other."""
    value = as_json(shown)
    is_plain_text = isinstance(value, str) and value == value.strip() != ""
    return str(value) if is_plain_text and from_text(str(value)).shown == shown else shown


@lru_cache(maxsize=None)
def as_json(shown: str) -> object:
    """Return the value where JSON has one, and else its spelling."""
    try:
        return json.loads(json.dumps(ast.literal_eval(shown), allow_nan=False))
    except _NOT_A_LITERAL:
        return shown


def is_literal(encoded: str) -> bool:
    return not encoded.startswith(_PICKLED)


def decode(encoded: str) -> object:
    """Return the value of an encoded argument."""
    if not is_literal(encoded):
        return pickle.loads(base64.b64decode(encoded[len(_PICKLED) :]))
    return ast.literal_eval(encoded)
