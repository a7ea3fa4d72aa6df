"""Saves a record as it grows, so that an interruption loses next to nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.output import console
from autograd_bench.output.progress import shown
from autograd_bench.results.records import Result, Run
from autograd_bench.results.writing import Output


@dataclass
class Saver:
    """A listener that shows each step, and saves the record as it grows."""

    record: Run
    output: Output | None
    show: Listener
    has_results: bool
    is_worth_saving: Callable[[Result], object]
    is_unsaved: bool = False

    def report(self, step: Activity, is_urgent: bool) -> None:
        """Show a step, and save the results if that is urgent or takes little of the time."""
        self.show(step)
        is_news = any(map(self.is_worth_saving, step.results))
        self.has_results |= is_news
        self.is_unsaved |= is_news
        if self.output and self.is_unsaved and self.output.is_due(is_urgent):
            self.output.save(self.record)
            self.is_unsaved = False


@contextlib.contextmanager
def as_it_grows(record: Run, output: Output | None, command: str) -> Iterator[Saver]:
    """Yield a listener that saves a run as it grows, and save once more however it ends."""
    # The checks of `compare` count only once its builds have passed their proof, and had a round.
    is_worth_saving = attrgetter("rounds" if command == "compare" else "status")
    is_resumed = any(map(is_worth_saving, record.before.results))
    if record.sides[0].shard and not output:
        console.warning("without --output, this shard leaves nothing to merge")
    with shown() as show:
        saver = Saver(record, output, show, is_resumed, is_worth_saving)
        try:
            yield saver
        finally:
            # An earlier file gives way only to results.
            if output and saver.has_results:
                output.save(record)
                if output.samples and not record.finished:
                    flag = "--budget SECONDS" if command == "compare" else "--resume"
                    console.note(
                        f"results so far are in {output.samples}; {command} {flag} goes on"
                    )
