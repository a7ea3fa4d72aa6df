"""Borrows the user's checkout to build other commits in, and gives it back as it was."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
import psutil

from autograd_bench.bisection import build_command
from autograd_bench.bisection.state import Candidate
from autograd_bench.builds.git import Git, uninterrupted
from autograd_bench.errors import InputError, trying_to
from autograd_bench.output import console
from autograd_bench.results.writing import replace_atomically

_CAREFULLY = ("--no-overwrite-ignore", "--no-recurse-submodules")


@dataclass
class _SavedState:
    """The checkout's state before a search, saved so that it can be restored after a SIGKILL."""

    branch: str | None
    head: str
    visited: list[str]
    processes: dict[str, float]
    """The id and start time of the search's process and of its build's process."""


class Checkout:
    def __init__(self, folder: Path) -> None:
        self._build_folder = folder
        self.git = Git(Path(Git(folder)("rev-parse", "--show-toplevel")))
        self._git_folder = Path(self.git("rev-parse", "--absolute-git-dir"))
        self.store = self._git_folder / "autograd-bench"
        """The folder of the search's files, out of reach of a build command's `git clean`."""
        self._state_file = self.store / "loan.json"

    def __enter__(self) -> Checkout:
        self._restore_after_a_killed_search()
        # PyTorch's own settings hide the changes within most of its submodules.
        tracked = "--untracked-files=no", "--ignore-submodules=untracked"
        if changed := self.git("status", "--porcelain", *tracked).splitlines():
            raise InputError(
                f"{self.git.folder} has uncommitted changes, as in {changed[0][2:].strip()}; "
                "commit or stash them"
            )
        if (self._git_folder / "BISECT_START").exists():
            raise InputError(f"{self.git.folder} is in a git bisect; end it with git bisect reset")
        branch = self.git("branch", "--show-current") or None
        self._saved = _SavedState(branch, self.commit("HEAD").key, [], {})
        with trying_to(f"write {self.store}"):
            self.store.mkdir(exist_ok=True)
        self._save_state(os.getpid())
        return self

    def __exit__(self, *_: object) -> None:
        self._restore(self._saved)

    def commit(self, revision: str) -> Candidate:
        """Look up a revision, or refuse it if the checkout has no such commit."""
        sha = self.git.attempt("rev-parse", "--verify", "--end-of-options", revision)
        shown = sha and self.git.attempt("rev-list", "-1", "--format=%s", f"{sha}^{{commit}}")
        if not shown:
            raise InputError(f"{self.git.folder} has no commit {revision!r}")
        heading, _, subject = shown.partition("\n")
        return Candidate(heading.removeprefix("commit "), subject)

    def tracks(self, file: Path) -> bool:
        return bool(self.git.attempt("--literal-pathspecs", "ls-files", "--", str(file.resolve())))

    def build(self, commit: Candidate, command: str, log: Path) -> int:
        """Check out a commit, run the build command there, and return its exit status."""
        if remark := self._set_changes_aside():
            console.note(remark)
        self._saved.visited.append(commit.key)
        self._save_state()
        self._move_aside_what_is_in_the_way(commit)
        self.git("switch", *_CAREFULLY, "--detach", commit.key)
        self.git.attempt("submodule", "update", "--recursive")
        status = build_command.run(command, self._build_folder, log, self._save_state)
        self.require_at(commit)
        lines = (self.git.attempt("submodule", "status", "--recursive") or "").splitlines()
        if not status and (stale := [line.split()[1] for line in lines if line[0] in "+U"]):
            raise InputError(
                f"the submodule {stale[0]} could not be brought to the state of {commit}; fetch "
                "its history, and run this again"
            )
        return status

    def _move_aside_what_is_in_the_way(self, commit: Candidate) -> None:
        """Save the untracked files that the commit tracks, such as one that a build now makes."""
        added = ("diff-tree", "-r", "--name-only", "--diff-filter=A", "HEAD", commit.key)
        folder = self.store / f"untracked-{time.time_ns()}"
        for name in self.git.paths(*added):
            if (file := self.git.folder / name).is_file() or file.is_symlink():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, folder / name)
                console.note(f"{commit.short} tracks {name}; the untracked one is now in {folder}")

    def require_at(self, commit: Candidate) -> None:
        """Refuse to go on if something has moved the checkout away from this commit."""
        if self.commit("HEAD") != commit:
            raise InputError(f"something moved the checkout away from {commit}; run this again")

    def _save_state(self, pid: int | None = None) -> None:
        """Write down how to restore the checkout, adding a process that works in it."""
        if pid:
            with contextlib.suppress(psutil.Error):
                self._saved.processes[str(pid)] = psutil.Process(pid).create_time()
        replace_atomically(self._state_file, json.dumps(vars(self._saved)))

    def _restore_after_a_killed_search(self) -> None:
        """Undo what a killed search left, unless the user has moved on. Refuse if it runs."""
        try:
            saved = msgspec.json.decode(self._state_file.read_bytes(), type=_SavedState)
        except (OSError, msgspec.DecodeError):
            return
        for pid, born in saved.processes.items():
            with contextlib.suppress(psutil.Error, ValueError):
                process = psutil.Process(int(pid))
                if abs(process.create_time() - born) < 2 and process.status() != "zombie":
                    raise InputError(f"another search or its build still runs, as process {pid}")
        # Or the user has come back by hand, and may have moved on.
        is_away = not self.git("branch", "--show-current")
        if not (is_away and self.commit("HEAD").key in saved.visited):
            saved.visited.clear()
        self._restore(saved)

    def _restore(self, saved: _SavedState) -> None:
        """End git's bisection, and put the checkout back on the user's branch."""
        with uninterrupted():
            if self.git.attempt("rev-parse", "--verify", "BISECT_HEAD"):
                self.git("bisect", "reset")
            remarks = self._return_to_the_branch(saved) if saved.visited else []
            self._state_file.unlink(missing_ok=True)
        # Last, since the terminal may be gone.
        for remark in filter(None, remarks):
            console.note(remark)

    def _return_to_the_branch(self, saved: _SavedState) -> list[str | None]:
        remarks, last = [self._set_changes_aside()], self.commit("HEAD")
        if last.key not in (*saved.visited, saved.head):
            remarks.append(f"the checkout had been moved to {last}")
        # Only a file that a build made can be in the way of one that was tracked here.
        switch, home = ("switch", "--force", "--no-recurse-submodules"), saved.branch
        if not home or self.git.attempt(*switch, "--no-guess", "--", home) is None:
            home = saved.head[:12]
            self.git(*switch, "--detach", saved.head)
        self.git.attempt("submodule", "update", "--recursive", "--no-fetch")
        return [*remarks, f"back on {home}, which needs a rebuild"]

    def _set_changes_aside(self) -> str | None:
        """Save and undo changes to tracked files.

        A build may have made them, but so may the user.
        """
        patch = self.git.raw(
            "diff-index", "--patch", "--binary", "--ignore-submodules", "HEAD", "--"
        )
        if not patch:
            return None
        file = self.store / f"changes-{time.time_ns()}.patch"
        replace_atomically(file, patch)
        self.git("reset", "--hard", "--no-recurse-submodules")
        return f"tracked files changed during the search; the changes are in {file}"
