"""What some saved files hold, and its text in each format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from autograd_bench.comparison import stored
from autograd_bench.comparison import table as comparison_text
from autograd_bench.errors import InputError
from autograd_bench.history import table as history_text
from autograd_bench.history.steps import History, history
from autograd_bench.output import console
from autograd_bench.plan.request import margin_of
from autograd_bench.report import exports, spreadsheet
from autograd_bench.results import likeness, samples_file
from autograd_bench.results.reading import Content, read, samples_in
from autograd_bench.results.records import PairedRun, Run
from autograd_bench.runs import table as run_text
from autograd_bench.stats.verdicts import Comparison

FORMATS = ("html", "markdown", "csv", "json", "benchstat", *exports.OF_ONE_BUILD)

Subject = Run | Comparison | History


def subject_of(files: Sequence[Path], threshold: float | None) -> Subject:
    paths = samples_file.without_twins(files)
    if len(paths) > 2:
        runs = [_one_run(path, read(path, with_values=False)) for path in paths]
        stored.refuse_unmerged(runs)
        return history(runs, margin_of(threshold, likeness.require_one_metric(runs).name))
    contents = [(path, read(path)) for path in paths]
    if len(paths) == 1 and not stored.holds_both_sides(contents[0][1]):
        return _one_run(*contents[0])
    return stored.compare(contents, threshold)


def _one_run(path: Path, content: Content) -> Run:
    run = samples_in(content, path)
    if isinstance(run, PairedRun):
        raise stored.holds_both_error(path, run)
    return run


def text(subject: Subject, format_name: str, aligned: bool) -> str:
    if format_name == "html":
        return _page(subject)
    if format_name == "markdown":
        return _markdown(subject, aligned)
    if format_name == "json":
        return _json(subject)
    return _exported(subject, format_name)


def _exported(subject: Subject, format_name: str) -> str:
    """These formats have no place for a warning, so it goes to standard error."""
    for warning in [] if isinstance(subject, Run) else subject.warnings:
        console.warning(warning)
    if isinstance(subject, Comparison) and format_name == "csv":
        return spreadsheet.of_comparison(subject)
    runs = _runs(subject, format_name)
    if format_name == "csv":
        return spreadsheet.of_runs(list(runs.values()))
    if format_name == "benchstat":
        _note_what_is_missing(list(runs.values()))
        return exports.benchstat(runs)
    if isinstance(subject, History):
        raise InputError(f"--format {format_name} describes one build; give one run at a time")
    *earlier, run = runs.values()
    if earlier:
        which = "the after side" if len(earlier) == 1 else "the last one"
        console.note(f"--format {format_name} describes one build, so this is {which}")
    _note_what_is_missing([run])
    return exports.OF_ONE_BUILD[format_name](run)


def _page(subject: Subject) -> str:
    from autograd_bench.report import page  # only a page needs Jinja2

    if isinstance(subject, Comparison):
        return page.of_comparison(subject)
    return page.of_run(subject) if isinstance(subject, Run) else page.of_history(subject)


def _markdown(subject: Subject, aligned: bool) -> str:
    if isinstance(subject, Comparison):
        return comparison_text.as_markdown(subject, aligned)
    if isinstance(subject, Run):
        return run_text.as_markdown(subject, aligned)
    return history_text.as_markdown(subject, aligned)


def _json(subject: Subject) -> str:
    if isinstance(subject, Comparison):
        return comparison_text.as_json(subject)
    return run_text.as_json(subject) if isinstance(subject, Run) else history_text.as_json(subject)


def _runs(subject: Subject, format_name: str) -> dict[str, Run]:
    if not isinstance(subject, Comparison):
        runs = [subject] if isinstance(subject, Run) else subject.runs
        return {str(number): run for number, run in enumerate(runs, 1)}
    if subject.builds:
        return subject.builds
    if isinstance(subject.before, Run) and isinstance(subject.after, Run):
        return {"before": subject.before, "after": subject.after}
    raise InputError(
        f"--format {format_name} needs samples; keep the .json that a run writes beside its table"
    )


def _note_what_is_missing(runs: Sequence[Run]) -> None:
    """These formats have no place for a failure, which would vanish without a word."""
    results = [result for run in runs for result in run.results]
    if not any(result.is_measured for result in results):
        raise InputError("no case has a time to export")
    if shard := runs[0].shard:
        console.warning(f"this is shard {shard} alone; autograd-bench merge joins the shards")
    untimed = (f"{r.case.row} ({r.status or 'not reached'})" for r in results if not r.is_measured)
    if names := ", ".join(dict.fromkeys(untimed)):
        console.warning(f"left out, as they have no time: {names}")
