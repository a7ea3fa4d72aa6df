"""The readers give the right numbers for what people really have, or one line that says why not."""

import csv
import dataclasses
import io
import json
import math
import re
from itertools import chain

import pytest
from commands import DATA, refusal
from factories import paired_run, result, run, save, steady
from hypothesis import example, given
from hypothesis import strategies as st

from autograd_bench.errors import InputError
from autograd_bench.plan.case import Row
from autograd_bench.results import classic, pasted, samples_file
from autograd_bench.results.reading import read
from autograd_bench.results.records import Moments, Run, Table
from autograd_bench.results.text import SIZE_LIMIT, read_text

CELLS = [
    ["model", "task", "mean", "var"],
    ["resnet18", "vjp", "0.25", "1.5e-06"],
    ["resnet18", "functorch vjp", "1.125", "0.001"],
]
EXPECTED = {
    Row("resnet18", "vjp", "autograd"): Moments(0.25, 1.5e-06),
    Row("resnet18", "vjp", "func"): Moments(1.125, 0.001),
}
TABLE = classic.table_text(CELLS[0], CELLS[1:])
CONSOLE = (
    "Found functorch: 0.1\n"
    "Results for model resnet18 on task vjp: 0.25s (var: 1.5e-06)\n"
    "UserWarning: something | else\n"
    "Results for model resnet18 on task vjp using Functorch: 1.125s (var: 0.001)\n"
)


