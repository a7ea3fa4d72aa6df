"""Progress: a bar with the time remaining on a terminal, and plain lines in a log."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import time
from collections import deque
from collections.abc import Iterator

from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.output import console

_LINES_AT_ANY_PACE, _SECONDS_A_LATER_LINE = 60, 5


def shown() -> contextlib.AbstractContextManager[Listener]:
    """Return the context of a listener that shows progress on standard error, if that is wanted."""
    if not console.is_telling:
        return contextlib.nullcontext(lambda _step: None)
    if sys.stderr.isatty():
        if importlib.util.find_spec("rich"):
            return _progress_bar()
        console.note(f"for a progress bar, run: {sys.executable} -m pip install rich")
    return _plain_lines()


@contextlib.contextmanager
def _plain_lines() -> Iterator[Listener]:
    # Rounds that run side by side report in turns.
    recent: deque[str] = deque(maxlen=16)
    printed, last = 0, 0.0

    def report(step: Activity) -> None:
        nonlocal printed, last
        is_due = printed < _LINES_AT_ANY_PACE or time.monotonic() - last > _SECONDS_A_LATER_LINE
        if str(step) not in recent and is_due:
            console.note(f"[{step.share_done:4.0%}] {step}")
            recent.append(str(step))
            printed, last = printed + 1, time.monotonic()

    yield report


@contextlib.contextmanager
def _progress_bar() -> Iterator[Listener]:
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
        yield lambda step: display.update(
            task, description=str(step), completed=step.share_done, refresh=True
        )
