"""Saves a record as it grows, so that an interruption loses next to nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from autograd_bench.engine.progress import Activity, Listener
from autograd_bench.output import console
from autograd_bench.output.progress import shown
from autograd_bench.results.records import Run
from autograd_bench.results.writing import Output


@dataclass
class Saver:
    """A listener that shows each step, and saves the record as it grows."""

    record: Run
    output: Output | None
    show: Listener
    has_results: bool
    is_unsaved: bool = False

    def report(self, step: Activity, is_urgent: bool) -> None:
        """Save the results so far.

        Unless it is urgent, saving waits until it takes a negligible share of the time.
        """
        self.show(step)
        self.has_results |= bool(step.results)
        self.is_unsaved |= bool(step.results)
        if self.output and self.is_unsaved and self.output.is_due(is_urgent):
            self.output.save(self.record)
            self.is_unsaved = False


@contextlib.contextmanager
def as_it_grows(
    record: Run, output: Output | None, command: str, is_shown: bool = True
) -> Iterator[Saver]:
    """Yield a listener that saves a run as it grows, and save once more however it ends."""
    results = record.sides[0].results
    # The results of `compare` have had their checks from the start, which is nothing to save.
    is_resumed = any(result.rounds if command == "compare" else result.status for result in results)
    if record.sides[0].shard and not output:
        console.warning("without --output, this shard leaves nothing to merge")
    with shown(is_shown) as show:
        saver = Saver(record, output, show, is_resumed)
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
