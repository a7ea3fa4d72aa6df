"""A token in any place that can take one reaches nothing that is stored, shown or posted."""

import json
import os
import re

import pytest
from commands import DATA, LIGHT, refusal, tool
from indexes import wheel

from autograd_bench import privacy
from autograd_bench.builds import variables
from autograd_bench.plan.stored_flags import words_of

MODEL = """
import os, torch

def model(device, api_key="", source=""):
    return torch.sin, torch.ones(2)

def fails(device, api_key="", source=""):
    raise ValueError(" ".join([api_key, source, *(os.environ.get(n, "") for n in NAMES)]))

NAMES = ("HF_TOKEN", "SERVICE", "INHERITED_PASSWORD", "TORCH_HUB")
"""
# No six letters in a row of any of these may show.
TOKENS = [letter * 3 + "Qz7" * 6 + letter for letter in "abcdefghi"]


def assert_clean(text):
    assert not re.search("Qz7Qz7|z7Qz7Q", text), re.search(".{0,80}Qz7.{0,80}", text)[0]


def test_no_file_page_or_comment_has_any_part_of_a_token(index, tmp_path):
    a, b, c, d, e, f, g, *_ = TOKENS
    (tmp_path / "model.py").write_text(MODEL)
    wheel(index.folder, "9.1.0")
    helper = wheel(index.folder, "1.0", "helper").relative_to(index.folder)
    flags = (
        *("--before", "torch==9.1.0", "--with", f"{index.url.replace('//', f'//u:{a}@')}/{helper}"),
        *("--after-env", f"HF_TOKEN={b}", f"--before-env=SERVICE={c}"),
        *("--after-env", f"TORCH_HUB=https://u:{d}@example.org/?key={d}"),
        *("--set", f"api_key={e}", "--set", f"source=https://example.org/data?signature={f}"),
        *("--model", "model.py:model", "--model", "model.py:fails", "--task-filter", "vjp", *LIGHT),
    )
    options = {"cwd": tmp_path, "env": os.environ | {"INHERITED_PASSWORD": g}}
    done = tool("ab", *flags, "--rounds", 1, "--output", "ab.txt", **options)
    assert "| model | vjp |" in done.stdout and "ValueError: `<hidden>`" in done.stdout
    shown = [tool("report", "ab.json", "--format", name, cwd=tmp_path) for name in FORMATS]
    stored = [
        tmp_path / "ab.json",
        tmp_path / "ab.txt",
        *tmp_path.glob("cache/*/builds/*/build.json"),
    ]
    for text in (done.stdout, done.stderr, *(each.stdout for each in shown), tool("cache").stdout):
        assert_clean(text)
    for file in stored:
        assert_clean(file.read_text())
    assert "was not stored; give it again" in refusal(
        tool("ab", "--resume", "--output", "ab.txt", **options)
    )


FORMATS = ("html", "json", "csv", "benchstat", "bencher", "github-action-benchmark", "pytorch-v3")


def test_a_statement_that_holds_a_token_is_stored_without_it(tmp_path):
    setup = f"token = '{TOKENS[0]}'; url = 'https://u:{TOKENS[1]}@example.org'"
    flags = ("--setup", setup, "--stmt", f"len('hf_{TOKENS[2]}')", *LIGHT, "--num-iters", 1)
    done = tool("run", *flags, "--no-keep", "--output", tmp_path / "run.json")
    assert done.returncode == 0
    assert_clean(done.stdout + done.stderr + (tmp_path / "run.json").read_text())


def test_a_value_that_an_earlier_release_stored_is_not_shown_again(cli, tmp_path):
    data = json.loads((DATA / "format-2-paired.json").read_text())
    data["after"]["build"]["environment"] = {"HF_TOKEN": TOKENS[0], "SERVICE": TOKENS[1]}
    (tmp_path / "ab.json").write_text(json.dumps(data))
    for name in ("markdown", *FORMATS):
        assert_clean(cli("report", "ab.json", "--format", name).stdout)


@pytest.mark.parametrize(
    ("name", "value"),
    [("OMP_NUM_THREADS", "4"), ("ATEN_CPU_CAPABILITY", "default"), ("MY_FEATURE", "1")],
)
def test_a_setting_is_shown(name, value):
    assert privacy.shown_value(name, value) == value


@pytest.mark.parametrize("name", ["TORCH_HUB_PAT", "ROCKETCHAT_PASS", "PYTHONANYWHERE_PASS"])
def test_a_variable_that_begins_like_a_setting_is_neither_stored_nor_shown(name, monkeypatch):
    monkeypatch.setenv(name, "opensesame")
    assert variables.record_environment("salt")[name].value is None
    assert "opensesame" not in privacy.shown_value(name, "opensesame")


def test_a_key_that_a_getter_read_by_itself_is_masked_in_its_failure(tmp_path):
    (tmp_path / ".env").write_text(TOKENS[0])
    (tmp_path / "model.py").write_text("def model(device): int(open('.env').read())")
    done = tool("run", "--model", "model.py:model", *LIGHT, "--output", "run.json", cwd=tmp_path)
    assert "invalid literal for int()" in done.stdout
    assert_clean(done.stdout + done.stderr + (tmp_path / "run.json").read_text())


def test_a_secret_among_pytests_flags_is_not_stored():
    typed = ["--pytest-args", f"--api-token {TOKENS[0]} -k set --db-password={TOKENS[1]}"]
    stored = " ".join(word.stored for word in words_of(typed))
    assert stored == "--pytest-args --api-token=<hidden> -k set --db-password=<hidden>"
