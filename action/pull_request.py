"""The GitHub Action's step: runs `ab`, writes the job summary, and keeps one comment up to date."""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from autograd_bench.comparison.gate import NOT_CLEARED, TRIPPED
from autograd_bench.markdown import literal

_COMMENTS_A_PAGE = 100
_LONGEST_NAME = 200
_SECONDS_FOR_A_REQUEST = 60
_THE_JOBS_LOGIN = "github-actions[bot]"
_OUTCOMES = {
    0: "passed",
    TRIPPED: "failed; the job's log says why",
    NOT_CLEARED: "not cleared: no bad verdict, but none ruled out either; the job's log says why",
}


def main(environment: Mapping[str, str]) -> int:
    name = environment["INPUT_NAME"][:_LONGEST_NAME]
    samples = Path(tempfile.mkdtemp(dir=environment["RUNNER_TEMP"]), "ab.json")
    status, table = _compare(environment, samples)
    outcome = _OUTCOMES.get(status, "could not be run; the job's log says why")
    text = f"### {literal(name)}: {outcome}\n\n{table}"
    print(text, flush=True)
    _append(environment["GITHUB_STEP_SUMMARY"], text)
    _append(environment["GITHUB_OUTPUT"], f"status={status}")
    if samples.exists():
        _append(environment["GITHUB_OUTPUT"], f"samples={samples}")

    event = json.loads(Path(environment["GITHUB_EVENT_PATH"]).read_text(encoding="utf-8"))
    if environment["INPUT_TOKEN"] and "pull_request" in event:
        try:
            _keep_comment(environment, event["pull_request"]["number"], name, text)
        except (OSError, ValueError) as error:
            # A fork's token cannot write, which must not fail a change that passed.
            print(f"::warning::the table is in the job summary, but not in a comment: {error}")
    return status


def _compare(environment: Mapping[str, str], samples: Path) -> tuple[int, str]:
    try:
        flags = shlex.split(environment["INPUT_ARGUMENTS"])
    except ValueError as error:
        print(f"error: the input `arguments`: {error}", file=sys.stderr)
        return 2, ""
    flags += [f"--{side}={environment[f'INPUT_{side.upper()}']}" for side in ("before", "after")]
    flags += [f"--output={samples}", "--format=markdown", "--explain"]
    if environment["INPUT_FAIL_ON"]:
        flags.append(f"--fail-on={environment['INPUT_FAIL_ON']}")
    done = subprocess.run(
        [sys.executable, "-m", "autograd_bench", "ab", *flags],
        stdout=subprocess.PIPE,
        encoding="utf-8",
        # The builds and the models have no use for the token.
        env={key: value for key, value in environment.items() if key != "INPUT_TOKEN"},
    )
    return done.returncode, done.stdout


def _append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(text + "\n")


def _request(environment: Mapping[str, str], method: str, url: str, content: object = None) -> Any:
    call = urllib.request.Request(
        url,
        data=None if content is None else json.dumps(content).encode(),
        headers={
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {environment['INPUT_TOKEN']}",
            "Content-Type": "application/json",
        },
        method=method,
    )
    with urllib.request.urlopen(call, timeout=_SECONDS_FOR_A_REQUEST) as response:
        return json.load(response)


def _own_login(environment: Mapping[str, str]) -> str:
    """Return the token's own login.

    It asks GraphQL, since the REST API's /user refuses a job's or an app's token.
    """
    try:
        query = {"query": "{ viewer { login } }"}
        reply = _request(environment, "POST", environment["GITHUB_GRAPHQL_URL"], query)
        return str(reply["data"]["viewer"]["login"])
    except (OSError, KeyError, TypeError):
        return _THE_JOBS_LOGIN


def _is_by(comment: Any, login: str) -> bool:
    """Tell whether a comment was written under this login.

    An app's login may come without the suffix that its comments have.
    """
    return (comment.get("user") or {}).get("login") in (login, f"{login}[bot]")


def _keep_comment(environment: Mapping[str, str], number: int, name: str, text: str) -> None:
    def request(method: str, path: str, content: object = None) -> Any:
        url = f"{environment['GITHUB_API_URL']}/repos/{environment['GITHUB_REPOSITORY']}/{path}"
        return _request(environment, method, url, content)

    login = _own_login(environment)
    marker = f"<!-- autograd-bench {hashlib.sha256(name.encode()).hexdigest()[:12]} -->"
    content = {"body": f"{marker}\n{text}"}
    for page in count(1):
        comments = request(
            "GET", f"issues/{number}/comments?per_page={_COMMENTS_A_PAGE}&page={page}"
        )
        for comment in comments:
            if comment["body"].startswith(marker) and _is_by(comment, login):
                request("PATCH", f"issues/comments/{comment['id']}", content)
                return
        if len(comments) < _COMMENTS_A_PAGE:
            break
    request("POST", f"issues/{number}/comments", content)


if __name__ == "__main__":
    sys.exit(main(os.environ))
