"""The gate, the table's fit in a comment, and the GitHub Action's script."""

import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from commands import LIGHT, ROOT, USER_MODELS, execute, refusal
from factories import paired_run, result, run, save, steady
from markdown_it import MarkdownIt

from autograd_bench.comparison import saved_times
from autograd_bench.comparison.table import as_markdown

GATE = ("--fail-on", "slower,broken,differs")
CRASH = {"status": "crashed", "message": "SIGSEGV"}
COMMENT_LIMIT = 65_536


@pytest.mark.parametrize(
    ("after", "status", "line"),
    [
        (steady("a", 1.0), 0, "gate passed"),
        (steady("a", 0.5), 0, "gate passed"),
        (steady("a", 1.1), 1, "gate failed: a vjp: slower (speedup 0.909x)"),
        (result("a", **CRASH), 1, "gate failed: a vjp: broken (crashed: SIGSEGV)"),
        (steady("b", 1.0), 1, "gate failed: there was no row to compare"),
        (result("a", [9.0]), 3, "gate not cleared for a vjp: it has no interval (too few rounds"),
        (result("a", status=None), 3, "gate not cleared for a vjp: not reached after; finish the"),
        (steady("a", 1.0, size="tiny"), 3, "gate not cleared for a vjp: size small before, tiny"),
    ],
)
def test_the_gates_last_line_names_the_row_and_the_reason(cli, tmp_path, after, status, line):
    save(run(steady("a", 1.0)), tmp_path / "before.txt")
    save(run(after), tmp_path / "after.txt")
    command = ("compare", "before.json", "after.json", "--budget", 0)
    done = cli(*command, *GATE)
    assert (done.returncode, done.stderr.splitlines()[-1][: len(line)]) == (status, line)
    assert done.stdout == cli(*command).stdout


def test_a_gate_on_classic_tables_cannot_pass(cli, tmp_path):
    for name, seconds in (("before", 1.0), ("after", 2.0)):
        save(run(steady("a", seconds)), tmp_path / f"{name}.txt").with_suffix(".json").unlink()
    done = cli("compare", *GATE)
    assert done.returncode == 3
    assert "a classic table gives no verdicts; keep the .json" in done.stderr


@pytest.mark.parametrize(
    ("flags", "status"),
    [((), 3), (("--tolerance", 20), 0), (("--threshold", 15), 0), (("--tolerance", 1), 3)],
)
def test_an_unsure_row_passes_only_if_its_interval_rules_out_the_tolerance(
    cli, tmp_path, flags, status
):
    save(paired_run({"a": [0.03, -0.05, 0.02, -0.06, 0.0, -0.04]}), tmp_path / "ab.json")
    done = cli("compare", "ab.json", "--fail-on", "slower", *flags)
    assert done.returncode == status
    advice = "its interval allows a slowdown of 1.%; more time may clear it"
    assert bool(re.search(advice, done.stderr)) == bool(status)


def test_the_gate_takes_any_verdict_and_nothing_else(cli, tmp_path):
    save(paired_run({"a": [0.3, -0.3, 0.2, -0.2, 0.0]}), tmp_path / "ab.json")
    assert cli("compare", "ab.json", "--fail-on", "broken").returncode == 0
    assert cli("compare", "ab.json", "--fail-on", "unsure").returncode == 1
    assert "did you mean slower?" in refusal(cli("ab", "--fail-on", "slow"))
    assert "names no verdict" in refusal(cli("ab", "--fail-on", ""))


@pytest.mark.parametrize(
    ("verdicts", "status", "words"),
    [
        ("slower", 1, "gate failed: b vjp: broken"),
        ("differs", 1, "gate failed: b vjp: broken"),
    ],
)
def test_a_call_that_never_ends_does_not_pass_for_no_slower(cli, tmp_path, verdicts, status, words):
    save(run(steady("a", 1.0), steady("b", 1.0)), tmp_path / "before.txt")
    stuck = result("b", status="timeout", message="still running")
    save(run(steady("a", 1.0), stuck), tmp_path / "after.txt")
    done = cli("compare", "--fail-on", verdicts, "--budget", 0)
    assert (done.returncode, words in done.stderr) == (status, True)


def table_of(same, slower, name="model"):
    times = [1.0] * same + [2.0] * slower
    before = run(*(steady(f"{name}{index}", 1.0) for index in range(len(times))))
    after = run(*(steady(f"{name}{index}", time) for index, time in enumerate(times)))
    return as_markdown(saved_times.comparison(before, after, 0.02))


def test_unchanged_rows_are_folded_into_a_table_of_their_own():
    html = MarkdownIt("commonmark").enable("table").render(table_of(same=2, slower=1))
    shown, folded = html.split("<details>", 1)
    assert (shown.count("<td>model"), folded.count("<td>model")) == (1, 2)


def test_very_many_unchanged_rows_are_summed_up_in_a_line():
    text = table_of(same=1500, slower=20)
    assert (text.count("| **slower** |"), text.count("| same |")) == (20, 0)
    assert "The same: 1,500 rows, from 1.000x to 1.000x" in text


@pytest.mark.parametrize(
    ("same", "slower", "name"),
    [(20, 1500, "模型"), (3, 30, "m" * 5000)],
    ids=["many slower", "long names"],
)
def test_a_table_fits_a_comment_and_accounts_for_every_row(same, slower, name):
    text = table_of(same, slower, name)
    assert COMMENT_LIMIT - 7000 < len(text.encode()) < COMMENT_LIMIT - 1000
    (notice,) = re.findall(r"\*\*Left out.*", text)
    left_out = {verdict: int(number) for number, verdict in re.findall(r"(\d+) (\w+)", notice)}
    assert text.count("| **slower** |") + left_out.get("slower", 0) == slower
    assert text.count("| same |") + left_out["same"] == same
    assert "slower" not in left_out or left_out["same"] == same


