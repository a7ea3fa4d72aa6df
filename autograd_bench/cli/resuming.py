"""`--resume`: the stored run, and the flags that it was started with."""

from __future__ import annotations

import argparse

from autograd_bench import privacy
from autograd_bench.builds import unstored_flags
from autograd_bench.cli.parser import Parser
from autograd_bench.errors import InputError
from autograd_bench.plan.stored_flags import words_of
from autograd_bench.results import samples_file
from autograd_bench.results.records import Run
from autograd_bench.results.text import read_text
from autograd_bench.results.writing import Output


def read_run_to_resume(options: argparse.Namespace, command: str) -> Run:
    samples = options.output and Output(options.output).samples
    if not samples:
        raise InputError("--resume needs the --output of the run to finish")
    if not samples.exists():
        raise InputError(f"nothing to resume: there is no {samples}")
    record = samples_file.loads(read_text(samples), str(samples))
    held, its_command = ("a paired run", "ab") if record.is_paired else ("one run", "run")
    if command != its_command:
        raise InputError(f"cannot resume {samples}: it holds {held}; use {its_command} --resume")
    return record


def with_stored_flags(parser: Parser, typed: list[str], record: Run) -> argparse.Namespace:
    """Parse the stored flags, and then those typed now, which so count.

    The record may be from a release with other defaults, so its own settings come first.
    """
    run = record.sides[0]
    # A side whose variables set its threads does not show the command's.
    threads = min(record.sides, key=lambda side: len(side.build.environment)).settings.threads
    defaults = [f"--allocator={run.settings.allocator}", f"--num-threads={threads}"]
    if not record.is_paired and run.settings.rounds:
        defaults.append(f"--rounds={run.settings.rounds}")
    return parser.parse([*defaults, *_without_hidden(unstored_flags.recall(run), typed), *typed])


def _without_hidden(stored_flags: list[str], typed: list[str]) -> list[str]:
    """Drop each flag whose value was not stored, which has to be typed again."""
    typed_again, words = {word.flag for word in words_of(typed)}, list[str]()
    for word in words_of(stored_flags):
        if privacy.HIDDEN not in word.typed:
            words.append(word.typed)
        elif word.flag not in typed_again:
            raise InputError(
                f"a value of {word.flag} may be a secret, and was not stored; give it again"
            )
        elif not word.typed.startswith("--"):
            words.pop()
    return words
