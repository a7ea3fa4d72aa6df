"""A comparison as Markdown for a pull request, as the classic seven columns, or as JSON."""

from __future__ import annotations

import math
import re
import typing
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence

from autograd_bench import markdown
from autograd_bench.comparison import footer
from autograd_bench.comparison.records import NOT_TIMED, ComparedRow, Comparison
from autograd_bench.grouping import grouped
from autograd_bench.output import conditions, json_text
from autograd_bench.output.counts import describe_changes
from autograd_bench.output.names import NameColumns
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import METRICS, TIME, Metric
from autograd_bench.results import classic
from autograd_bench.results.records import Side
from autograd_bench.stats.verdicts import Reason, Verdict
from autograd_bench.units import counted, listed

_HEADER = ("speedup", "interval", "verdict", "before", "after", "note")
_BY_URGENCY: tuple[Verdict, ...] = typing.get_args(Verdict)
_IN_HEADLINE = (
    *("broken", "differs", "faster", "slower"),
    *("same", "unsure", NOT_TIMED, "fixed", "unpaired"),
)
_COUNTED_EVEN_AT_ZERO = ("faster", "slower", "same", "unsure")
_QUIET = ("unsure", NOT_TIMED, "unpaired", "same")
_IN_BOLD = ("broken", "differs", "slower", "faster", "fixed")
_MOST_ROWS_UNFOLDED, _MOST_ROWS_FOLDED, _MOST_MODELS_NAMED = 12, 200, 3
_CUSTOM_FUNCTION = re.compile(r"the custom Function (\w+)")
_LEAST_BYTES_A_ROW = 24  # of its empty cells, which bounds the work for a huge table
# A comment holds 65,536 characters, however they are counted. The rest is room for a heading.
_MOST_BYTES, _MOST_BYTES_A_TEXT = 64_000, 10_000


def as_markdown(comparison: Comparison, aligned: bool = False) -> str:
    """Return the table, aligned for a terminal or else folded and fitted to a GitHub comment."""
    rows, layout = in_order(comparison), _Layout(comparison, aligned)
    if comparison.builds:  # a case has one line, for which its most urgent row stands
        urgent = {compared.row: compared for compared in sorted(rows, key=urgency, reverse=True)}
        rows = [compared for compared in rows if urgent[compared.row] is compared]
    rows, unsupported = _without_the_unsupported(rows)
    in_view = [
        *map(markdown.prose, explanations(comparison)),
        footer.line_on_the_builds(comparison),
    ]
    warnings = markdown.warning_lines(comparison.warnings)
    sides = "\n".join([*_lines_on_each_build(comparison), *footer.side_lines(comparison)])
    legend = markdown.prose(" ".join(filter(None, [footer.legend(comparison), comparison.advice])))
    if aligned:
        tables = [layout.table(rows)] if comparison.baseline else _for_a_terminal(rows, layout)
        paragraphs = [headline(comparison), *tables, *in_view, unsupported, warnings, sides, legend]
        return markdown.document(paragraphs)
    details = markdown.document([unsupported, _within_limit(sides), legend])
    folds = [
        warnings and _fold(counted(len(comparison.warnings), "warning"), _within_limit(warnings)),
        _fold("The builds, the settings, and how to read this", details),
    ]
    return _fitted_to_a_comment(
        comparison, rows, layout, _within_limit("\n\n".join(in_view)), folds
    )


