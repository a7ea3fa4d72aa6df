"""Times a kept build again under a stored baseline's threads and allocator, to compare the two."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from autograd_bench.builds import kept, restoring
from autograd_bench.engine import preflight
from autograd_bench.engine.matches import imports_of_jobs
from autograd_bench.engine.pool import Pool
from autograd_bench.machine import host
from autograd_bench.output import console, progress
from autograd_bench.results import writing
from autograd_bench.results.reading import read_one_side
from autograd_bench.results.records import Side
from autograd_bench.runs.measure import FixedRounds, fill
from autograd_bench.units import counted


def _file_of(baseline: Side, run: Side) -> Path:
    return kept.comparison_file(baseline, run).with_suffix(".again.json")


def saved_run(baseline: Side, run: Side) -> Side | None:
    file = _file_of(baseline, run)
    return read_one_side(file) if file.exists() else None


def is_called_for(baseline: Side, run: Side) -> bool:
    """Tell whether only their settings keep this machine's two runs from a verdict."""
    old, new = baseline.settings, run.settings
    return (
        (old.threads, old.allocator) != (new.threads, new.allocator)
        and baseline.machine.processor == run.machine.processor
        and old.threads <= host.usable_cores()
        and not kept.find(baseline)
        and bool(kept.find(run))
    )


def measure(baseline: Side, run: Side, name: str, is_shown: bool) -> Side:
    """Return a new run of the kept build. The baseline gives two settings, and nothing to run."""
    record, asked = kept.find(run), baseline.settings
    assert record
    interpreter = restoring.restore(record, name)
    if is_shown:
        console.note(
            f"the baseline had {counted(asked.threads, 'thread')} and the allocator "
            f"{asked.allocator}, so the kept build of {name} is now timed with those"
        )
    settings = replace(run.settings, threads=asked.threads, allocator=asked.allocator, cpus=None)
    jobs = record.jobs_for(result.case for result in run.results)
    with (
        Pool(record.setup(settings), [interpreter], imports_of_jobs(jobs)) as pool,
        progress.shown(is_shown) as show,
    ):
        again = preflight.new_run(
            pool, jobs, settings, preflight.describe_builds(pool), [], run.shard
        )
        fill(pool, jobs, again, FixedRounds(settings.rounds, calls=settings.calls), show)
    writing.Output(_file_of(baseline, run)).save(again)
    return again.before
