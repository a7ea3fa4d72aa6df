"""Installs a release, a nightly or a wheel of torch into an environment of its own."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from autograd_bench.builds import cache, store, uv
from autograd_bench.builds.uv import Uv
from autograd_bench.digests import short_hash
from autograd_bench.errors import InputError, require_package
from autograd_bench.output import console
from autograd_bench.privacy import without_secrets
from autograd_bench.units import format_bytes

if TYPE_CHECKING:
    from packaging.version import Version

RELEASE = "torch=="
_INDEX_OF_PYTORCH = "https://download.pytorch.org/whl"
# Unpacked, with their dependencies, and a little to spare.
_BYTES_FOR_THE_CPU, _BYTES_FOR_A_GPU = 2**30, 7 * 2**30
_GPU_PACKAGE = re.compile(r"nvidia-|cuda-|torch==.*\+(cu|rocm|xpu)")


def version_of(name: str) -> Version:
    """Parse the version in `NAME==VERSION`, and refuse anything but one version."""
    require_package("packaging")
    from packaging.version import InvalidVersion, Version

    try:
        return Version(name.rpartition("==")[2])
    except InvalidVersion:
        raise InputError(f"{name} names no one version; write it as in torch==2.13.0") from None


class Source(NamedTuple):
    requirement: str
    flags: tuple[str, ...] = ()


@dataclass
class Installer:
    is_for_the_cpu: bool = False
    packages: Sequence[str] = ()
    """What `--with` adds to each build."""

    def release(self, name: str) -> Path:
        """Return the environment of `torch==VERSION`, with a CPU wheel for a CPU run if it can."""
        version, remark = version_of(name), ""
        stem, plain = f"torch-{version}", Source(f"{RELEASE}{version}")
        with failures_naming(name):
            if self.is_for_the_cpu and not version.local:
                sources = self._sources(version, f"{RELEASE}{version}+cpu")
                try:
                    return self._cached_environment(name, stem, [str(version), True], sources)
                except _NoSource as lack:
                    if version.is_devrelease:
                        raise lack.cause from None
                    remark = f", built for a GPU as no CPU wheel was found ({lack.cause})"
            is_on_pypi = not (version.local or version.is_devrelease)
            sources = [plain] if is_on_pypi else self._sources(version, plain.requirement)
            return self._cached_environment(name, stem, [str(version), False], sources, remark)

    def wheel(self, file: Path) -> Path:
        """Return the environment of a wheel of torch, installing it if it is not in the cache."""
        if not file.name.startswith("torch-"):
            raise InputError(f"{file.name} is no wheel of torch; further packages go in --with")
        stat = file.stat()
        identity = [str(file), stat.st_size, stat.st_mtime_ns]
        source = Source(f"torch @ {file.as_uri()}", ("--refresh-package=torch",))
        with failures_naming(file.name):
            return self._cached_environment(file.name, file.stem, identity, [source])

    def between(self, first: str, last: str) -> list[str]:
        """List the releases between two versions that have a wheel for this Python, in order."""
        package, low, high = first.partition("==")[0], version_of(first), version_of(last)
        if version_of(low.public) >= version_of(high.public):
            raise InputError("--bad has to be a later version than --good")
        nightly = next((end for end in (low, high) if end.is_devrelease), None)
        flags = ["--no-deps", "--resolution=lowest-direct"]
        if nightly:
            flags += ["--prerelease=allow", *self._index_of_pytorch(nightly) * (package == "torch")]
        local, names = f"+{high.local}" if high.local else "", list[str]()
        while True:
            # uv lists nothing, but tells the lowest version above a given one.
            try:
                (pin,) = self.uv.resolve([f"{package}>{low.public}"], *flags)
            except uv.Unavailable:
                return names
            if (low := version_of(version_of(pin).public)) >= version_of(high.public):
                return names
            names.append(f"{package}=={low}{local}")

    @cached_property
    def uv(self) -> Uv:
        return Uv()

    def _sources(self, version: Version, requirement: str) -> Iterable[Source]:
        """Yield the user's own indexes, and then PyTorch's, for what PyPI does not have."""
        yield Source(requirement)
        if version.is_devrelease and requirement.endswith("+cpu"):
            yield Source(f"{RELEASE}{version}")
        if flags := self._index_of_pytorch(version):
            yield Source(f"{RELEASE}{version}", flags)

    def _index_of_pytorch(self, version: Version) -> tuple[str, ...]:
        """Return PyTorch's package index if it is needed, unless the user has set an index."""
        kind = version.local or ("cpu" if self.is_for_the_cpu else None)
        if self.uv.settings.has_own_index or not (kind or version.is_devrelease):
            return ()
        if not kind:
            raise InputError(f"say which kind of nightly, as in {RELEASE}{version}+cu130")
        index = f"{_INDEX_OF_PYTORCH}{'/nightly' if version.is_devrelease else ''}/{kind}"
        # It also lists a few old versions of other packages, which must not hide PyPI's.
        return f"--index={index}", "--index-strategy=unsafe-first-match"

    def _cached_environment(
        self,
        name: str,
        stem: str,
        identity: Sequence[object],
        sources: Iterable[Source],
        remark: str = "",
    ) -> Path:
        """Return the environment for these sources, installing it at its first use."""
        further = sorted(map(_absolute_requirement, self.packages))
        files = [os.stat(text).st_mtime_ns for text in self.packages if os.path.isfile(text)]
        identity = [*identity, further, files, sys.version, sys.base_prefix]
        key = f"{stem}-{short_hash(identity, 8)}"
        return store.get_or_make(key, partial(self._install, name, sources, further, remark))

    def _install(
        self, name: str, sources: Iterable[Source], further: list[str], remark: str, folder: Path
    ) -> store.Entry:
        """Make an environment in the folder, from the first source that has this torch."""
        requirement, flags = self._first_that_has_torch(sources)
        pins = self.uv.resolve([requirement, *further], *flags)
        is_for_a_gpu = any(map(_GPU_PACKAGE.match, pins))
        needed = _BYTES_FOR_A_GPU if is_for_a_gpu else _BYTES_FOR_THE_CPU
        if needed > (free := shutil.disk_usage(folder.parent).free):
            raise InputError(
                f"it needs about {format_bytes(needed)}, and the disk of {cache.folder()} has "
                f"{format_bytes(free)} free; {cache.ROOM_HINT}"
            )
        console.tell(f"installing {name}{remark if is_for_a_gpu else ''}")
        self.uv("venv", "--relocatable", "--no-project", f"--python={sys.executable}", str(folder))
        install = ("pip", "install", f"--python={folder}", "--no-deps", "--requirements=-")
        self.uv(*install, *flags, text="\n".join(pins))
        (metadata,) = folder.glob("[Ll]ib/**/site-packages/torch-*.dist-info")
        version = metadata.stem.removeprefix("torch-")
        packages = list(map(without_secrets, self.packages))
        return store.Entry(name, version, platform.python_version(), packages)

    def _first_that_has_torch(self, sources: Iterable[Source]) -> Source:
        """Ask for torch alone, so that a fault in another package never changes the source."""
        errors = []
        for source in sources:
            try:
                self.uv.resolve([source.requirement], "--no-deps", *source.flags)
            except InputError as error:
                errors.append(error)
            else:
                return source
        raise _NoSource(errors[-1])


class _NoSource(Exception):
    def __init__(self, cause: InputError) -> None:
        self.cause = cause


@contextlib.contextmanager
def failures_naming(name: str) -> Iterator[None]:
    """Begin the message of any failure inside with the name of what could not be installed."""
    try:
        yield
    except (InputError, _NoSource) as failure:
        error = failure.cause if isinstance(failure, _NoSource) else failure
        raise type(error)(f"cannot install {name}: {error}") from None


def _absolute_requirement(text: str) -> str:
    """Return what --with names, from any folder. A folder is linked, so that later edits count."""
    # A bare name is a package's, even beside a folder of that name.
    if os.path.isdir(text) and not re.fullmatch(r"\w[\w.-]*", text):
        return f"-e {Path(text).resolve().as_uri()}"
    return str(Path(text).resolve()) if os.path.isfile(text) else text
