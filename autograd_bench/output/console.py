"""Results go to standard output, and lines for the user to standard error."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from autograd_bench.markdown import printable
from autograd_bench.plan.selection import Selection, choose_tasks, choose_workloads
from autograd_bench.plan.workloads import Workload
from autograd_bench.privacy import without_secrets
from autograd_bench.results.writing import write_in_place

is_telling = True
"""Whether progress is shown, which the Python API leaves to its caller."""


@contextlib.contextmanager
def telling(is_on: bool) -> Iterator[None]:
    global is_telling
    usual, is_telling = is_telling, is_on
    try:
        yield
    finally:
        is_telling = usual


def deliver(text_of: Callable[[bool], str], output: Path | None = None) -> None:
    """Print a table, or write it to a file.

    `text_of` is told whether to align it for a terminal.
    """
    aligned = sys.stdout.isatty()
    text = text_of(aligned)
    try:
        if output:
            write_in_place(output, text_of(False) if aligned else text)
    finally:  # a full disk must not cost the printed result too
        sys.stdout.write(text)
        sys.stdout.flush()  # so that a log has later notes under it


def note(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")  # in one piece, as several lanes may write at once
    sys.stderr.flush()


def tell(text: str) -> None:
    """Say what is being done, where progress is shown."""
    if is_telling:
        note(text)


def warning(text: str) -> None:
    note(f"warning: {text}")


def error(text: str) -> None:
    note(f"error: {without_secrets(text)}")


def chosen_workloads(selection: Selection) -> list[Workload]:
    """Return the selected workloads, and say what the selection leaves out."""
    workloads = choose_workloads(selection)
    tasks = choose_tasks(selection, workloads)
    if idle := [model for model in tasks if not tasks[model] and model != "*"]:
        note(
            f"left out, as no chosen task is one of their defaults: {', '.join(idle)}; "
            "--run-slow-tasks adds them"
        )
    return workloads
