"""The words under a comparison's table: which builds it is about, and how to read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from autograd_bench import markdown
from autograd_bench.comparison.records import Comparison
from autograd_bench.comparison.rows import describe_unchecked
from autograd_bench.output.environment import build_line, changed_files, setting_line, short_name
from autograd_bench.plan.case import Row
from autograd_bench.plan.metrics import TIME
from autograd_bench.plan.tasks import API_NAMES, BENCHMARK, STATEMENT, TASKS
from autograd_bench.privacy import shortened_paths
from autograd_bench.results.records import Side, Table
from autograd_bench.stats.verdicts import SAME_ERROR_RATE, TABLE_ERROR_RATE
from autograd_bench.units import counted, format_duration

_A_CLASSIC_TABLE = "a classic table, which does not record its build"


def labels(comparison: Comparison) -> dict[str, str]:
    """Return what a table calls each side, which is never a local path."""
    names = list(comparison.sides)
    shown = shortened_paths(names) if comparison.builds else [n.capitalize() for n in names]
    return dict(zip(names, shown, strict=True))


def line_on_the_builds(comparison: Comparison) -> str:
    """Say in one line what each side is, and in which files it differs from the first."""
    if comparison.baseline and isinstance(comparison.after, Side):
        return markdown.prose(f"On {short_name(comparison.after)}.")
    parts = []
    for label, side in zip(labels(comparison).values(), comparison.sides.values(), strict=True):
        if isinstance(side, Table):
            parts.append(f"{label}: {_A_CLASSIC_TABLE}.")
        else:
            files = changed_files(side)
            parts.append(
                f"{label}: {short_name(side)}{f', which differs in {files}' if files else ''}."
            )
    return markdown.prose(" ".join(parts))


def side_lines(comparison: Comparison) -> list[str]:
    """Return a list that describes each side's build and settings in full."""
    sides = dict(zip(labels(comparison).values(), comparison.sides.values(), strict=True))
    if comparison.baseline and isinstance(run := comparison.after, Side):
        return [f"- {markdown.prose(f'{build_line(run)}; {setting_line(run)}')}"]
    settings = {name: setting_line(run) for name, run in sides.items() if isinstance(run, Side)}
    # The first of several builds takes part in every round, so its line holds for all.
    shared = len(settings) == len(sides) and (len(sides) > 2 or len(set(settings.values())) == 1)
    lines = [
        f"{name}: {build_line(side)}" + ("" if shared else f"; {settings[name]}")
        if isinstance(side, Side)
        else f"{name}: {_A_CLASSIC_TABLE}"
        for name, side in sides.items()
    ]
    if shared:
        lines.append(f"{'All' if comparison.builds else 'Both'}: {next(iter(settings.values()))}")
    return [f"- {markdown.prose(line)}" for line in lines]


def legend(comparison: Comparison) -> str:
    """Return the sentences that say how to read the table, and how far to believe it."""
    return " ".join(_sentences_of_the_legend(comparison))


def _sentences_of_the_legend(comparison: Comparison) -> Iterator[str]:
    is_one_of_many, rows = comparison.baseline or comparison.builds, comparison.rows
    yield from _describe_rows([compared.row for compared in rows])
    yield f"Speedup is {'the first / this' if is_one_of_many else 'before / after'}."
    if comparison.metric.legend:
        yield comparison.metric.legend
    if comparison.paired_seconds is not None and not comparison.metric.is_exact:
        what = "The sides took turns" if any(row.speedup for row in rows) else "The checks went on"
        yield f"{what} for {format_duration(comparison.paired_seconds)}."
    elif comparison.metric is TIME and all(isinstance(s, Side) for s in comparison.sides.values()):
        yield "The times are adjusted for the machine's drift."
    timed = [row for row in rows if row.speedup and isinstance(comparison.before, Side)]
    if agreeing := sum(not row.unchecked for row in timed) * isinstance(comparison.after, Side):
        which = "every timed row" if agreeing == len(timed) else counted(agreeing, "timed row")
        yield f"The values were compared, and agree, in {which}."
    for sentence in describe_unchecked(rows, are_warnings=False):
        yield f"{sentence[0].upper()}{sentence[1:]}."
    if any(row.bounds for row in rows):
        yield f"A change within {100 * comparison.margin:g}% counts as same."
        yield _describe_error_rates(comparison)
    if few := sum(row.has_few_calls for row in rows):
        yield (
            f"In {counted(few, 'row')} the calls were too few to rule out a rare stall, so the "
            "verdict is about the calls that were seen."
        )


def _describe_rows(rows: Sequence[Row]) -> Iterator[str]:
    """Say what a row times, for a reader who does not know the tool."""
    tasks = dict.fromkeys(row.task for row in rows if row.task not in (STATEMENT, BENCHMARK))
    if named := "; ".join(f"{task} is {TASKS[task].summary}" for task in tasks if task in TASKS):
        yield f"A row times one derivative of a model or an operator: {named}."
    if any(row.task == STATEMENT for row in rows):
        yield f"A row of the task {STATEMENT} times one statement."
    if any(row.api == "func" for row in rows):
        yield f"Rows with (func) use {API_NAMES['func']}, and the others torch.autograd."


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
