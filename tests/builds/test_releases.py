"""`NAME==VERSION`: real uv, on an index that the test serves."""

import json

import pytest
from commands import LIGHT, rows_of, tool
from indexes import wheel

CASE = (
    "--setup",
    "import shapes",
    "--stmt",
    "shapes.SCALE * torch.ones(3)",
    *LIGHT,
    "--num-iters",
    1,
)


def release(index, version, scale=1, requires=("torch>=1",)):
    source = f"SCALE = {scale}\n" + "".join(f"import {n}\n" for n in requires if n.isalpha())
    wheel(index.folder, version, "shapes", requires=requires, source=source)


def test_a_release_runs_beside_the_checkout_on_the_same_torch(index, tmp_path):
    release(index, "0.1", requires=["torch>=1", "helper"])
    wheel(index.folder, "5", "helper")
    (tmp_path / "shapes.py").write_text("SCALE, __version__ = 2, '0.2.dev0'")
    done = tool("ab", "--before", "shapes==0.1", *CASE, cwd=tmp_path)
    assert "**differs**" in done.stdout and "against itself" not in done.stdout + done.stderr
    before, after = (
        line for line in done.stdout.splitlines() if line.startswith("- ") and "shapes 0." in line
    )
    assert (
        "Before: " in before and "shapes 0.1 from " in before and "shapes 0.2.dev0 from " in after
    )
    assert before.partition(" on torch ")[2] == after.partition(" on torch ")[2] != ""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--before", "shapes==0.1"], "shapes==0.1 would replace torch 2."),
        (["--before", "shapes==7"], "cannot install shapes==7: the index has no shapes==7"),
        (["--before", "shapes==0.2", "--after", "other==1"], "releases of different packages"),
    ],
)
def test_what_cannot_be_compared_gets_one_line(index, flags, cause):
    release(index, "0.1", requires=["torch<1.5"])
    done = tool("ab", *flags, *CASE)
    assert done.returncode == 2 and cause in done.stderr.splitlines()[-1]


def test_a_case_that_does_not_import_the_package_is_refused(index):
    release(index, "0.1")
    done = tool("ab", "--before", "shapes==0.1", "--stmt", "1", *LIGHT)
    assert done.returncode == 2 and "does not import shapes" in done.stderr.splitlines()[-1]


def test_a_search_finds_the_release_and_skips_one_for_another_torch(index):
    for minor in range(6):
        release(index, f"0.{minor}", 1 + (minor >= 2), ["torch<1.5" if minor == 3 else "torch"])
    ends = ("--good", "shapes==0.0", "--bad", "shapes==0.5")
    done = tool("bisect", *ends, *CASE[:-2], "--format", "json")
    outcome = json.loads(done.stdout)
    assert outcome["build"] == "shapes==0.2" and "skip" in [s["mark"] for s in outcome["steps"]]
    assert [row["verdict"] for row in rows_of(done).values()] == ["differs"]
