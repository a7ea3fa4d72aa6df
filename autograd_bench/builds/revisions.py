"""`git:REV`: copies of the project in the current folder, at a revision and as it is now.

Each side runs in a copy of its own. So it reads its own data files, and nothing that the user does
to the working tree meanwhile can reach it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path

from autograd_bench.builds import store
from autograd_bench.builds.git import Git
from autograd_bench.engine.launch import Project
from autograd_bench.errors import InputError
from autograd_bench.plan.benchmarks import Benchmarks, is_a_test_file
from autograd_bench.units import listed

REVISION = "git:"
_COMPILED = (".so", ".pyd", ".dylib", ".dll")
_TO_COMPILE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".rs")
_LIST_UNTRACKED = ("ls-files", "--others", "--exclude-standard")


class Repository:
    """The repository around the current folder. Nothing here writes to its tree or history."""

    def __init__(self, name: str) -> None:
        try:
            top = Git(Path.cwd())("rev-parse", "--show-toplevel")
        except InputError as error:  # there may be one, which git does not trust
            raise InputError(f"{name} needs a git repository around this folder: {error}") from None
        self._tree = Path(top).resolve()
        self._git = Git(self._tree)
        if (self._tree / "torch" / "__init__.py").exists():
            raise InputError(
                f"{name} is for a project that depends on torch; for torch itself, keep the old "
                "build with `autograd-bench snapshot`"
            )

    def commit(self, name: str) -> str:
        """Return the hash of the commit that `git:REV` names."""
        revision = name.removeprefix(REVISION)
        asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if sha := self._git.attempt(*asked):
            return sha
        is_shallow = self._git("rev-parse", "--is-shallow-repository") == "true"
        hint = "; the clone is shallow, so fetch more of it" if is_shallow else ""
        raise InputError(f"git has no revision {revision!r} in {self._tree}{hint}")

    def subject(self, name: str) -> str:
        return self._git("log", "--max-count=1", "--format=%s", self.commit(name))

    def between(self, first: str, last: str) -> list[str]:
        """Return the names of the commits on the way, oldest first, without the ends."""
        good, bad = self.commit(first), self.commit(last)
        way = ("--first-parent", "--ancestry-path", "--reverse", "--abbrev-commit", "--abbrev=12")
        if not (commits := self._git("rev-list", *way, f"{good}..{bad}").split()):
            raise InputError("--bad has to descend from --good")
        return [REVISION + commit for commit in commits[:-1]]

    def working_tree(self) -> Project:
        """Copy the working tree as it is now."""

        def fill(copy: Path) -> list[str]:
            files = [*self._git.paths("ls-files"), *self._untracked_sources()]
            for file in files:
                is_a_submodule = (self._tree / file).is_dir()
                self._copy_or_link(file, copy, as_a_link=is_a_submodule)
            return files

        return self._copy_project("the working tree", fill, changed=[])

    def revision(self, name: str, benchmarks: Benchmarks | None = None) -> Project:
        """Copy the project as it was at `git:REV`, but with the working tree's benchmarks."""
        commit = self.commit(name)
        # `git diff` would refresh the index.
        differences = self._git.paths("diff-index", "--numstat", commit)
        changed = [line.split("\t", 2)[-1] for line in differences]
        edited = [
            file
            for file in (*changed, *self._untracked_sources())
            if benchmarks and benchmarks.are_defined_by(str(self._tree / file))
        ]
        changed = [file for file in changed if file not in edited]
        committed: dict[str, str] = {}

        def fill(copy: Path) -> list[str]:
            # Through an index of its own. `git archive` would obey export-ignore.
            git = Git(self._tree, {"GIT_INDEX_FILE": str(copy.with_name(".index-of-the-copy"))})
            git("read-tree", "--no-sparse-checkout", commit)
            git("checkout-index", "--all", f"--prefix={copy}/")
            files = self._git.paths("ls-tree", "-r", "--name-only", commit)
            for file in files:
                if file not in changed and _is_an_empty_folder(copy / file):  # a submodule
                    (copy / file).rmdir()
                    self._copy_or_link(file, copy, as_a_link=True)
            for number, file in enumerate(edited):
                own, place = copy.with_name(f".committed-{number}"), copy / file
                own.write_bytes(place.read_bytes() if place.is_file() else b"")
                committed[str(self._tree / file)] = str(own)
                # A file of tests that has been deleted stays, so that its rows show as removed.
                if (self._tree / file).exists() or not is_a_test_file(place):
                    place.unlink(missing_ok=True)
            # New code in one of the revision's packages is the change. Other new code, such as a
            # benchmark's helper, is for both sides.
            new = [file for file in (*changed, *self._untracked_sources()) if file.endswith(".py")]
            shared = [*edited, *(file for file in new if not _is_in_a_package(copy, file))]
            return [
                *files,
                *(file for file in shared if self._copy_or_link(file, copy, as_a_link=False)),
            ]

        state = f"commit {commit[:10]}"
        state += f" with the working tree's {listed(edited)}" if edited else ""
        return self._copy_project(state, fill, changed, committed)

    def _copy_project(
        self,
        state: str,
        fill: Callable[[Path], list[str]],
        changed: list[str],
        committed: dict[str, str] | None = None,
    ) -> Project:
        """Return a copy in a temporary folder, which goes when the project does."""
        scratch = store.for_this_command()
        copy = scratch / (self._tree.name or "project")
        try:
            copy.mkdir()
            files = fill(copy)
            self._redirect_links(files, copy)
            self._add_what_git_does_not_track(copy)
            here = copy / Path.cwd().resolve().relative_to(self._tree)
            here.mkdir(parents=True, exist_ok=True)
            sources = {
                file: hashlib.sha256((copy / file).read_bytes()).hexdigest()
                for file in sorted(files)
                if (copy / file).is_file() and not (copy / file).is_symlink()
            }
        except BaseException as error:
            shutil.rmtree(scratch, ignore_errors=True)
            if isinstance(error, OSError):
                raise InputError(f"cannot copy {state} to {scratch}: {error}") from None
            raise
        roots = list(dict.fromkeys(map(str, [here / "src", here, copy / "src", copy])))
        uncompiled = next((file for file in changed if file.endswith(_TO_COMPILE)), None)
        project = Project(
            str(self._tree),
            str(copy),
            str(here),
            roots,
            state,
            sources,
            changed,
            uncompiled,
            committed,
        )
        weakref.finalize(project, shutil.rmtree, scratch, ignore_errors=True)
        return project

    def _untracked_sources(self) -> list[str]:
        untracked = self._git.paths(*_LIST_UNTRACKED)
        return [file for file in untracked if file.endswith(".py") and "-packages/" not in file]

    def _copy_or_link(self, file: str, copy: Path, as_a_link: bool) -> bool:
        """Add a working-tree file unless the copy has that path, and tell whether it did."""
        source, target = self._tree / file, copy / file
        is_behind_a_link = any((copy / part).is_symlink() for part in Path(file).parents)
        if is_behind_a_link or os.path.lexists(target) or not os.path.lexists(source):
            return False
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):  # the revision has a file of that name
            return False
        if as_a_link and not source.is_symlink():
            target.symlink_to(source)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
        return True

    def _add_what_git_does_not_track(self, copy: Path) -> None:
        """Add data, what an install has generated, and the project's neighbours, for both sides."""
        untracked = self._git.paths(*_LIST_UNTRACKED)
        ignored = self._git.paths(*_LIST_UNTRACKED, "--ignored", "--directory")
        files = [*ignored, *(file for file in untracked if not file.endswith(".py"))]
        for file in (file.rstrip("/") for file in files if "__pycache__" not in file):
            if self._copy_or_link(file, copy, as_a_link=not file.endswith((".py", *_COMPILED))):
                self._redirect_links([file], copy)
        with contextlib.suppress(OSError):
            for neighbour in self._tree.parent.iterdir():
                if not os.path.lexists(copy.with_name(neighbour.name)):
                    copy.with_name(neighbour.name).symlink_to(neighbour)

    def _redirect_links(self, files: Iterable[str], copy: Path) -> None:
        """Make each link that leaves the repository lead where it does from the working tree."""
        for file in files:
            if (link := copy / file).is_symlink():
                target = Path(os.path.normpath((self._tree / file).parent / os.readlink(link)))
                if not target.is_relative_to(self._tree):
                    link.unlink()
                    link.symlink_to(target)


def _is_an_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and not os.listdir(path)


def _is_in_a_package(copy: Path, file: str) -> bool:
    return any((copy / part / "__init__.py").exists() for part in Path(file).parents[:-1])
