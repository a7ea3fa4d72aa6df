"""Builds records from parsed JSON, and checks each value against its field's annotation.

A validation library would do this too, but the tool has to run from a clone without one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar

Record = TypeVar("Record")
_Decoder = Callable[[Any], Any]

_LARGEST_NUMBER = 2**64
_JSON_NAMES = {
    str: "text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class DecodeError(Exception):
    def __init__(self, cause: str, path: str = "") -> None:
        super().__init__(f"{path.lstrip('.')} {cause}".strip())
        self.cause, self.path = cause, path


def decode(record: type[Record], data: object) -> Record:
    return typing.cast(Record, _decoder(typing.cast(Any, record))(data))


@cache
def _decoder(annotation: Any) -> _Decoder:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        return _record_decoder(annotation)
    if origin in (typing.Union, types.UnionType):  # always `X | None`
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is Literal:
        return lambda value: _one_of(arguments, value)
    if annotation == list[float]:
        return _numbers
    if origin is list:
        item = _decoder(arguments[0])
        return lambda value: [_at(f"[{i}]", item, v) for i, v in enumerate(_a(list, value))]
    if origin is dict:
        entry = _decoder(arguments[1])
        return lambda value: {k: _at(f".{k}", entry, v) for k, v in _a(dict, value).items()}
    if annotation is float:
        return lambda value: _numbers([value])[0]
    return lambda value: _a(annotation, value)


def _record_decoder(record: Any) -> _Decoder:
    decoders = {name: _decoder(hint) for name, hint in typing.get_type_hints(record).items()}
    required = [
        field.name
        for field in dataclasses.fields(record)
        if field.default is field.default_factory is dataclasses.MISSING
    ]

    def decode_record(value: Any) -> Any:
        _a(dict, value)
        for name in required:
            if name not in value:
                raise DecodeError("is missing", f".{name}")
        known = (name for name in decoders if name in value)
        try:
            return record(**{name: _at(f".{name}", decoders[name], value[name]) for name in known})
        except ValueError as error:
            raise DecodeError(str(error)) from error

    return decode_record


def _at(step: str, decoder: _Decoder, value: Any) -> Any:
    try:
        return decoder(value)
    except DecodeError as error:
        raise DecodeError(error.cause, step + error.path) from None


def _a(kind: type, value: Any) -> Any:
    if type(value) is not kind or (isinstance(value, int) and abs(value) > _LARGEST_NUMBER):
        raise DecodeError(f"must be {_JSON_NAMES[kind]}")
    return value


def _one_of(choices: tuple[str, ...], value: Any) -> Any:
    if value not in choices:
        raise DecodeError(f"must be one of {', '.join(choices)}")
    return value


def _numbers(value: Any) -> list[float]:
    """All of a list at once, because the samples are most of a file."""
    numbers: list[float] = _a(list, value)
    with contextlib.suppress(OverflowError):
        if set(map(type, numbers)) <= {int, float} and all(map(math.isfinite, numbers)):
            return numbers
    raise DecodeError("must hold finite numbers")
