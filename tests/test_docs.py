"""The docs' commands and links."""

import glob
import importlib
import json
import math
import os
import re
import shutil
import sys
from importlib.metadata import version

import pytest
from commands import DATA, LIGHT, ROOT, commands_in_docs, python_in_docs, tool
from factories import nightly, paired_run, save, steady
from histories import git
from indexes import wheel

from autograd_bench.cli.parser import Parser
from autograd_bench.comparison.records import ComparedRow, Comparison
from autograd_bench.comparison.table import as_markdown
from autograd_bench.plan.case import Row
from autograd_bench.plan.shards import Shard
from autograd_bench.results import classic, pasted
from autograd_bench.stats.intervals import Interval
from autograd_bench.stats.verdicts import Reason

COMMANDS = commands_in_docs()
EDIT_LOOP = ["compare", "before.txt", "--model-filter", "ppl_*", "--budget", "60"]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Of two values of a flag the last counts, so these make the commands that time something brief.
BRIEFLY = {
    "run": ("--size", "tiny", "--num-iters", 1),
    "ab": ("--size", "tiny", "--num-iters", 1),
    "explain": ("--size", "tiny", "--rounds", 1),
    "rank": ("--rounds", 1),
}


def commands(*names):
    return [pytest.param(words, id=" ".join(words)) for words in COMMANDS if words[0] in names]


def parser_of(name):
    return Parser(importlib.import_module(f"autograd_bench.cli.{name}"))


def test_every_command_parses_and_every_flag_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for name, *arguments in COMMANDS:
        parser_of(name).parse(arguments)
        flags = set(re.findall(r"--[a-z-]+\b(?!-)", parser_of(name).format_usage()))
        assert flags <= set(re.findall(r"--[a-z-]+", reference))
    assert len({name for name, *_ in COMMANDS}) == 11


@pytest.mark.parametrize(
    "words", [p for p in commands("compare", "report", "merge") if p.values[0] != EDIT_LOOP]
)
def test_a_command_that_reads_files(cli, tmp_path, words):
    (tmp_path / "nightly").mkdir()
    names = "before.txt", "after.txt", "nightly/1.json", "nightly/2.json", "nightly/3.json"
    names += "baseline.json", "new.json"
    for name, run in zip(names, nightly(*[[steady("a", 1.0)]] * 7), strict=True):
        save(run, tmp_path / name)
    for index in (1, 2, 3):
        part = paired_run({f"model{index}": [0.001, -0.001] * 4})
        save(part, tmp_path / "ab.json")
        part.before.shard = part.after.shard = Shard(index, 3, "plan", 3, [index - 1])
        save(part, tmp_path / f"shard-{index}.json")
    done = cli(*(found for word in words for found in glob.glob(word) or [word]))
    assert done.returncode == 0, done.stderr
    text = (tmp_path / words[-1]).read_text() if "--output" in words else done.stdout
    model = (
        "a"
        if any(word.startswith(("before", "after", "nightly", "new")) for word in words)
        or len(words) == 1
        else "model3"
    )
    assert re.search(rf"(?<![\w-]){model}(?:\W+|/task=|.*?task\W+)vjp", text), text[:2000]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "envs").mkdir()
    for name in ("release", "nightly"):
        (folder / "envs" / name).symlink_to(sys.prefix)
    getters = (
        python_in_docs("docs/ranking.md", "def tall"),
        python_in_docs("docs/ranking.md", "def pinn"),
        python_in_docs("docs/workloads.md", "mlp"),
    )
    (folder / "my_model.py").write_text("\n".join(getters))
    (folder / "library.py").write_text("def loss(x):\n    return x.sin().sum()\n")
    (folder / "bench.py").write_text(
        "import library, torch\ndef step(device): return library.loss, torch.ones(3)"
    )
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks" / "test_loss.py").write_text(
        "import library, torch\ndef test_loss(benchmark): benchmark(library.loss, torch.ones(3))"
    )
    git(folder, "init", "--initial-branch", "main")
    git(folder, "add", "library.py")
    git(folder, "commit", "--message", "A library")
    assert ["snapshot", "~/base"] in COMMANDS
    assert tool("snapshot", folder / "base").returncode == 0
    yield folder
    shutil.rmtree(folder / "base")


