"""Progress: a bar with the time remaining on a terminal, and plain lines in a log."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator

from autograd_bench.engine.progress import Listener
from autograd_bench.output import console

_LINES_AT_ANY_PACE, _SECONDS_A_LATER_LINE = 60, 5

Report = Callable[[str, float], None]
"""A function that takes what is being done, and the share of the whole that is done."""


@contextlib.contextmanager
def shown(is_shown: bool = True) -> Iterator[Listener]:
    """Yield a listener that shows progress on standard error, or that ignores it."""
    with _choose_display(is_shown) as report:
        yield lambda step: report(str(step), step.share_done)


def _choose_display(is_shown: bool) -> contextlib.AbstractContextManager[Report]:
    if not is_shown:
        return contextlib.nullcontext(lambda _activity, _share: None)
    if not sys.stderr.isatty():
        return _plain_lines()
    if importlib.util.find_spec("rich"):
        return _progress_bar()
    console.note(f"for a progress bar, run: {sys.executable} -m pip install rich")
    return _plain_lines()


@contextlib.contextmanager
def _plain_lines() -> Iterator[Report]:
    # Rounds that run side by side report in turns.
    recent: deque[str] = deque(maxlen=16)

    printed, last = 0, 0.0

    def report(activity: str, share: float) -> None:
        nonlocal printed, last
        is_due = printed < _LINES_AT_ANY_PACE or time.monotonic() - last > _SECONDS_A_LATER_LINE
        if activity not in recent and is_due:
            console.note(f"[{share:4.0%}] {activity}")
            recent.append(activity)
            printed, last = printed + 1, time.monotonic()

    yield report


@contextlib.contextmanager
def _progress_bar() -> Iterator[Report]:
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
