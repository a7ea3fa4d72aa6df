"""What some saved files hold, and its text in each format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from autograd_bench.comparison import compare
from autograd_bench.comparison import table as comparison_text
from autograd_bench.comparison.records import Comparison
from autograd_bench.comparison.request import CompareRequest
from autograd_bench.errors import InputError
from autograd_bench.history import table as history_text
from autograd_bench.history.steps import History, find_steps
from autograd_bench.output import console
from autograd_bench.plan.request import margin_of
from autograd_bench.report import exports, spreadsheet
from autograd_bench.results import likeness, samples_file
from autograd_bench.results.reading import read, read_one_side, sides_in
from autograd_bench.results.records import Side
from autograd_bench.runs import table as run_text

FORMATS = ("html", "markdown", "csv", "json", "benchstat", *exports.EXPORTERS)

Subject = Side | Comparison | History
_VIEWS = {
    Side: (run_text, "run_page"),
    Comparison: (comparison_text, "comparison_page"),
    History: (history_text, "history_page"),
}


def subject_of(files: Sequence[Path], threshold: float | None) -> Subject:
    """Read result files as one run, as a comparison, or from three on as a history."""
    paths = samples_file.without_twins(files)
    if len(paths) > 2:
        runs = list(map(read_one_side, paths))
        compare.refuse_unmerged(runs)
        return find_steps(runs, margin_of(threshold, likeness.require_one_metric(runs).name))
    contents = [(str(path), read(path)) for path in paths]
    if len(paths) == 1 and len(sides := sides_in(contents[0][1])) == 1:
        return sides[0] if isinstance(sides[0], Side) else read_one_side(paths[0])
    return compare.of_saved(contents, CompareRequest(threshold=threshold))


def text(subject: Subject, format_name: str, aligned: bool) -> str:
    """Return a run, a comparison or a history in the named format."""
    table, page_of = _VIEWS[type(subject)]
    if format_name == "html":
        from autograd_bench.report import page  # only a page needs Jinja2

        return str(getattr(page, page_of)(subject))
    if format_name in ("markdown", "json"):
        is_json = format_name == "json"
        return str(table.as_json(subject) if is_json else table.as_markdown(subject, aligned))
    return _as_export(subject, format_name)


def _as_export(subject: Subject, format_name: str) -> str:
    """Export a run, and send its warnings to standard error since the format has no place."""
    for warning in [] if isinstance(subject, Side) else subject.warnings:
        console.warning(warning)
    if isinstance(subject, Comparison) and format_name == "csv":
        return spreadsheet.as_csv(comparison_text.json_rows(subject))
    runs = _runs_by_label(subject, format_name)
    if format_name == "csv":
        return spreadsheet.runs_csv(list(runs.values()))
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
    return exports.EXPORTERS[format_name](run)


def _runs_by_label(subject: Subject, format_name: str) -> dict[str, Side]:
    if not isinstance(subject, Comparison):
        runs = [subject] if isinstance(subject, Side) else subject.runs
        return {str(number): run for number, run in enumerate(runs, 1)}
    if subject.builds:
        return subject.builds
    if isinstance(subject.before, Side) and isinstance(subject.after, Side):
        return {"before": subject.before, "after": subject.after}
    raise InputError(
        f"--format {format_name} needs samples; keep the .json that a run writes beside its table"
    )


def _note_what_is_missing(sides: Sequence[Side]) -> None:
    """Name the failed cases on standard error, since the export has no place for them."""
    results = [result for side in sides for result in side.results]
    if not any(result.is_measured for result in results):
        raise InputError("no case has a time to export")
    if shard := sides[0].shard:
        console.warning(f"this is shard {shard} alone; autograd-bench merge joins the shards")
    untimed = (f"{r.case.row} ({r.status or 'not reached'})" for r in results if not r.is_measured)
    if names := ", ".join(dict.fromkeys(untimed)):
        console.warning(f"left out, as they have no time: {names}")
