"""A comparison as Markdown for a pull request, as the classic seven columns, or as JSON."""

from __future__ import annotations

import math
import re
import typing
from bisect import bisect
from collections import Counter
from collections.abc import Iterator

from autograd_bench import markdown
from autograd_bench.comparison import coverage
from autograd_bench.output import conditions, json_text
from autograd_bench.output.counts import describe_changes
from autograd_bench.output.environment import (
    build_as_json,
    build_line,
    changed_files,
    origin,
    setting_line,
)
from autograd_bench.output.names import NameColumns
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import METRICS, TIME, Metric
from autograd_bench.results import classic
from autograd_bench.results.records import Side, Table
from autograd_bench.stats.verdicts import (
    SAME_ERROR_RATE,
    TABLE_ERROR_RATE,
    ComparedRow,
    Comparison,
    Verdict,
)
from autograd_bench.units import counted, format_duration

_HEADER = ("speedup", "interval", "verdict", "before", "after", "note")
_BY_URGENCY: tuple[Verdict, ...] = typing.get_args(Verdict)
_IN_HEADLINE: tuple[Verdict, ...] = (
    "broken",
    "differs",
    "faster",
    "slower",
    "same",
    "unsure",
    "fixed",
    "unpaired",
)
_COUNTED_EVEN_AT_ZERO = ("faster", "slower", "same", "unsure")
_IN_BOLD = ("broken", "differs", "slower", "faster", "fixed")
_MOST_ROWS_UNFOLDED, _MOST_ROWS_FOLDED, _MOST_MODELS_NAMED = 12, 200, 3
_CUSTOM_FUNCTION = re.compile(r"the custom Function (\w+)")
_LEAST_BYTES_A_ROW = 24  # of its empty cells, which bounds the work for a huge table
# A comment holds 65,536 characters, however they are counted. The rest is room for a heading.
_MOST_BYTES, _MOST_FOOTER_BYTES = 64_000, 16_000


