"""Progress: a bar with the time remaining on a terminal, and plain lines in a log."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autograd_bench.engine.schedule import Listener, Step
from autograd_bench.output import console
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.results.writing import Output

Report = Callable[[str, float], None]
"""Takes what is being done, and the share of the whole that is done already."""


@dataclass
class Follower:
    """Shows each step, and saves the record as it grows."""

    record: Run | PairedRun
    output: Output | None
    show: Listener
    has_results: bool
    is_unsaved: bool = False

    def report(self, step: Step, is_urgent: bool) -> None:
        """Unless it is urgent, saving waits until it takes a negligible share of the time."""
        self.show(step)
        self.has_results |= bool(step.results)
        self.is_unsaved |= bool(step.results)
        if self.output and self.is_unsaved and (is_urgent or not self.output.was_just_saved):
            self.output.save(self.record)
            self.is_unsaved = False


@contextlib.contextmanager
def following(
    record: Run | PairedRun, output: Output | None, command: str, is_shown: bool = True
) -> Iterator[Follower]:
    is_resumed = any(result.status for result in record.sides[0].results)
    if record.sides[0].shard and not output:
        console.warning("without --output, this shard leaves nothing to merge")
    with shown(is_shown) as show:
        follower = Follower(record, output, show, is_resumed)
        try:
            yield follower
        finally:
            # An earlier file gives way only to results.
            if output and follower.has_results:
                output.save(record)
                if output.samples and not record.finished:
                    console.note(
                        f"results so far are in {output.samples}; {command} --resume goes on"
                    )


@contextlib.contextmanager
def shown(is_shown: bool = True) -> Iterator[Listener]:
    with _display(is_shown) as report:
        yield lambda step: report(str(step), step.share_done)


def _display(is_shown: bool) -> contextlib.AbstractContextManager[Report]:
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
    # Rounds that run side by side report in turns.
    recent: deque[str] = deque(maxlen=16)

    def report(activity: str, share: float) -> None:
        if activity not in recent:
            console.note(f"[{share:4.0%}] {activity}")
            recent.append(activity)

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
