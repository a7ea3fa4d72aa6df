"""`--shard` and `merge`."""

import json
from dataclasses import replace

import pytest
from commands import DATA, LIGHT, refusal, tool
from factories import paired_run, run, save, steady
from hypothesis import given, settings
from hypothesis import strategies as st

from autograd_bench.comparison import from_turns, saved_times
from autograd_bench.errors import InputError
from autograd_bench.plan import shards
from autograd_bench.plan.selection import Selection, choose_workloads, plan_jobs
from autograd_bench.plan.shards import Shard
from autograd_bench.plan.workloads import SIZES
from autograd_bench.results.reading import read_samples

WORKLOADS = choose_workloads(Selection(model_filter="*"))


def jobs_of(workloads=WORKLOADS, **selection):
    return plan_jobs(Selection(**selection), workloads, "cpu")


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(WORKLOADS), min_size=1, unique=True),
    st.sampled_from(list(SIZES)),
    st.booleans(),
    st.integers(1, 6),
)
def test_each_case_is_in_one_shard_with_its_other_api(workloads, size, slow, count):
    jobs = jobs_of(workloads, size=size, run_slow_tasks=slow)
    cases = [case for job in jobs for case in job.cases]
    try:
        shares = shards.split(jobs, count)
    except InputError:
        assert len({(case.model, case.task) for case in cases}) <= count
        return
    assert len(shares) == count and all(shares)
    assert sorted(cases.index(case) for share in shares for case in share) == [*range(len(cases))]
    homes = {(case.model, case.task, i) for i, share in enumerate(shares) for case in share}
    assert len(homes) == len({home[:2] for home in homes})


def test_the_default_suite_splits_evenly_into_whole_models():
    parts = [shards.take(jobs_of(), index, 3)[0] for index in (1, 2, 3)]
    costs = list(map(shards.cost, parts))
    assert sum(map(len, parts)) == len(WORKLOADS)
    assert max(costs) < 1.15 * sum(costs) / 3


def test_a_model_that_outweighs_the_rest_is_broken_up():
    shares = shards.split(jobs_of(size="classic"), 3)
    assert sum(any(case.model == "fcn_resnet" for case in share) for share in shares) > 1


@pytest.mark.parametrize("shard", ["0/3", "4/3", "1", "a/b", "1/0"])
def test_a_shard_counts_from_one(cli, shard):
    assert "I from 1 to N" in refusal(cli("run", "--shard", shard))


def piece(index, **replaced):
    shard = Shard(index, 3, "plan", 3, [3 - index])
    return run(steady(f"model{index}", 1.0), **{"shard": shard} | replaced)


@pytest.mark.parametrize(
    ("third", "cause"),
    [
        (None, "shard 3/3 is missing"),
        (piece(2), "shard 2/3 is repeated, in 2.json and 3.json; shard 3/3 is missing"),
        (piece(3, shard=None), "3.json is no shard"),
        (piece(3, finished=False), "shard 3/3 in 3.json was interrupted"),
        (
            piece(3, digest="other"),
            "3.json is a foreign shard: for torch it has 2.13.0 with files other",
        ),
        (piece(3, threads=1), "3.json is a foreign shard: for threads it has 1, and 1.json has 2"),
        (piece(3, shard=Shard(3, 3, "other", 3, [0])), "foreign shard: for the selection"),
        (piece(3, shard=Shard(3, 3, "plan", 3, [1])), "do not add up"),
    ],
)
def test_merge_names_what_is_amiss(cli, tmp_path, third, cause):
    pieces = filter(None, [piece(1), piece(2), third])
    files = [save(p, tmp_path / f"{number}.json").name for number, p in enumerate(pieces, 1)]
    assert cause in refusal(cli("merge", *files, "--output", "all.json"))
    assert not (tmp_path / "all.json").exists()


def test_merge_keeps_each_shards_machine_and_no_input_is_overwritten(cli, tmp_path):
    other = replace(piece(1).machine, processor="Another CPU")
    pieces = piece(1), piece(2, machine=other), piece(3)
    files = [save(p, tmp_path / f"{p.shard.index}.txt") for p in pieces]
    assert "would overwrite" in refusal(cli("merge", *files, "--output", "2.json"))
    assert cli("merge", *files, "--output", "all.txt").returncode == 0
    whole = read_samples(tmp_path / "all.txt").before
    assert [result.case.model for result in whole.results] == ["model3", "model2", "model1"]
    assert whole.machine_of(whole.results[1]) == other
    assert {reading.shard for reading in whole.readings if reading.model == "model2"} == {2}
    for some in (files, files[:2]):
        assert "join them with autograd-bench merge" in refusal(cli("report", *some))
    assert "3 shards, 8 rounds; Some CPU" in cli("report", "all.txt").stdout


def test_shards_share_the_whole_tables_error_rate_and_merging_keeps_their_rows(cli, tmp_path):
    logs = {name: [0.05, 0.09, 0.06, 0.1, 0.04, 0.07] for name in "abc"}
    expected = from_turns.comparison(paired_run(logs), 0.02).rows
    (unsharded,) = from_turns.comparison(paired_run({"a": logs["a"]}), 0.02).rows
    shards = []
    for position, name in enumerate(logs):
        part = paired_run({name: logs[name]})
        part.before.shard = part.after.shard = Shard(position + 1, 3, "plan", 3, [position])
        (row,) = from_turns.comparison(part, 0.02).rows
        assert row.bounds[0] <= expected[position].bounds[0] and row.bounds[0] < unsharded.bounds[0]
        save(part, tmp_path / f"{name}.json")
        shards.append(row)
    assert "autograd-bench merge" in refusal(cli("compare", "a.json", "b.json"))
    cli("merge", "a.json", "b.json", "c.json", "--output", "all.json")
    assert from_turns.comparison(read_samples(tmp_path / "all.json"), 0.02).rows == shards


def test_a_model_that_was_split_gets_a_warning_beside_one_that_was_not():
    whole = run(steady("a", 1.0), steady("a", 1.0, task="jvp"))
    results = [replace(result, shard=i) for i, result in enumerate(whole.results, 1)]
    merged = replace(whole, results=results, shard_machines=[whole.machine] * 2)
    (warning,) = saved_times.comparison(whole, merged, 0.02).warnings
    assert "tasks of a together" in warning


def test_a_real_shard_merges_with_a_stored_one(cli, tmp_path):
    """But for the build and the digest of the plan, which are set to this one's."""
    flags = ("--model", "ppl_simple_reg", "--task-filter", "vjp,jvp", "--num-iters", 1, *LIGHT)
    flags += ("--allocator", "system")
    assert tool("run", *flags, "--shard", "2/2", "--output", tmp_path / "2.json").returncode == 0
    fresh = json.loads((tmp_path / "2.json").read_text())
    stored = json.loads((DATA / "format-1-shard.json").read_text()) | {"build": fresh["build"]}
    stored["shard"]["plan"] = fresh["shard"]["plan"]
    (tmp_path / "1.json").write_text(json.dumps(stored))
    assert cli("merge", "1.json", "2.json", "--output", "all.json").returncode == 0
    assert [r.case.task for r in read_samples(tmp_path / "all.json").before.results] == [
        "vjp",
        "jvp",
    ]
