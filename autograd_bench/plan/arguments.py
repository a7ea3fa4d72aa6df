"""A getter's keyword arguments on their way to a worker: as literals, or failing that pickled."""

from __future__ import annotations

import ast
import base64
import json
import pickle
from functools import lru_cache
from typing import NamedTuple

from autograd_bench.errors import InputError

_PICKLED = "pickle:"
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


class Argument(NamedTuple):
    encoded: str
    shown: str
    """One spelling for each value, so that `1e3` pairs with `1000.0`."""


def of_text(text: str) -> Argument:
    """From the command line, where anything but a literal is a string."""
    # Left as a string, `false` would be true.
    text = {"true": "True", "false": "False"}.get(text, text)
    try:
        spelled = repr(ast.literal_eval(text))
        ast.literal_eval(spelled)
    except _NOT_A_LITERAL:
        spelled = repr(text)
    return Argument(spelled, spelled)


def of_value(value: object) -> Argument:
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
    """From `8,64` or `(2,3),(4,5)` on the command line, each value once."""
    try:
        words = [repr(value) for value in ast.literal_eval(f"[{text}]")]
    except _NOT_A_LITERAL:
        words = [word.strip() for word in text.split(",")]
    return list(dict.fromkeys(map(of_text, words))) if all(words) else []


@lru_cache(maxsize=None)
def as_json(shown: str) -> object:
    """The value where JSON has one, and else its spelling."""
    try:
        return json.loads(json.dumps(ast.literal_eval(shown), allow_nan=False))
    except _NOT_A_LITERAL:
        return shown


def is_literal(encoded: str) -> bool:
    return not encoded.startswith(_PICKLED)


def decode(encoded: str) -> object:
    if not is_literal(encoded):
        return pickle.loads(base64.b64decode(encoded[len(_PICKLED) :]))
    return ast.literal_eval(encoded)
