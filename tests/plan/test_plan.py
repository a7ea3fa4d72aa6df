"""From flags to cases."""

import json

import pytest
from commands import USER_MODELS, refusal, tool
from hypothesis import given
from hypothesis import strategies as st

from autograd_bench.errors import InputError
from autograd_bench.plan.filters import select
from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.plan.tasks import TASKS
from autograd_bench.units import format_bytes, format_seconds, parse_bytes


def cases(**flags):
    selection = Selection(**flags)
    jobs = plan_jobs(selection, choose_workloads(selection), "cpu")
    return [case for job in jobs for case in job.cases]


@given(
    st.lists(st.sampled_from(list(TASKS)), min_size=1, unique=True),
    st.sampled_from([",", " ", ";", "|", ", ", "/", "+", ":", "-", "\n"]),
)
def test_any_separator_picks_exactly_the_named(names, separator):
    assert select(separator.join(names), list(TASKS), "task") == [t for t in TASKS if t in names]


@given(st.text())
def test_a_filter_picks_something_or_is_refused(text):
    try:
        assert select(text, list(TASKS), "task")
    except InputError as error:
        assert "task" in str(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hessian_fwdrev", ["hessian_fwdrev"]),
        ("hessian*", ["hessian", "hessian_fwdrev", "hessian_revrev"]),
        ("?vp", ["jvp", "hvp"]),
        ("v[jh]p", ["vjp", "vhp"]),
        ("[vjp,jvp]", ["vjp", "jvp"]),
        ("vjp_jvp", ["vjp", "jvp"]),
    ],
)
def test_filters_take_whole_names_and_globs(text, expected):
    assert select(text, list(TASKS), "task") == expected


def test_the_default_suite_has_the_classic_rows():
    rows = [case.row for case in cases()]
    assert len(rows) == 6 * 3 * 2 + 2 + 2 * 19
    assert [row.task for row in rows if row.model == "deepspeech"] == ["vjp", "vjp"]
    assert ("ppl_simple_reg", "jacobian", "func") not in rows


def test_a_task_filter_narrows_the_default_tasks_unless_the_task_would_run_nowhere():
    assert {case.model for case in cases(task_filter="hvp")} == {"ppl_simple_reg", "ppl_robust_reg"}
    assert {case.task for case in cases(task_filter="hvp", model_filter="detr")} == {"hvp"}
    assert len({case.model for case in cases(task_filter="hvp", run_slow_tasks=True)}) == 9


def test_a_setting_reaches_the_models_that_have_it_in_one_spelling():
    found = {case.model: case.parameters for case in cases(set=["attention=fused", "side=0x20"])}
    assert found["detr"] == {"attention": "'fused'"}
    assert found["resnet18"] == {"side": "32"}
    assert found["ppl_simple_reg"] == {}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model-filter", "resnet"], "did you mean resnet18?"),
        (["--model", "transfomer"], "did you mean transformer?"),
        (["--task-filter", "vjp,hesian"], "did you mean hessian?"),
        (["--task-filter", ","], "names no task"),
        (["--model", "absent.py:getter"], "cannot read the model file absent.py"),
        (["--model", "file.py"], "cannot read the model file"),
        (["--num-iters", "-1"], "--num-iters"),
        (["--rounds", "0"], "--rounds"),
        (["--timeout", "nan"], "not a positive number"),
        (["--max-memory", "lots"], "such as 4G"),
        (["--cpus", "3-1"], "not a list of CPUs"),
        (["--cpus", "9999"], "--cpus"),
        (["--sise", "tiny"], "did you mean --size?"),
        (["--iters", "3"], "did you mean --num-iters?"),
        (["--budget", "10"], "no option --budget; see --help"),
        (["--output", "absent/before.txt"], "cannot write absent/before.txt"),
        (["--output", "."], "cannot write ."),
        (["--resume"], "--resume needs the --output"),
        (["--resume", "--output", "before.txt"], "nothing to resume"),
        (["--set", "bacth=2"], "did you mean batch?"),
        (["--set", "batch"], "NAME=VALUE"),
    ],
)
def test_bad_usage_gets_one_line(tmp_path, arguments, cause):
    assert cause in refusal(tool("run", *arguments, cwd=tmp_path))


def test_two_getters_of_one_name_are_refused(cli):
    first, second = (f"{USER_MODELS / file}:good" for file in ("sound.py", "faulty.py"))
    assert "two models are named good" in refusal(cli("run", "--model", first, "--model", second))


def test_an_unknown_command_gets_the_nearest(cli):
    assert "did you mean compare?" in refusal(cli("compre"))


def test_list_shows_models_tasks_and_sizes(cli):
    text = cli("list").stdout
    assert all(f"| {name} |" in text for name in ("deepspeech", "hessian_fwdrev", "classic"))
    rows = json.loads(cli("list", "--format", "json").stdout)["rows"]
    defaults = [(row["model"], row["task"], row["api"]) for row in rows if row["default"]]
    assert defaults == [case.row[:3] for case in cases()]


@given(st.integers(1, 2**45))
def test_a_printed_size_reads_back(count):
    assert parse_bytes(format_bytes(count).replace(",", "")) == pytest.approx(count, rel=0.006)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.000197, "197 µs"), (0.00099996, "1.00 ms"), (0.01234, "12.3 ms"), (1234.5, "1234 s")],
)
def test_times_have_three_digits(seconds, text):
    assert format_seconds(seconds) == text


def planned(**flags):
    selection = Selection(**flags)
    jobs = plan_jobs(selection, choose_workloads(selection), "cpu")
    return {(case.model, case.task) for job in jobs for case in job.cases}


def test_an_exclamation_mark_leaves_out_and_adds_nothing():
    everything = planned()
    assert planned(model_filter="!detr") == {row for row in everything if row[0] != "detr"}
    assert planned(task_filter="!vjp,!h*") == {
        (model, task) for model, task in everything if task != "vjp" and task[0] != "h"
    }
    assert {model for model, _ in planned(model_filter="ppl_* !*robust*")} == {"ppl_simple_reg"}


@pytest.mark.parametrize(
    ("text", "cause"), [("-detr", "write '!detr'"), ("!*", "leaves no"), ("!dtr", "mean detr")]
)
def test_an_exclusion_that_cannot_be_meant_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        planned(model_filter=text)
