"""Checks of a request's values. Each takes a flag's text, or the value itself."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, cast

from autograd_bench.errors import suggestion
from autograd_bench.plan.tasks import Wrt
from autograd_bench.units import parse_bytes

Check = Callable[[Any], Any]
"""A function that returns a value in its proper type, or raises a ValueError."""

MOST_ROUNDS = 10_000


def whole_number(least: int, most: int = 10**9) -> Callable[[Any], int]:
    """Return a check that takes a whole number within these limits."""

    def check(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, str) else operator.index(value)
            if least <= number <= most:
                return number
        except (ValueError, TypeError):
            pass
        raise ValueError(f"{value!r} is not a whole number from {least} to {most}")

    return check


round_count = whole_number(1, MOST_ROUNDS)
thread_count = whole_number(1, 1024)


def positive_number(value: Any) -> float:
    try:
        if 0 < float(value) < math.inf:
            return float(value)
    except (ValueError, TypeError):
        pass
    raise ValueError(f"{value!r} is not a positive number")


def number_or_zero(value: Any) -> float:
    return 0.0 if re.fullmatch(r"0+(\.0*)?", str(value)) else positive_number(value)


def percentage(value: Any) -> float:
    """Parse a percentage, written as `2` or `2%`."""
    return number_or_zero(str(value).removesuffix("%"))


def byte_count(value: Any) -> int:
    return parse_bytes(str(value))


def one_of(choices: Iterable[str]) -> Callable[[Any], str]:
    """Return a check that takes one of these words, and suggests the nearest to any other."""
    names = list(choices)

    def check(value: Any) -> str:
        if value not in names:
            raise ValueError(f"invalid choice {value!r}; {suggestion(str(value), names)}")
        return str(value)

    return check


def parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def cpu_list(text: str) -> list[int]:
    """Parse a list of CPUs as taskset writes it, such as `2,4-7`."""
    cpus: set[int] = set()
    for part in text.split(","):
        span = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", part.strip())
        if not span or int(span[1]) > int(span[2] or span[1]):
            raise ValueError(f"{text!r} is not a list of CPUs such as 2,4-7")
        cpus.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(cpus)


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text, re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"{text!r} is not I/N with I from 1 to N, such as 2/3")
    return int(match[1]), int(match[2])


def parse_wrt(value: Any) -> Wrt:
    if value in ("parameters", "inputs"):
        return cast(Wrt, value)
    if isinstance(value, str):
        positions = value.split(",")
    else:
        positions = list(value) if isinstance(value, Iterable) else [value]
    try:
        return sorted(set(map(whole_number(0, 10**6), positions))) or None
    except ValueError:
        raise ValueError(f"{value!r} is not parameters, inputs or a list such as 0,2") from None