def what_it_shows(words):
    """Patterns for a timed row, or for the part of the output that is the command's point."""
    time = r"[\d.]+ [nµm]?s"
    if "--metric" in words:
        return [r"\| detach \| statement \| ok \| [\d,]+ \|"]
    if words.count("--after") > 1:
        return [rf"\| statement \| {time}( \| [\d.]+x unsure){{3}} \|"]
    if words[0] == "rank":
        want = words[words.index("--want") + 1]
        return [rf"\| 1=? \| [^|]+ \| ok \| {time} \|", rf"def fastest_{want}\("]
    if words[0] == "explain":
        return [
            r"\n- \w+ \w+: unsure, [\d.]+x" if "before" in " ".join(words) else r"\| aten::\w+ \|"
        ]
    if words[0] == "ab":
        return [rf"\| \w+ \| [\d.]+x \|  \| unsure \| {time} \| {time} \|"]
    return [rf"\| \w+ \| (vjp|backward) \| ok \| {time} \|"]


# The stand-ins for releases have no list of operators.
@pytest.mark.parametrize(
    "words", [p for p in commands(*BRIEFLY) if not re.search("==.*operators", p.id)]
)
def test_a_command_that_times_something(home, words, request):
    if "instructions" in " ".join(words) and not shutil.which("valgrind"):
        pytest.skip("needs Valgrind")
    for release in re.findall(r"torch==(\S+)", " ".join(words)):
        wheel(request.getfixturevalue("index").folder, release)
    suite = words[words.index("--suite") + 1] if "--suite" in words else None
    cases = ("--model", {"overhead": "detach", "operators": "sin"}.get(suite, "ppl_simple_reg"))
    cases = () if re.search("--model|--stmt|--pytest", " ".join(words)) else cases
    gate = ("--fail-on", "broken,differs") if "--fail-on" in words else ()  # too brief for more
    light = LIGHT[:4] if "--pytest" in words else LIGHT
    brief = (*light, *words[1:], *BRIEFLY[words[0]], *cases, *gate)
    options = {"cwd": home, "env": os.environ | {"HOME": str(home), "PYTHONPATH": str(ROOT)}}
    if "changed" in words:
        pytest.skip("it needs an edited torch, and tests/builds/test_snapshot.py has one")
    if words[1:] == ["before.txt", "after.txt"]:
        for file in words[1:]:
            tool("run", *LIGHT, *BRIEFLY["run"], *cases, "--output", file, **options)
        brief = (*words[1:], "--rounds", 1, "--task-filter", "vjp")
    if "--resume" in words:
        tool(words[0], *(word for word in brief if word != "--resume"), **options)
    done = tool(words[0], *brief, **options)
    assert done.returncode == 0, done.stderr
    for pattern in [re.escape(f"torch {version('torch')}"), *what_it_shows(words)]:
        assert re.search(pattern, done.stdout), done.stdout


def test_the_edit_loop_times_one_run_against_the_present_build(tmp_path):
    cases = ("--model-filter", "ppl_simple_reg,multiheadattn", "--task-filter", "vjp")
    tool("run", *LIGHT, *BRIEFLY["run"], *cases, "--output", "before.txt", cwd=tmp_path)
    done = tool(*EDIT_LOOP, "--threshold", 1000, cwd=tmp_path)
    assert EDIT_LOOP in COMMANDS and done.returncode == 0, done.stderr
    assert "0 slower, 1 same" in done.stdout and "multiheadattn" not in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_table_that_the_readme_quotes_is_what_its_rows_print():
    rows = [
        ComparedRow(
            row["verdict"],
            Reason.INTERVAL,
            Interval(math.log(row["speedup"]), math.log(row["high"] / row["speedup"])),
            row=Row(row["model"], row["task"], row["api"]),
            before=row["before_seconds"],
            after=row["after_seconds"],
        )
        for row in json.loads((DATA / "readme-rows.json").read_text())
    ]
    quoted = re.findall(r"^> (\|.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    printed = as_markdown(Comparison(*paired_run({"a": [0.0]}).sides, rows, 0.02, []))
    assert quoted == printed.split("\n\n")[1].splitlines()


def test_the_code_that_the_ranking_guide_shows_is_what_rank_prints(home):
    flags = ("--model", "my_model.py:tall", "--want", "jacobian", "--strategy", "jacfwd")
    done = tool("rank", *flags, "--gpu", -1, "--rounds", 1, cwd=home)
    (shown,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/ranking.md").read_text(), re.DOTALL)
    assert shown in done.stdout


def test_the_table_in_the_file_format_is_written_as_it_is_shown():
    shown = re.findall(r"^    (\|.*\n)", (ROOT / "docs/file-format.md").read_text(), re.MULTILINE)
    (table,) = pasted.parse("".join(shown), "the page")
    lines = [(row.model, classic.task_label(row), *both) for row, both in table.rows.items()]
    assert classic.table_text(classic.RESULT_COLUMNS, lines) == "".join(shown)
