"""An argument parser with one-line errors, whose flags fill a request."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from autograd_bench.cli import flags
from autograd_bench.errors import InputError
from autograd_bench.plan import validation
from autograd_bench.plan.request import AUTOCAST_DTYPES, Request
from autograd_bench.plan.validation import Check

Asked = TypeVar("Asked", bound=Request)


# How the text of a flag becomes its value, where the request's own check does not see to that.
_READERS: dict[str, Check] = {
    "--before-env": validation.parse_assignment,
    "--after-env": validation.parse_assignment,
    "--cpus": validation.cpu_list,
    "--shard": validation.parse_shard,
    "--threshold": validation.percentage,
    "--tolerance": validation.percentage,
    "--output": lambda text: Path(text) if text else None,  # as in the classic tool
}
_BARE_VALUES = {"--compile": "inductor", "--autocast": AUTOCAST_DTYPES[0]}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: ModuleType, program: str | None = None) -> None:
        """Make the parser of a command, from its `FLAGS` and the `READERS` of its own flags."""
        super().__init__(program, description=command.__doc__)
        self.classic_flags: Sequence[str] = getattr(command, "CLASSIC_FLAGS", flags.CLASSIC)
        """The classic flags, whose abbreviations win over newer flags that begin the same way."""
        self._usages = set(command.FLAGS)
        readers = _READERS | getattr(command, "READERS", {})
        groups = [(self.add_argument_group(title), own) for title, own in flags.HEADINGS.items()]
        for usage, text in command.FLAGS.items():
            group = next((group for group, own in groups if usage in own), self)
            name, options = _options_in(usage)
            if name in readers:
                options["type"] = partial(_read, readers[name])
            group.add_argument(name, help=text + "; repeatable" * usage.endswith(" ..."), **options)

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        words = [self._expand_classic_abbreviation(word) for word in arguments]
        while "--pytest-args" in words[:-1]:  # whose value would pass for a flag of ours
            at = words.index("--pytest-args")
            words[at : at + 2] = ["=".join(words[at : at + 2])]
        options, unknown = self.parse_known_args(words)
        hints = _hints_for(self._usages, arguments)
        if unknown and unknown[0].startswith("--"):
            flag = unknown[0].partition("=")[0]
            self.error(f"no option {flag}; {hints.get(flag) or self._suggest_flag(flag)}")
        if unknown:
            self.error(f"unexpected argument {unknown[0]!r}; {hints.get('', 'see --help')}")
        options.typed = list(arguments)
        options.parser = self  # for `--resume`, which parses the stored flags too
        return options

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
        meanings = [name for name in meanings if name in self._option_string_actions]
        return meanings[0] + equals + value if len(meanings) == 1 else word


def _options_in(usage: str) -> tuple[str, dict[str, Any]]:
    """Return the name in a usage such as `--set NAME=VALUE ...`, and argparse's options for it."""
    name, value, rest, *_ = *usage.split(), "", ""
    if not name.startswith("--"):
        return name, {"metavar": value, "nargs": rest or None}
    if not value:
        return name, {"action": "store_true"}
    if value.startswith("{"):
        usual = "markdown" if name == "--format" else None
        return name, {"choices": value[1:-1].split(","), "default": usual}
    if name in _BARE_VALUES:
        return name, {"metavar": value[1:-1], "nargs": "?", "const": _BARE_VALUES[name]}
    own = {"dest": "packages"} if name == "--with" else {}
    return name, {"metavar": value, "action": "append" if rest else "store", **own}


def _hints_for(usages: set[str], arguments: Sequence[str]) -> dict[str, str]:
    """Return the advice to give for a flag of another command, and under "" for a bare word."""
    if not flags.MODELS.keys() <= usages:
        return {}
    hints = dict.fromkeys(("--want", "--strategy"), "here, choose with --task-filter and --api")
    if flags.BUILDS.keys() <= usages:
        if "--resume" in usages and "--resume" in arguments:
            return hints | {"": "the file to resume is named with --output"}
        return hints | {"": "builds are named with --before and --after, and a model with --model"}
    return hints | {"": "a model is named with --model"}


def _read(check: Check, text: str) -> Any:
    """Read a flag's value, so that argparse shows the message of a refusal."""
    try:
        return check(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def request_from(options: argparse.Namespace, kind: type[Asked]) -> Asked:
    """Build a request from the parsed flags, which also checks their values.

    A flag that was not given leaves its field's default.
    """
    given = {field.name: getattr(options, field.name, None) for field in fields(kind)}
    return kind(**{name: value for name, value in given.items() if value is not None})