def _fitted_to_a_comment(
    comparison: Comparison, rows: list[ComparedRow], layout: _Layout, in_view: str, folds: list[str]
) -> str:
    """Return the Markdown with as many rows as fit, the least urgent being left out first."""
    is_ranking, heading = bool(comparison.baseline), headline(comparison)
    for verdict, quiet in reversed(_quiet_rows_by_verdict(rows).items()):
        if len(quiet) > _MOST_ROWS_FOLDED:
            rows = [row for row in rows if row.has_changed or row.label != verdict]
            folds = [_fold(f"{len(quiet):,} {verdict}", _summary_line(quiet)), *folds]
    if not is_ranking:
        rows.sort(
            key=lambda row: (not row.has_changed, row.verdict == "same" and not row.has_changed)
        )

    def with_rows(count: int) -> str:
        changed = [row for row in rows[:count] if is_ranking or row.has_changed]
        quiet = {} if is_ranking else _quiet_rows_by_verdict(rows[:count])
        return markdown.document(
            [
                heading,
                _line_on_omitted_rows(rows[count:]),
                layout.table(changed) if changed else None,
                in_view,
                *(
                    _fold(f"{len(own)} {verdict}", layout.table(own))
                    for verdict, own in quiet.items()
                ),
                *folds,
            ]
        )

    def is_too_long(count: int) -> bool:
        return len(with_rows(count).encode()) > _MOST_BYTES

    count = min(len(rows), _MOST_BYTES // _LEAST_BYTES_A_ROW)
    if is_too_long(count):
        count = bisect(range(count), False, key=is_too_long) - 1
    return with_rows(count)


def _fold(summary: str, content: str) -> str:
    return f"<details>\n<summary>{summary}</summary>\n\n{content.strip()}\n\n</details>"


def _within_limit(text: str) -> str:
    """Cut a text after the last line that leaves a comment room for its table."""
    if len(text.encode()) <= _MOST_BYTES_A_TEXT:
        return text
    kept = text.encode()[:_MOST_BYTES_A_TEXT].decode(errors="ignore").rpartition("\n")[0]
    return f"{kept}\n\nThe rest of this did not fit; `--format json` has it."


def _without_the_unsupported(rows: list[ComparedRow]) -> tuple[list[ComparedRow], str | None]:
    """Return the other rows, and one line for those that neither side supports."""
    if not (unsupported := [row for row in rows if row.reason is Reason.UNSUPPORTED]):
        return rows, None
    causes = Counter(str(row.note).rpartition("unsupported: ")[2] for row in unsupported)
    functions = sorted({name for cause in causes for name in _CUSTOM_FUNCTION.findall(cause)})
    tasks = ", ".join(dict.fromkeys(row.row.task_label for row in unsupported))
    if len(models := {row.row.model for row in unsupported}) <= _MOST_MODELS_NAMED:
        tasks += f" of {', '.join(sorted(models))}"
    line = f"Neither side supports {counted(len(unsupported), 'row')} ({markdown.literal(tasks)})"
    if len(causes) == 1:
        line += f": {markdown.prose(next(iter(causes)).rstrip('.'))}."
    else:
        names = markdown.literal(", ".join(functions))
        line += f", because of the custom Function {names}" if functions else ""
        line += "; `--format json` has each cause."
    return [row for row in rows if row.reason is not Reason.UNSUPPORTED], line


def by_cause(comparison: Comparison) -> dict[str, list[ComparedRow]]:
    """Group the explained rows by their sentence, with the largest change first."""
    explained = sorted((row for row in comparison.rows if row.summary), key=lambda row: -row.size)
    return grouped(explained, lambda row: str(row.summary))


def explanations(comparison: Comparison) -> Iterator[str]:
    for sentence, rows in by_cause(comparison).items():
        names = listed([comparison.name_of(row) for row in rows], _MOST_MODELS_NAMED)
        yield f"{names}: {sentence}."


def _lines_on_each_build(comparison: Comparison) -> Iterator[str]:
    labels = footer.labels(comparison)
    for name, own in comparison.by_build().items():
        yield f"- {markdown.literal(labels[name])}: {'; '.join([tally(own), *_describe_mean(own)])}"


class _Layout:
    """A huge table is laid out a dozen times until it fits, so each row's cells are kept."""

    def __init__(self, comparison: Comparison, aligned: bool) -> None:
        self._metric, self._aligned = comparison.metric, aligned
        self._names = NameColumns([compared.row for compared in comparison.rows])
        self._header = [*self._names.header, *_HEADER]
        if comparison.baseline:
            self._header[-3:-1] = "the first", "this"
            if comparison.what_is_ranked == "statement":
                self._header[0] = "statement"
        self._has_gpu_time = comparison.has_two_clocks
        if self._has_gpu_time:
            self._header[-1:-1] = (f"GPU, {side}" for side in self._header[-3:-1])
        self._by_build = grouped(comparison.rows if comparison.builds else (), lambda c: c.row)
        if comparison.builds:
            self._labels = footer.labels(comparison)
            self._header[-len(_HEADER) : -1] = map(markdown.literal, self._labels.values())
        self._lines: dict[Row, list[str]] = {}

    def table(self, rows: list[ComparedRow]) -> str:
        for compared in rows:
            if compared.row not in self._lines:
                own, metric = self._by_build.get(compared.row), self._metric
                cells = _build_cells(own, metric, self._labels) if own else _cells(compared, metric)
                if self._has_gpu_time:
                    cells[-1:-1] = _figure_cells(compared.gpu_seconds, metric)
                self._lines[compared.row] = [*self._names.cells(compared.row), *cells]
        return markdown.table(self._header, (self._lines[c.row] for c in rows), self._aligned)


def _for_a_terminal(rows: list[ComparedRow], layout: _Layout) -> Iterator[str]:
    """Lay out a comparison for a terminal.

    A terminal cannot unfold anything, so a long table only sums up its `same` rows.
    """
    quiet = _quiet_rows_by_verdict(rows)
    quiet.pop("unpaired", None)
    if len(rows) <= _MOST_ROWS_UNFOLDED:
        quiet = {}
    elif len(quiet.get("unsure", ())) <= _MOST_ROWS_UNFOLDED or len(rows) <= _MOST_ROWS_FOLDED:
        quiet.pop("unsure", None)
    if shown := [row for row in rows if row.has_changed or row.label not in quiet]:
        yield layout.table(shown)
    yield from map(_summary_line, quiet.values())


def _quiet_rows_by_verdict(rows: list[ComparedRow]) -> dict[str, list[ComparedRow]]:
    """Return the rows that show no change. A count that changed is one, whatever the times say."""
    groups = grouped((row for row in rows if not row.has_changed), lambda row: row.label)
    return {label: groups[label] for label in _QUIET if label in groups}


def _summary_line(rows: list[ComparedRow]) -> str:
    speedups = [row.speedup for row in rows if row.speedup]
    span = f", from {min(speedups):.3f}x to {max(speedups):.3f}x" if speedups else ""
    label = "The same" if rows[0].verdict == "same" else rows[0].label.capitalize()
    return f"{label}: {counted(len(rows), 'row')}{span}; `--format json` has each."


def _line_on_omitted_rows(rows: list[ComparedRow]) -> str | None:
    if not rows:
        return None
    counts = Counter(row.label for row in rows)
    listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    return f"**Left out, to fit a GitHub comment: {listed}.** `--format json` has every row."


def in_order(comparison: Comparison) -> list[ComparedRow]:
    """Sort the rows so that the most urgent come first.

    A grid keeps its order, unless its points are ranked.
    """
    rows = comparison.rows
    if comparison.baseline:
        is_by_point = comparison.what_is_ranked == "statement"
        groups = {c.row: c.row.point if is_by_point else c.row[:3] for c in rows}
        order = list(dict.fromkeys(groups.values()))
        return sorted(rows, key=lambda c: (order.index(groups[c.row]), -(c.speedup or 0)))
    if any(row.row.point for row in rows):
        return sorted(rows, key=lambda row: row.verdict not in ("broken", "differs"))
    return sorted(rows, key=urgency)


def urgency(compared: ComparedRow) -> int:
    """Return a row's place in the table's order, which is lower for what matters more."""
    return 2 * _BY_URGENCY.index(compared.verdict) + (not compared.has_changed_counts)


def tally(comparison: Comparison) -> str:
    """Return the count of each verdict, as in "0 faster, 9 slower, 43 same, 24 unsure"."""
    counts = comparison.counts
    return ", ".join(
        f"{counts[verdict]} {verdict}"
        for verdict in _IN_HEADLINE
        if counts[verdict] or verdict in _COUNTED_EVEN_AT_ZERO
    )


def headline(comparison: Comparison) -> str:
    return "; ".join([f"**{tally(comparison)}**", *findings(comparison)])


def findings(comparison: Comparison) -> Iterator[str]:
    """Yield the remarks that follow the tally in the headline."""
    if comparison.metric.warning:
        yield comparison.metric.warning
    runs = [side for side in comparison.sides.values() if isinstance(side, Side)]
    if comparison.paired_seconds is not None and conditions.are_identical(runs):
        yield "the builds are identical"
    if comparison.may_have_missed:
        yield "the cases may have missed the change"
    elif len(runs) == 2 and comparison.paired_seconds is None and not comparison.metric.is_exact:
        yield "by the runs' saved times alone"
    if comparison.baseline:
        first = markdown.literal(comparison.baseline)
        yield f"against the first {comparison.what_is_ranked}, {first}"
        return
    if changed := sum(row.has_changed_counts for row in comparison.rows):
        yield f"exact counts changed in {counted(changed, 'row')}"
    if changed := sum(row.has_changed_memory for row in comparison.rows):
        yield f"memory changed in {counted(changed, 'row')}"
    yield from _describe_mean(comparison)
    yield from _describe_unsure_rows(comparison)
    if comparison.builds:
        first, *_ = footer.labels(comparison).values()
        yield f"each build against {markdown.literal(first)}"


def _describe_mean(comparison: Comparison) -> Iterator[str]:
    if (mean := comparison.mean) and mean.bounds:
        is_of_all = mean.rows == sum(bool(row.speedup) for row in comparison.rows)
        which = "" if is_of_all else f" of {counted(mean.rows, 'row')}"
        yield f"geometric mean speedup{which} {ratio_text(mean.speedup, mean.bounds)}"


def _describe_unsure_rows(comparison: Comparison) -> Iterator[str]:
    """Say within what bounds the unsure rows lie, as far as they have any."""
    unsure = [row for row in comparison.rows if row.label == "unsure"]
    if ends := [row.bounds for row in unsure if row.bounds]:
        low, high = min(low for low, _ in ends), max(high for _, high in ends)
        which = "the unsure rows" if len(ends) == len(unsure) else f"{len(ends)} of the unsure rows"
        verb = "lie" if len(ends) > 1 else "lies"
        which = which if len(unsure) > 1 else "the unsure row"
        yield f"{which} {verb} within {ratio_cells(None, (low, high))[1]}"


def _cells(compared: ComparedRow, metric: Metric) -> list[str]:
    """Return a row's cells after its name: speedup, interval, verdict, before, after and note."""
    return [
        *ratio_cells(compared.speedup, compared.bounds),
        _verdict_cell(compared),
        *_figure_cells((compared.before, compared.after), metric),
        markdown.prose(_note_with_counts(compared)),
    ]


def _figure_cells(figures: Sequence[float | None], metric: Metric) -> list[str]:
    least = min(filter(None, figures), default=1.0)
    return [metric.spell(figure, least) if figure else "" for figure in figures]


def _build_cells(rows: list[ComparedRow], metric: Metric, names: dict[str, str]) -> list[str]:
    """Return a row's cells: the baseline's figure, then each candidate's speedup and verdict."""
    figure = next((compared.before for compared in rows if compared.before), None)
    notes = (
        f"{', '.join(names[str(c.build)] for c in own)}: " * (len(own) < len(rows)) + note
        for note, own in grouped(filter(_note_with_counts, rows), _note_with_counts).items()
    )
    return [
        metric.spell(figure, figure) if figure else "",
        *(f"{ratio_text(c.speedup, c.bounds)} {_verdict_cell(c)}".strip() for c in rows),
        markdown.prose(". ".join(notes)),
    ]


def _verdict_cell(compared: ComparedRow) -> str:
    return f"**{compared.verdict}**" if compared.verdict in _IN_BOLD else compared.label


def _note_with_counts(compared: ComparedRow) -> str:
    return "; ".join(filter(None, [compared.notes, describe_changes(*compared.counts)]))


def ratio_cells(speedup: float | None, bounds: tuple[float, float] | None) -> tuple[str, str]:
    """Format a speedup and its interval as two cells, with the digits that they support."""
    low, high = bounds or (0.0, math.inf)
    # A third decimal only where the interval is narrow enough to support it.
    decimals = 3 if high - low < 0.05 else 2
    if 1 < low < 1.005 or 0.995 <= high < 1:  # or an interval that excludes 1 would seem to hold it
        decimals = 3
    return (
        f"{_format_ratio(speedup, decimals)}x" if speedup else "",
        f"{_format_ratio(low, decimals)} to {_format_ratio(high, decimals)}" if bounds else "",
    )


def ratio_text(speedup: float | None, bounds: tuple[float, float] | None) -> str:
    ratio, interval = ratio_cells(speedup, bounds)
    return f"{ratio} ({interval})" if interval else ratio


def _format_ratio(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}" if value >= 0.1 else f"{value:.2g}"


def as_classic(comparison: Comparison) -> str:
    if comparison.builds:
        return "\n".join(map(as_classic, comparison.by_build().values()))
    before, after = (classic.as_table(side).rows for side in comparison.sides.values())
    lines = []
    for compared in comparison.rows:
        row = classic.flat(compared.row)
        old, new = before.get(row), after.get(row)
        names = (markdown.literal(name) for name in (row.model, classic.task_label(row)))
        lines.append([*names, *classic.comparison_cells(old, new, bool(compared.speedup))])
    return classic.table_text(classic.COMPARISON_COLUMNS, lines)


def json_row(compared: ComparedRow, metric: Metric = TIME) -> dict[str, object]:
    return {
        **compared.row.json,
        "speedup": compared.speedup,
        "low": compared.bounds[0] if compared.bounds else None,
        "high": compared.bounds[1] if compared.bounds else None,
        "verdict": compared.verdict,
        "reason": compared.reason.value,
        **{
            f"{side}_{each.key}": figure if each is metric else None
            for each in METRICS.values()
            for side, figure in (("before", compared.before), ("after", compared.after))
        },
        **dict(zip(("before_gpu_seconds", "after_gpu_seconds"), compared.gpu_seconds, strict=True)),
        "note": compared.notes or None,
        "unchecked": compared.unchecked and compared.unchecked.value,
        "summary": compared.summary,
        "build": compared.build,
        **{
            f"{side}_{name}": value
            for side, counts in zip(("before", "after"), compared.counts, strict=True)
            for name, value in vars(counts).items()
        },
    }


def json_rows(comparison: Comparison) -> list[dict[str, object]]:
    return [json_row(compared, comparison.metric) for compared in comparison.rows]


def as_json(comparison: Comparison) -> str:
    document = {
        "rows": json_rows(comparison),
        "metric": comparison.metric.name,
        "paired": comparison.paired_seconds is not None,
        **{
            name: vars(side.build) if isinstance(side, Side) else None
            for name, side in (("before", comparison.before), ("after", comparison.after))
        },
        "builds": [
            vars(side.build) | {"label": label, "changes": side.changes and vars(side.changes)}
            for label, side in comparison.sides.items()
            if isinstance(side, Side)
        ],
        "geometric_mean": comparison.mean and comparison.mean.speedup,
        "warnings": comparison.warnings,
        "advice": comparison.advice,
        "forecast": comparison.forecast and comparison.forecast._asdict(),
    }
    return json_text.dumps(document)
