"""An argument parser with one-line errors, whose flags fill a request."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn, TypeVar

from autograd_bench.errors import InputError
from autograd_bench.plan.request import Request
from autograd_bench.plan.validation import Check

Asked = TypeVar("Asked", bound=Request)


class Parser(argparse.ArgumentParser):
    classic_flags: Sequence[str] = ()
    """The classic flags, whose abbreviations win over newer flags that begin the same way."""
    hints: Mapping[str, str] = MappingProxyType({})
    """The advice to give for a flag of another command, or for a bare word under the key ""."""

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        words = [self._expand_classic_abbreviation(word) for word in arguments]
        while "--pytest-args" in words[:-1]:  # whose value would pass for a flag of ours
            at = words.index("--pytest-args")
            words[at : at + 2] = ["=".join(words[at : at + 2])]
        options, unknown = self.parse_known_args(words)
        if unknown and unknown[0].startswith("--"):
            flag = unknown[0].partition("=")[0]
            hint = self.hints.get(flag) or self._suggest_flag(flag)
            self.error(f"no option {flag}; {hint}")
        if unknown:
            hint = self.hints.get("", "see --help")
            self.error(f"unexpected argument {unknown[0]!r}; {hint}")
        options.typed = list(arguments)
        return options

    def add_format(self, formats: Iterable[str] = ("markdown", "json")) -> None:
        self.add_argument(
            "--format", choices=list(formats), default="markdown", help="(default: markdown)"
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def _suggest_flag(self, typed: str) -> str:
        # The leading dashes would make any two short flags look alike.
        names = [flag[2:] for flag in self._option_string_actions if flag.startswith("--")]
        nearest = difflib.get_close_matches(typed[2:].lower(), names, n=1)
        return f"did you mean --{nearest[0]}?" if nearest else "see --help"

    def _expand_classic_abbreviation(self, word: str) -> str:
        flag, equals, value = word.partition("=")
        if not flag.startswith("--") or flag == "--" or flag in self._option_string_actions:
            return word
        meanings = [name for name in self.classic_flags if name.startswith(flag)]
        return meanings[0] + equals + value if len(meanings) == 1 else word


def flag_type(check: Check) -> Check:
    """Wrap a parsing function so that argparse shows the message of its InputError."""

    def convert(text: str) -> Any:
        try:
            return check(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def request_from(options: argparse.Namespace, kind: type[Asked]) -> Asked:
    """Build a request from the parsed flags, which also checks their values.

    A flag that was not given leaves its field's default.
    """
    given = {field.name: getattr(options, field.name, None) for field in fields(kind)}
    return kind(**{name: value for name, value in given.items() if value is not None})


def file_or_none(text: str) -> Path | None:
    """Return the path, or None for an empty one, as the classic tool does for `--output`."""
    return Path(text) if text else None
