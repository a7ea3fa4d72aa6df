"""Progress: a bar with the time remaining on a terminal, and plain lines in a log."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator

from autograd_bench.cli import console

Report = Callable[[str, float], None]
"""Takes what is being done, and the share of the whole that is done already."""


def progress(is_shown: bool = True) -> contextlib.AbstractContextManager[Report]:
    if not is_shown:
        return contextlib.nullcontext(lambda _activity, _share: None)
    if not sys.stderr.isatty():
        return _lines()
    if importlib.util.find_spec("rich"):
        return _bar()
    console.note(f"for a progress bar, run: {sys.executable} -m pip install rich")
    return _lines()


@contextlib.contextmanager
def _lines() -> Iterator[Report]:
    last_activity = ""

    def report(activity: str, share: float) -> None:
        nonlocal last_activity
        if activity != last_activity:
            console.note(f"[{share:4.0%}] {activity}")
        last_activity = activity

    yield report


@contextlib.contextmanager
def _bar() -> Iterator[Report]:
    from rich import progress as bars
    from rich.console import Console

    display = bars.Progress(
        bars.BarColumn(bar_width=30),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left  {task.description}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        # A thread that redraws would compete with the timed calls.
        auto_refresh=False,
        # Cases differ a thousandfold, so only the pace of the whole run predicts anything.
        speed_estimate_period=float("inf"),
        redirect_stdout=sys.stdout.isatty(),
        transient=True,
    )
    with display:
        task = display.add_task("", total=1.0)
        yield lambda activity, share: display.update(
            task, description=activity, completed=share, refresh=True
        )
