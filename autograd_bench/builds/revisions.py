"""`git:REV`: a copy of the project in the current folder, as it was at a revision."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

from autograd_bench.builds.git import Git
from autograd_bench.engine.launch import Project
from autograd_bench.errors import InputError

REVISION = "git:"
_COMPILED = (".so", ".pyd", ".dylib", ".dll")
_TO_COMPILE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs")


class Repository:
    """The one around the current folder. Nothing here writes to its tree, index or history."""

    def __init__(self, name: str) -> None:
        top = Git(Path.cwd()).attempt("rev-parse", "--show-toplevel")
        if not top:
            raise InputError(f"{name} needs a git repository, and the current folder is in none")
        self._tree = Path(top).resolve()
        self._git = Git(self._tree)
        if (self._tree / "torch" / "__init__.py").exists():
            raise InputError(
                f"{name} is for a project that depends on torch; for torch itself, keep the old "
                "build with `autograd-bench snapshot`"
            )

    def commit(self, name: str) -> str:
        revision = name.removeprefix(REVISION)
        asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if found := self._git.attempt(*asked):
            return found
        is_shallow = self._git("rev-parse", "--is-shallow-repository") == "true"
        hint = "; the clone is shallow, so fetch more of it" if is_shallow else ""
        raise InputError(f"git has no revision {revision!r} in {self._tree}{hint}")

    def subject(self, name: str) -> str:
        return self._git("log", "--max-count=1", "--format=%s", self.commit(name))

    def between(self, first: str, last: str) -> list[str]:
        """The names of the commits on the way, oldest first, without the ends."""
        good, bad = self.commit(first), self.commit(last)
        way = ("--first-parent", "--ancestry-path", "--reverse", "--abbrev-commit", "--abbrev=12")
        if not (commits := self._git("rev-list", *way, f"{good}..{bad}").split()):
            raise InputError("--bad has to descend from --good")
        return [REVISION + commit for commit in commits[:-1]]

    def working_tree(self) -> Project:
        return self._project(self._tree, "the working tree", self._listed("ls-files"))

    def revision(self, name: str) -> Project:
        """In a temporary folder, which goes when the project does."""
        commit, scratch = self.commit(name), Path(tempfile.mkdtemp(prefix="autograd-bench-"))
        copy = scratch.resolve() / "project"
        try:
            # Through an index of its own. `git archive` would obey export-ignore.
            git = Git(self._tree, {"GIT_INDEX_FILE": str(scratch / "index")})
            git("read-tree", "--no-sparse-checkout", commit)
            git("checkout-index", "--all", f"--prefix={copy}/")
            self._add_generated_files(name, commit, copy)
            files = self._listed("ls-tree", "-r", "--name-only", commit)
            project = self._project(copy, f"commit {commit[:10]}", files)
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        weakref.finalize(project, shutil.rmtree, scratch, ignore_errors=True)
        return project

    def _add_generated_files(self, name: str, commit: str, copy: Path) -> None:
        """Those that an install leaves in a package, such as `_version.py` or an extension."""
        ignored = self._listed(
            "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"
        )
        generated = [
            file
            for file in ignored
            if file.endswith((".py", *_COMPILED))
            and (copy / file).with_name("__init__.py").exists()
            and not (copy / file).exists()
        ]
        compiled = [file for file in generated if file.endswith(_COMPILED)]
        # `git diff` would refresh the index.
        changed = self._listed("diff-index", "--numstat", commit) if compiled else []
        if sources := [line.split("\t")[-1] for line in changed if line.endswith(_TO_COMPILE)]:
            raise InputError(
                f"{sources[0]} differs at {name}, which would still run the working tree's "
                f"{compiled[0]}; build each side in an environment of its own, and name those"
            )
        for file in generated:
            shutil.copy2(self._tree / file, copy / file)

    def _listed(self, command: str, *arguments: str) -> list[str]:
        return list(map(os.fsdecode, self._git.raw(command, "-z", *arguments).split(b"\0")[:-1]))

    def _project(self, copy: Path, state: str, files: Iterable[str]) -> Project:
        here = copy / Path.cwd().resolve().relative_to(self._tree)
        roots = dict.fromkeys(map(str, [here / "src", here, copy / "src", copy]))
        sources = {
            file: hashlib.sha256((copy / file).read_bytes()).hexdigest()
            for file in sorted(files)
            if file.endswith(".py") and (copy / file).is_file()
        }
        return Project(str(self._tree), str(copy), list(roots), state, sources)