def as_markdown(comparison: Comparison, aligned: bool = False) -> str:
    """Return the table, aligned for a terminal or else fitted to a GitHub comment."""
    rows, layout = in_order(comparison), _Layout(comparison, aligned)
    if comparison.builds:  # a case has one line, for which its most urgent row stands
        urgent = {compared.row: compared for compared in sorted(rows, key=urgency, reverse=True)}
        rows = [compared for compared in rows if urgent[compared.row] is compared]
    rows, unsupported = _without_the_unsupported(rows)
    footer = "\n\n".join(filter(None, [unsupported, *_footer_paragraphs(comparison)]))
    heading = headline(comparison)
    if aligned:
        tables = [layout.table(rows)] if comparison.baseline else _for_a_terminal(rows, layout)
        return "\n\n".join([heading, *tables, footer]) + "\n"
    if len(footer.encode()) > _MOST_FOOTER_BYTES:
        kept = footer.encode()[:_MOST_FOOTER_BYTES].decode(errors="ignore").rpartition("\n")[0]
        footer = f"{kept}\n\nThe rest of this did not fit; `--format json` has all warnings."
    for verdict, quiet in reversed(_quiet_rows_by_verdict(rows).items()):
        if len(quiet) > _MOST_ROWS_FOLDED:
            rows = [row for row in rows if has_changed_counts(row) or row.verdict != verdict]
            footer = f"{_summary_line(quiet)}\n\n{footer}"
    if not comparison.baseline:
        # These rows are the first to be left out.
        rows.sort(key=lambda row: row.verdict == "same" and not has_changed_counts(row))

    def with_rows(count: int) -> str:
        shown = rows[:count]
        tables = [layout.table(shown)] if comparison.baseline else _tables_with_folds(shown, layout)
        paragraphs = [heading, _line_on_omitted_rows(rows[count:]), *tables, footer]
        return markdown.document(paragraphs)

    def is_too_long(count: int) -> bool:
        return len(with_rows(count).encode()) > _MOST_BYTES

    count = min(len(rows), _MOST_BYTES // _LEAST_BYTES_A_ROW)
    if is_too_long(count):
        count = bisect(range(count), False, key=is_too_long) - 1
    return with_rows(count)


def _without_the_unsupported(rows: list[ComparedRow]) -> tuple[list[ComparedRow], str | None]:
    """Return the other rows, and one line for those that neither side supports."""
    if not (unsupported := [row for row in rows if row.is_unsupported]):
        return rows, None
    causes = Counter(str(row.note).rpartition("unsupported: ")[2] for row in unsupported)
    functions = sorted({name for cause in causes for name in _CUSTOM_FUNCTION.findall(cause)})
    tasks = ", ".join(dict.fromkeys(row.row.task_label for row in unsupported))
    if len(models := {row.row.model for row in unsupported}) <= _MOST_MODELS_NAMED:
        tasks += f" of {', '.join(sorted(models))}"
    line = f"Neither side supports {counted(len(unsupported), 'row')} ({markdown.literal(tasks)})"
    if len(causes) == 1:
        line += f": {markdown.literal(next(iter(causes)).rstrip('.'))}."
    else:
        names = markdown.literal(", ".join(functions))
        line += f", because of the custom Function {names}" if functions else ""
        line += "; `--format json` has each cause."
    return [row for row in rows if not row.is_unsupported], line


def _footer_paragraphs(comparison: Comparison) -> list[str]:
    explained = (row for row in in_order(comparison) if row.summary)
    return [
        *(
            f"{markdown.literal(str(row.row))}: {markdown.literal(row.summary or '')}."
            for row in explained
        ),
        "\n".join(side_lines(comparison)),
        markdown.warning_lines(comparison.warnings),
        " ".join(filter(None, [legend(comparison), comparison.advice])),
    ]


class _Layout:
    """A huge table is laid out a dozen times until it fits, so each row's cells are kept."""

    def __init__(self, comparison: Comparison, aligned: bool) -> None:
        self._metric, self._aligned = comparison.metric, aligned
        self._names = NameColumns([compared.row for compared in comparison.rows])
        self._header = [*self._names.header, *_HEADER]
        if comparison.baseline:
            self._header[0], self._header[-3:-1] = "statement", ("the first", "this")
        self._by_build: dict[Row, list[ComparedRow]] = {}
        if comparison.builds:
            self._header = [*self._names.header, *map(markdown.literal, comparison.builds), "note"]
            for compared in comparison.rows:
                self._by_build.setdefault(compared.row, []).append(compared)
        self._lines: dict[Row, list[str]] = {}

    def table(self, rows: list[ComparedRow]) -> str:
        for compared in rows:
            if compared.row not in self._lines:
                build_rows, metric = self._by_build.get(compared.row), self._metric
                cells = _build_cells(build_rows, metric) if build_rows else _cells(compared, metric)
                self._lines[compared.row] = [*self._names.cells(compared.row), *cells]
        return markdown.table(self._header, (self._lines[c.row] for c in rows), self._aligned)


def _for_a_terminal(rows: list[ComparedRow], layout: _Layout) -> Iterator[str]:
    """Lay out a comparison for a terminal.

    A terminal cannot unfold anything, so a long table only sums up its `same` rows.
    """
    quiet = _quiet_rows_by_verdict(rows)
    if len(rows) <= _MOST_ROWS_UNFOLDED:
        quiet = {}
    elif len(quiet.get("unsure", ())) <= _MOST_ROWS_UNFOLDED or len(rows) <= _MOST_ROWS_FOLDED:
        quiet.pop("unsure", None)
    if shown := [row for row in rows if has_changed_counts(row) or row.verdict not in quiet]:
        yield layout.table(shown)
    yield from map(_summary_line, quiet.values())


def _quiet_rows_by_verdict(rows: list[ComparedRow]) -> dict[Verdict, list[ComparedRow]]:
    """Return the rows that show no change. A count that changed is one, whatever the times say."""
    groups: dict[Verdict, list[ComparedRow]] = {"unsure": [], "same": []}
    for row in rows:
        if row.verdict in groups and not has_changed_counts(row):
            groups[row.verdict].append(row)
    return {verdict: own for verdict, own in groups.items() if own}


def _summary_line(rows: list[ComparedRow]) -> str:
    speedups = [row.speedup for row in rows if row.speedup]
    span = f", from {min(speedups):.3f}x to {max(speedups):.3f}x" if speedups else ""
    label = "The same" if rows[0].verdict == "same" else "Unsure"
    return f"{label}: {counted(len(rows), 'row')}{span}; `--format json` has each."


def _tables_with_folds(rows: list[ComparedRow], layout: _Layout) -> Iterator[str]:
    folds = _quiet_rows_by_verdict(rows)
    if len(folds.get("unsure", ())) <= _MOST_ROWS_UNFOLDED:
        folds.pop("unsure", None)
    if shown := [row for row in rows if has_changed_counts(row) or row.verdict not in folds]:
        yield layout.table(shown)
    for verdict, folded in folds.items():
        summary = f"<summary>{len(folded)} {verdict}</summary>"
        yield f"<details>\n{summary}\n\n{layout.table(folded)}\n\n</details>"


def _line_on_omitted_rows(rows: list[ComparedRow]) -> str | None:
    if not rows:
        return None
    counts = Counter(row.verdict for row in rows)
    listed = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    return f"**Left out, to fit a GitHub comment: {listed}.** `--format json` has every row."


def in_order(comparison: Comparison) -> list[ComparedRow]:
    """Sort the rows so that the most urgent come first.

    A grid keeps its order, and at each point statements are ranked.
    """
    rows = comparison.rows
    if comparison.baseline:
        points = list(dict.fromkeys(row.row.point for row in rows))
        return sorted(rows, key=lambda row: (points.index(row.row.point), -(row.speedup or 0)))
    if any(row.row.point for row in rows):
        return sorted(rows, key=lambda row: row.verdict not in ("broken", "differs"))
    return sorted(rows, key=urgency)


def has_changed_counts(compared: ComparedRow) -> bool:
    old, new = compared.counts
    return old != new and bool(describe_changes(old, new))


def urgency(compared: ComparedRow) -> int:
    """Return a row's place in the table's order, which is lower for what matters more."""
    return 2 * _BY_URGENCY.index(compared.verdict) + (not has_changed_counts(compared))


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
    if any(
        isinstance(s, Side) and s.changes and s.changes.warning for s in comparison.sides.values()
    ):
        yield "no case ran changed code"
    elif any(coverage.is_warning(warning) for warning in comparison.warnings):
        yield "the cases may have missed the change"
    if comparison.baseline:
        yield f"against the first statement, {markdown.literal(comparison.baseline)}"
        return
    if changed := sum(map(has_changed_counts, comparison.rows)):
        yield f"exact counts changed in {counted(changed, 'row')}"
    yield from _describe_geometric_mean(comparison)
    if comparison.builds:
        yield f"each build against {markdown.literal(next(iter(comparison.builds)))}"


def _describe_geometric_mean(comparison: Comparison) -> Iterator[str]:
    if bounds := comparison.mean_bounds:
        yield f"geometric mean speedup {ratio_text(comparison.geometric_mean, bounds)}"


def _cells(compared: ComparedRow, metric: Metric) -> list[str]:
    """Return a row's cells after its name: speedup, interval, verdict, before, after and note."""
    figures = [compared.before, compared.after]
    least = min(filter(None, figures), default=1.0)
    return [
        *ratio_cells(compared.speedup, compared.bounds),
        _verdict_cell(compared),
        *(metric.spell(figure, least) if figure else "" for figure in figures),
        markdown.literal(_note_with_counts(compared)),
    ]


def _build_cells(rows: list[ComparedRow], metric: Metric) -> list[str]:
    """Return a row's cells: the baseline's figure, then each candidate's speedup and verdict."""
    figure = next((compared.before for compared in rows if compared.before), None)
    labels: dict[str, list[str]] = {}
    for compared in filter(_note_with_counts, rows):
        labels.setdefault(_note_with_counts(compared), []).append(str(compared.build))
    notes = (
        note if len(own) == len(rows) else f"{', '.join(own)}: {note}"
        for note, own in labels.items()
    )
    return [
        metric.spell(figure, figure) if figure else "",
        *(f"{ratio_text(c.speedup, c.bounds)} {_verdict_cell(c)}".strip() for c in rows),
        markdown.literal(". ".join(notes)),
    ]


def _verdict_cell(compared: ComparedRow) -> str:
    return f"**{compared.verdict}**" if compared.verdict in _IN_BOLD else compared.verdict


def _note_with_counts(compared: ComparedRow) -> str:
    return "; ".join(filter(None, [compared.note, describe_changes(*compared.counts)]))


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


def side_lines(comparison: Comparison) -> list[str]:
    """Return the lines under the table that describe each side's build and settings."""
    sides = comparison.sides
    if comparison.baseline and isinstance(run := comparison.after, Side):
        return [f"- {markdown.literal(f'{build_line(run)} {origin(run)}; {setting_line(run)}')}"]
    if not comparison.builds:
        sides = {name.capitalize(): side for name, side in sides.items()}
    settings = {name: setting_line(run) for name, run in sides.items() if isinstance(run, Side)}
    # The first of several builds takes part in every round, so its line holds for all.
    shared = len(settings) == len(sides) and (len(sides) > 2 or len(set(settings.values())) == 1)
    lines, columns = [], comparison.by_build()
    for name, side in sides.items():
        if isinstance(side, Table):
            lines.append(f"- {name}: a classic table, which does not record its build")
            continue
        own = build_line(side)
        if comparison.paired_seconds is not None:
            own += f" {origin(side)}"
        if not shared:
            own += f"; {settings[name]}"
        summary = (
            [tally(columns[name]), *_describe_geometric_mean(columns[name])]
            if name in columns
            else []
        )
        lines.append(f"- {markdown.literal(name)}: {'; '.join([*summary, markdown.literal(own)])}")
        if files := changed_files(side):
            lines.append(f"  - Files that differ: {markdown.literal(files)}")
    if shared:
        both = next(iter(settings.values()))
        lines.append(f"- {'All' if comparison.builds else 'Both'}: {markdown.literal(both)}")
    return lines


def legend(comparison: Comparison) -> str:
    """Return the sentences that say how to read the table, and how far to believe it."""
    is_one_of_many = comparison.baseline or comparison.builds
    sentences = [f"Speedup is {'the first / this' if is_one_of_many else 'before / after'}."]
    if comparison.metric.legend:
        sentences.append(comparison.metric.legend)
    elif comparison.paired_seconds is not None:
        sentences.append(f"The sides took turns for {format_duration(comparison.paired_seconds)}.")
    elif isinstance(comparison.before, Side) and isinstance(comparison.after, Side):
        sentences.append("The times are adjusted for the machine's drift.")
    timed = sum(bool(row.speedup) for row in comparison.rows)
    if agreeing := sum(row.values_agree for row in comparison.rows):
        which = "every timed row" if agreeing == timed else f"{agreeing} of the {timed} timed rows"
        sentences.append(f"The values were compared, and agree, in {which}.")
    elif timed:
        sentences.append("The values of the timed rows were not compared.")
    if any(row.bounds for row in comparison.rows):
        sentences.append(f"A change within {100 * comparison.margin:g}% counts as same.")
        sentences.append(_describe_error_rates(comparison))
    if few := sum(row.has_few_calls for row in comparison.rows):
        sentences.append(
            f"In {counted(few, 'row')} the calls were too few to rule out a rare stall, so the "
            "verdict is about the calls that were seen."
        )
    return " ".join(sentences)


def _describe_error_rates(comparison: Comparison) -> str:
    if comparison.metric.is_exact:
        return "An interval allows for how closely counts repeat."
    if comparison.paired_seconds is None:
        return (
            f"With {1 - TABLE_ERROR_RATE:.0%} confidence, all intervals hold their true speedups."
        )
    return (
        f"At most 1 table in {1 / TABLE_ERROR_RATE:.0f} has a false faster or slower, and at most "
        f"1 changed row in {1 / SAME_ERROR_RATE:.0f} is called same."
    )


def as_classic(comparison: Comparison) -> str:
    if comparison.builds:
        return "\n".join(map(as_classic, comparison.by_build().values()))
    before, after = (
        (classic.as_table(side) if isinstance(side, Side) else side).rows
        for side in (comparison.before, comparison.after)
    )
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
        **{
            f"{side}_{each.key}": figure if each is metric else None
            for each in METRICS.values()
            for side, figure in (("before", compared.before), ("after", compared.after))
        },
        "note": compared.note,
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
            name: build_as_json(side) if isinstance(side, Side) else None
            for name, side in (("before", comparison.before), ("after", comparison.after))
        },
        "builds": [
            build_as_json(side) | {"label": label, "changes": side.changes and vars(side.changes)}
            for label, side in comparison.sides.items()
            if isinstance(side, Side)
        ],
        "geometric_mean": comparison.geometric_mean,
        "warnings": comparison.warnings,
        "advice": comparison.advice,
        "forecast": comparison.forecast and comparison.forecast._asdict(),
    }
    return json_text.dumps(document)