def delimited(delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(CELLS)
    return text.getvalue()


FORMS = {
    "plain": TABLE.encode(),
    "no last newline": TABLE.rstrip().encode(),
    "console": CONSOLE.encode(),
    "console in a coloured log": re.sub("(?m)^R", "[12:00] \x1b[1mR", CONSOLE).encode(),
    "browser": delimited("\t").encode(),
    "fenced": f"Numbers for my model:\n\n```\n{TABLE}```\n\nThanks, 1 more to come\n".encode(),
    "details": f"<details><summary>run</summary>\n\n{TABLE}\n</details>\n".encode(),
    "quoted": re.sub(r"(?m)^\|", "> |", TABLE).encode(),
    "titled": f"# model timings\n{TABLE}".encode(),
    "added column": TABLE.replace("|\n", "| remark |\n").encode(),
    "no outer pipes": re.sub(r"(?m)^\| | \|$", "", TABLE).encode(),
    "notepad": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": TABLE.replace("\n", "\r\n").encode("utf-16"),
    "unmarked utf-16": TABLE.encode("utf-16-le"),
    "csv": delimited(",", quoting=csv.QUOTE_ALL).encode(),
    "european csv": delimited(";").replace(".", ",").encode("cp1252"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbers(tmp_path, form):
    (tmp_path / "table").write_bytes(FORMS[form])
    assert read(tmp_path / "table") == [Table(EXPECTED)]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_a_name_is_the_same_in_every_encoding(tmp_path, encoding):
    (tmp_path / "table").write_bytes(TABLE.replace("resnet18", "modèle_été").encode(encoding))
    assert {row.model for row in read(tmp_path / "table")[0].rows} == {"modèle_été"}


def test_seven_columns_hold_both_sides():
    rows = [["a", "vjp", 2.0, 0.5, 0.1, 0.25, 0.2], ["b", "jvp", None, None, None, 3.0, 0.3]]
    before, after = pasted.parse(classic.table_text(classic.COMPARISON_COLUMNS, rows), "")
    assert before.rows == {Row("a", "vjp", "autograd"): (0.5, 0.1)}
    assert after.rows == {
        Row("a", "vjp", "autograd"): (0.25, 0.2),
        Row("b", "jvp", "autograd"): (3, 0.3),
    }


NEWER = json.dumps({"format": "autograd-bench", "version": 99}, indent=1)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", 1, "empty"),
        (" \n\n", 1, "empty"),
        ("PK\x03\x04\x00\x00", 1, "binary"),
        ("hello\n", 1, "found neither"),
        (TABLE[:-4], 4, "cut off"),
        (TABLE[:-20], 4, "cut off"),
        (CONSOLE[:-3], 4, "cut off"),
        (TABLE[: TABLE.index("| resnet")], 1, "no rows"),
        (TABLE + TABLE.splitlines()[2], 5, "twice, first on line 3"),
        (TABLE.replace("0.25", "-0.25"), 3, "'-0.25'"),
        (TABLE.replace("0.25", "0"), 3, "cannot be a call's time"),
        (TABLE.replace("0.25", "1e999"), 3, "'1e999'"),
        (TABLE.replace("0.25", "25 ms"), 3, "'25 ms'"),
        (TABLE.replace("1.125", "1,125"), 4, "thousands or decimals"),
        (NEWER, 3, "version 99 is newer"),
        (NEWER[:-5], 3, "cut off"),
        ('{"rows": []}', 1, "not a result file"),
        ("[" * 100_000, 1, "nests too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_line_and_cause(cli, tmp_path, content, line, cause):
    (tmp_path / "before.txt").write_text(content)
    (tmp_path / "after.txt").write_text(TABLE)
    message = refusal(cli("compare"))
    assert message.startswith(f"error: before.txt, line {line}: ")
    assert cause in message


def test_a_huge_file_is_refused(cli, tmp_path):
    with (tmp_path / "before.txt").open("wb") as file:
        file.truncate(SIZE_LIMIT + 1)
    assert "larger than the limit of 256 MiB" in refusal(cli("compare"))


names = st.from_regex(r"[a-z][a-z0-9_]{0,10}", fullmatch=True)
times = st.floats(1e-9, 1e4)
runs = st.dictionaries(
    st.tuples(names, st.sampled_from(["vjp", "hessian"]), st.sampled_from(["autograd", "func"])),
    st.lists(times, min_size=2, max_size=4),
    min_size=1,
    max_size=5,
).map(
    lambda rows: run(*(result(m, seconds, task, api) for (m, task, api), seconds in rows.items()))
)


@given(runs)
def test_what_is_written_reads_back_exactly(record):
    assert samples_file.loads(samples_file.dumps(Run([record])), "").sides == [record]
    assert pasted.parse(classic.result_text(Run([record])), "") == [classic.as_table(record)]
    console = "".join(classic.console_line(result) + "\n" for result in record.results)
    assert pasted.parse(console, "") == [classic.as_table(record)]


@given(runs, st.data())
def test_a_table_cut_anywhere_never_gives_a_wrong_number(record, data):
    text = classic.result_text(Run([record]))
    try:
        (table,) = pasted.parse(text[: data.draw(st.integers(0, len(text)))], "cut")
    except InputError as error:
        assert str(error).startswith("cut, line ")
    else:
        assert table.rows.items() <= classic.as_table(record).rows.items()


@given(st.lists(st.sampled_from([*re.split(r"(\W)", TABLE + CONSOLE), *'\t;,"\0']), max_size=60))
def test_any_text_gives_sound_numbers_or_a_refusal(pieces):
    try:
        (table,) = pasted.parse(TABLE + "".join(pieces), "junk")
    except InputError as error:
        assert str(error).startswith("junk, line ")
    else:
        assert all(mean > 0 and math.isfinite(mean) for mean, _ in table.rows.values())


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("junk", [None, "x", -1, 0, 1e308, [], {}, True], ids=repr)
@pytest.mark.parametrize("kind", ["run", "paired"])
def test_damage_to_any_value_is_refused_or_harmless(cli, tmp_path, kind, junk):
    record = paired_run({"a": [0.1, 0.12]})
    record.before.readings = record.after.readings = record.before.readings[:1]
    data = json.loads(samples_file.dumps(record if kind == "paired" else Run([record.before])))
    files = ["damaged.json"] if kind == "paired" else ["damaged.json"] * 2
    for holder, key in list(places(data)):
        sound, holder[key] = holder[key], junk
        (tmp_path / "damaged.json").write_text(json.dumps(data))
        done = cli("compare", *files)
        assert done.returncode == 0 or "damaged.json" in refusal(done), key
        holder[key] = sound


def test_a_table_brings_its_own_samples_and_no_others(tmp_path):
    record = run(steady("a", 0.5), steady("b", 0.1))
    table = save(record, tmp_path / "before.txt")
    assert read(table) == read(tmp_path / "before.json") == Run([record])

    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="line 4: the table is cut off, with 1 of the 2 rows"):
        read(table)

    table.write_text(TABLE)
    assert read(table) == [Table(EXPECTED, "before.json is from another run than before.txt")]


def test_a_paired_run_opens_by_either_name(tmp_path):
    record = paired_run({"a": [0.1, 0.2]})
    assert read(save(record, tmp_path / "ab.txt")) == read(tmp_path / "ab.json") == record


def test_someone_elses_json_is_not_overwritten(cli, tmp_path):
    (tmp_path / "config.json").write_text('{"dependencies": ["autograd-bench"]}')
    assert "would overwrite config.json" in refusal(cli("run", "--output", "config.txt"))


DERIVED_OR_MASKED = {"last_look", "has_gradients", "seconds_a_round", "environment"}


@pytest.mark.parametrize("file", sorted(DATA.glob("format-*.json")), ids=lambda file: file.name)
def test_every_stored_format_opens_whole(file):
    def is_within(stored, loaded):
        if isinstance(stored, dict):
            if "slices" in stored:  # which are grouped otherwise now
                stored, loaded = (
                    {**own, "slices": [*chain(*own["slices"])]} for own in (stored, loaded)
                )
            kept = stored.keys() - DERIVED_OR_MASKED
            return all(is_within(stored[key], loaded[key]) for key in kept)
        if isinstance(stored, list):
            return all(is_within(*pair) for pair in zip(stored, loaded, strict=True))
        return stored == loaded

    stored = json.loads(file.read_text())
    del stored["version"], stored["tool"]
    record = samples_file.loads(file.read_text(), file.name)
    assert is_within(stored, json.loads(samples_file.dumps(record)))
    assert all(any(result.is_measured for result in side.results) for side in record.sides)


def test_the_current_format_has_its_stored_files():
    for kind in ("run", "paired"):
        assert (DATA / f"format-{samples_file.FORMAT.version}-{kind}.json").is_file()


@pytest.mark.parametrize("delimiter", [" | ", ", ", "\t"])
def test_a_table_with_every_cell_in_quotes(tmp_path, delimiter):
    lines = [("model", "task", "mean", "var"), ("resnet18", "vjp", "0.5", "0.25")]
    text = "".join(delimiter.join(f'"{cell}"' for cell in line) + "\n" for line in lines)
    (tmp_path / "table").write_text(text)
    assert list(read(tmp_path / "table")[0].rows.values()) == [(0.5, 0.25)]


@example("疑拦")
@given(st.text(st.characters(categories=["L", "N", "So"]), min_size=1, max_size=20))
def test_any_name_in_utf_8_is_read_as_it_is(tmp_path_factory, name):
    file, text = tmp_path_factory.getbasetemp() / "name.txt", TABLE.replace("resnet18", name)
    file.write_text(text, "utf-8")
    assert read_text(file) == text


def test_a_run_keeps_its_digest_where_reading_makes_a_float_of_a_whole_number():
    side = run(steady("a", 1.0))
    side.results[0].rounds[0].slices[0][0] = 1
    assert samples_file.digest(samples_file.loads(samples_file.dumps(Run([side])), "").before) == (
        samples_file.digest(side)
    )


@pytest.mark.parametrize("file", sorted(DATA.glob("format-*.json")), ids=lambda file: file.name)
def test_a_field_that_a_file_lacks_is_set_as_any_other(file):
    side = read(file).before
    for record in (side, side.settings, side.results[0], side.results[0].case):
        assert vars(record).keys() == {field.name for field in dataclasses.fields(record)}