class GitHub(BaseHTTPRequestHandler):
    """The comments of pull request 7, which only one token may change."""

    def do_GET(self):
        address = urlsplit(self.path)
        assert address.path == "/repos/owner/project/issues/7/comments"
        page, size = (int(parse_qs(address.query)[key][0]) for key in ("page", "per_page"))
        comments = [
            {"id": id_, "body": body, "user": {"login": "other" if id_ < 150 else "an-app[bot]"}}
            for id_, body in enumerate(self.server.comments)
        ]
        self.reply(200, comments[(page - 1) * size : page * size])

    def do_POST(self):
        if self.path == "/graphql":
            self.rfile.read(int(self.headers["Content-Length"]))
            return self.reply(200, {"data": {"viewer": {"login": "an-app"}}})
        assert self.path == "/repos/owner/project/issues/7/comments"
        return self.write(len(self.server.comments))

    def do_PATCH(self):
        self.write(int(self.path.removeprefix("/repos/owner/project/issues/comments/")))

    def write(self, index):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        if self.headers["Authorization"] != "Bearer writer":
            return self.reply(403, {})
        self.server.comments[index : index + 1] = [body]
        return self.reply(200, {})

    def reply(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def action(tmp_path):
    server = HTTPServer(("127.0.0.1", 0), GitHub)
    server.comments = ["looks good"] * 150
    threading.Thread(target=server.serve_forever, daemon=True).start()
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))

    def step(**inputs):
        inputs = {
            "before": "absent",
            "after": sys.prefix,
            "arguments": "",
            "token": "writer",
        } | inputs
        inputs = {"fail_on": "slower,broken,differs", "name": "speed"} | inputs
        environment = {
            **{f"INPUT_{name.upper()}": value for name, value in inputs.items()},
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_GRAPHQL_URL": f"http://127.0.0.1:{server.server_port}/graphql",
            "GITHUB_REPOSITORY": "owner/project",
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
            "GITHUB_OUTPUT": str(tmp_path / "output"),
            "RUNNER_TEMP": str(tmp_path),
            "PYTHONPATH": str(ROOT),
            "no_proxy": "127.0.0.1",
        }
        return execute([sys.executable, "action/pull_request.py"], env=os.environ | environment)

    yield step, server.comments
    server.shutdown()
    server.server_close()


def test_the_action_gates_and_keeps_one_comment_for_each_name(action, tmp_path):
    step, comments = action
    assert step().returncode == step(name="@other").returncode == 2
    assert "### `@other`: could not be run" in comments[151]
    comments.append(f"> {comments[150]}")
    comments[0] = comments[150]  # somebody else's, with our marker

    sides = "--before-env SIDE=before --after-env SIDE=after --num-iters 0 --task-filter vjp"
    sides += " --after-env HF_TOKEN=hunter2hunter2"
    model = f"--model '{USER_MODELS / 'two_sided.py'}:crashes_after'"
    done = step(before=sys.prefix, arguments=" ".join([sides, model, *LIGHT]))
    assert done.returncode == 1
    assert "gate failed: crashes_after vjp: broken" in done.stderr
    assert [index for index, body in enumerate(comments) if "**broken**" in body] == [150]
    assert len(comments) == 153 and "hunter2" not in comments[150] + done.stdout + done.stderr
    assert "**broken**" in (tmp_path / "summary.md").read_text()
    *_, status, samples = (tmp_path / "output").read_text().splitlines()
    assert status == "status=1" and os.path.exists(samples.removeprefix("samples="))
    assert "### speed: failed" in comments[150]


def test_the_action_tells_a_gate_that_was_not_cleared_from_one_that_failed(action, tmp_path):
    step, comments = action
    flags = ("--stmt", "1", "--num-iters", "0", "--after-env", "SIDE=after", *LIGHT)
    assert step(before=sys.prefix, arguments=" ".join(flags)).returncode == 3
    assert "### speed: not cleared" in comments[150]
    assert "status=3" in (tmp_path / "output").read_text()


@pytest.mark.parametrize("needs_the_variable", [False, True])
def test_the_actions_python_gets_its_library_only_where_it_lacks_it(tmp_path, needs_the_variable):
    (python := tmp_path / "python" / "bin" / "python").parent.mkdir(parents=True)
    python.write_text(
        "#!/bin/sh\n"
        + f'[ "$LD_LIBRARY_PATH" = "/own:{tmp_path}/python/lib" ] || exit 127\n'
        * needs_the_variable
        + '[ "$1" = -c ] || { mkdir -p "$3/bin"; ln -s /bin/true "$3/bin/pip"; }\n'
    )
    python.chmod(0o755)
    script = re.search(r"run: \|\n((?: {8}.*\n)+)", (ROOT / "action.yml").read_text())[1]
    (output := tmp_path / "output").touch()
    variables = {"PYTHON": python, "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": output}
    done = execute(
        ["bash", "-ec", script], env=os.environ | variables | {"LD_LIBRARY_PATH": "/own"}
    )
    assert done.returncode == 0
    assert output.read_text() == f"libraries=/own:{tmp_path}/python/lib\n" * needs_the_variable


def test_a_token_that_cannot_write_costs_the_comment_alone(action, tmp_path):
    step, comments = action
    done = step(token="reader", arguments="'unclosed")
    assert (done.returncode, len(comments)) == (2, 150)
    assert "::warning::" in done.stdout and "403" in done.stdout
    assert "### speed: could not be run" in (tmp_path / "summary.md").read_text()
