"""A project's pytest benchmarks: which files define them, and how a filter picks among them."""

from __future__ import annotations

import glob
import os
import shlex
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Iterator, Sequence

from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError
from autograd_bench.privacy import HIDDEN, names_a_secret, without_secrets

# What pytest itself reads, by its defaults.
_TEST_FILES = ("test_*.py", "*_test.py")
_SETTINGS = ("conftest.py", "pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_MARKS_OF_A_PROJECT = (".git", "pyproject.toml", "setup.py", "__init__.py", "../__init__.py")


@dataclass(frozen=True)
class Benchmarks:
    """The tests that `--pytest` and `--pytest-args` name. Every side runs the same files."""

    paths: Sequence[str]
    """Absolute paths of files or folders. A file's may go on to name a test, after `::`."""
    arguments: Sequence[str]
    own_folders: Sequence[str]
    """Those of the paths that are folders of benchmarks alone, and so hold none of the library."""

    @classmethod
    def from_flags(cls, paths: Sequence[str], arguments: str) -> Benchmarks:
        """Parse the two flags, and refuse a path that does not exist."""
        try:
            words = shlex.split(arguments)
        except ValueError as error:
            raise InputError(f"--pytest-args cannot be split into words: {error}") from None
        resolved = []
        for place, colons, test in (path.partition("::") for path in dict.fromkeys(paths)):
            if not os.path.exists(os.path.expanduser(place)):
                raise InputError(f"--pytest names {place!r}, which does not exist")
            resolved.append(os.path.realpath(os.path.expanduser(place)) + colons + test)
        return cls(resolved, words, list(filter(_is_a_folder_of_its_own, resolved)))

    def without_secrets(self) -> Benchmarks:
        """Return a copy whose arguments may be stored."""

        def is_secret(flag: str) -> bool:
            return flag.startswith("--") and names_a_secret(flag[2:].replace("-", "_"))

        words = []
        for earlier, word in zip(["", *self.arguments], self.arguments):
            flag, equals, _ = word.partition("=")
            if equals and is_secret(flag):
                word = f"{flag}={HIDDEN}>"
            elif is_secret(earlier) and "=" not in earlier and not word.startswith("-"):
                word = f"{HIDDEN}>"
            words.append(without_secrets(word))
        return replace(self, arguments=words)

    @cached_property
    def places(self) -> list[Path]:
        """The files and folders that the paths name."""
        return [Path(path.partition("::")[0]) for path in self.paths]

    def are_defined_by(self, file: str) -> bool:
        """Tell whether a file, by its real path, is the benchmarks' own and not the library's."""
        path = Path(file)
        if path.name in _SETTINGS and any(path.parent in place.parents for place in self.places):
            return True
        if path.name in _SETTINGS or is_a_test_file(path):
            return any(place in (path, *path.parents) for place in self.places)
        is_in_own_folder = file.startswith(tuple(folder + os.sep for folder in self.own_folders))
        return is_in_own_folder or (path.suffix == ".py" and path in self.places)

    def digest(self, node_id: str) -> str:
        """Return a hash of the code and flags that define one test, or all of them for `*`."""
        own = Path(node_id.partition("::")[0]).name
        files = (f for f in self._sources if own in ("*", f.name) or not is_a_test_file(f))
        hashes = [_hash_of(file, file.stat().st_ctime_ns) for file in files]
        return short_hash([*self.arguments, *hashes])

    @cached_property
    def _sources(self) -> list[Path]:
        above = {folder / "conftest.py" for place in self.places for folder in place.parents}
        files = {*above, *self.places, *(f for p in self.places for f in _python_files_in(p))}
        return sorted(file for file in files if file.is_file() and self.are_defined_by(str(file)))


def is_a_test_file(path: Path) -> bool:
    return any(fnmatchcase(path.name, pattern) for pattern in _TEST_FILES)


def _is_a_folder_of_its_own(path: str) -> bool:
    """Tell whether a path is a folder that is no project's root, package or part of one."""
    folder, here = Path(path), Path.cwd().resolve()
    is_a_root = folder.name == "src" or folder in (here, *here.parents)
    is_marked = any((folder / name).exists() for name in _MARKS_OF_A_PROJECT)
    return folder.is_dir() and not (is_a_root or is_marked)


def _python_files_in(top: Path) -> Iterator[Path]:
    """Yield the Python files below a folder, but for those in hidden folders and environments."""
    for folder, below, names in os.walk(top):
        below[:] = [] if "pyvenv.cfg" in names else [name for name in below if name[0] != "."]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


@lru_cache(maxsize=None)
def _hash_of(file: Path, _changed_at: int) -> str:
    return short_hash(file.read_bytes())


def matching(word: str, node_ids: Sequence[str]) -> list[str]:
    """Return the tests that a word stands for: a node id, a glob, or whole parts of a node id."""
    own = word.replace("[", glob.escape("["))
    patterns = [
        start + own + end for start in ("", "*/", "*::") for end in ("", "[[]*", "::*", "/*")
    ]
    return [name for name in node_ids if any(fnmatchcase(name, p) for p in patterns)]
