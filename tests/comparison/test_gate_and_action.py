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
COMMENT_LIMIT = 65_536


@pytest.mark.parametrize(
    ("after", "objection"),
    [
        (steady("a", 1.0), None),
        (steady("a", 0.5), None),
        (steady("a", 1.1), "a vjp: slower (speedup 0.909x)"),
        (result("a", status="crashed", message="SIGSEGV"), "a vjp: broken (crashed: SIGSEGV)"),
        (steady("b", 1.0), "there was no row to compare"),
        (result("a", [9.0]), "no row had rounds enough for an interval"),
    ],
)
def test_the_gate_names_what_tripped_it(cli, tmp_path, after, objection):
    save(run(steady("a", 1.0)), tmp_path / "before.txt")
    save(run(after), tmp_path / "after.txt")
    done = cli("compare", *GATE, "--budget", 0)
    assert done.returncode == bool(objection)
    assert done.stderr.startswith(f"gate failed: {objection}" if objection else "gate passed\n")
    assert done.stdout == cli("compare", "--budget", 0).stdout


def test_a_gate_on_times_names_the_row_that_has_none(cli, tmp_path):
    save(run(steady("a", 1.0)), tmp_path / "before.txt")
    save(run(result("a", status="failed", message="KeyError")), tmp_path / "after.txt")
    done = cli("compare", "--fail-on", "slower")
    assert (done.returncode, "a vjp: broken (failed: KeyError)" in done.stderr) == (1, True)


def test_a_gate_on_classic_tables_cannot_pass(cli, tmp_path):
    for name, seconds in (("before", 1.0), ("after", 2.0)):
        save(run(steady("a", seconds)), tmp_path / f"{name}.txt").with_suffix(".json").unlink()
    done = cli("compare", *GATE)
    assert done.returncode == 1
    assert "a classic table gives no verdicts" in done.stderr


def test_the_gate_takes_any_verdict_and_nothing_else(cli, tmp_path):
    save(paired_run({"a": [0.3, -0.3, 0.2, -0.2, 0.0]}), tmp_path / "ab.json")
    done = cli("compare", "ab.json", *GATE)
    assert done.returncode == 0
    assert done.stderr == "gate passed; but it could not judge 1 unsure of 1 row\n"
    assert cli("compare", "ab.json", "--fail-on", "unsure").returncode == 1
    assert "did you mean slower?" in refusal(cli("ab", "--fail-on", "slow"))
    assert "names no verdict" in refusal(cli("ab", "--fail-on", ""))


def test_a_gate_that_passes_names_the_bad_rows_that_it_let_through(cli, tmp_path):
    save(run(steady("a", 1.0), steady("b", 1.0)), tmp_path / "before.txt")
    save(
        run(steady("a", 1.0), result("b", status="failed", message="Error")), tmp_path / "after.txt"
    )
    done = cli("compare", "--fail-on", "slower", "--budget", 0)
    assert (done.returncode, done.stderr) == (
        0,
        "gate passed; but --fail-on lets 1 broken through\n",
    )


def table_of(same, slower, name="model"):
    times = [1.0] * same + [2.0] * slower
    before = run(*(steady(f"{name}{index}", 1.0) for index in range(len(times))))
    after = run(*(steady(f"{name}{index}", time) for index, time in enumerate(times)))
    return as_markdown(saved_times.comparison(before, after, 0.02))


def test_unchanged_rows_are_folded_into_a_table_of_their_own():
    html = MarkdownIt("commonmark").enable("table").render(table_of(same=2, slower=1))
    shown, folded = html.split("<details>")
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
    assert "### `@other`: failed" in comments[151]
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
    assert os.path.exists((tmp_path / "output").read_text().strip().removeprefix("samples="))


def test_a_token_that_cannot_write_costs_the_comment_alone(action, tmp_path):
    step, comments = action
    done = step(token="reader", arguments="'unclosed")
    assert (done.returncode, len(comments)) == (2, 150)
    assert "::warning::" in done.stdout and "403" in done.stdout
    assert "### speed: failed" in (tmp_path / "summary.md").read_text()
