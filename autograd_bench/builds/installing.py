"""Installs a release, a nightly or a wheel of torch into an environment of its own."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_bench.builds import cache, uv
from autograd_bench.errors import InputError, require_package
from autograd_bench.units import format_bytes

if TYPE_CHECKING:
    from packaging.version import Version

RELEASE = "torch=="
_INDEX_OF_PYTORCH = "https://download.pytorch.org/whl"
# Unpacked, with their dependencies, and a little to spare.
_BYTES_FOR_THE_CPU, _BYTES_FOR_A_GPU = 2**30, 7 * 2**30
_OF_A_GPU = re.compile(r"nvidia-|cuda-|torch==.*\+(cu|rocm|xpu)")


def version_of(name: str) -> Version:
    require_package("packaging")
    from packaging.version import InvalidVersion, Version

    try:
        return Version(name.removeprefix(RELEASE))
    except InvalidVersion:
        raise InputError(f"{name} names no one version; write it as in torch==2.13.0") from None


@dataclass
class Installer:
    is_for_the_cpu: bool = False
    packages: Sequence[str] = ()
    """What `--with` adds to each build."""
    tell: Callable[[str], None] = lambda _line: None

    def release(self, name: str) -> Path:
        """The environment of `torch==VERSION`."""
        version = version_of(name)
        identity = [str(version), self.is_for_the_cpu and not version.local]
        return self._environment(name, f"torch-{version}", identity, self._sources(version))

    def wheel(self, file: Path) -> Path:
        if not file.name.startswith("torch-"):
            raise InputError(f"{file.name} is no wheel of torch; further packages go in --with")
        stat = file.stat()
        identity = [str(file), stat.st_size, stat.st_mtime_ns]
        source = f"torch @ {file.as_uri()}", ("--refresh-package=torch",)
        return self._environment(file.name, file.stem, identity, iter([source]))

    def between(self, first: str, last: str) -> list[str]:
        """The names of those with a wheel for this Python, in order, without the ends."""
        low, high = version_of(first), version_of(last)
        if version_of(low.public) >= version_of(high.public):
            raise InputError("--bad has to be a later version than --good")
        nightly = next((end for end in (low, high) if end.is_devrelease), None)
        flags = ["--no-deps", "--resolution=lowest-direct"]
        flags += ["--prerelease=allow", *self._index_of_pytorch(nightly)] if nightly else []
        local, names = f"+{high.local}" if high.local else "", list[str]()
        while True:
            # uv lists nothing, but tells the lowest version above a given one.
            try:
                (pin,) = self._uv.resolve([f"torch>{low.public}"], *flags)
            except uv.Unavailable:
                return names
            if (low := version_of(version_of(pin).public)) >= version_of(high.public):
                return names
            names.append(f"{RELEASE}{low}{local}")

    @cached_property
    def _uv(self) -> uv.Uv:
        return uv.with_the_users_settings()

    def _sources(self, version: Version) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Requirements with flags, the best first. PyPI's wheels for Linux are built for CUDA."""
        if self.is_for_the_cpu and not version.local:
            yield f"{RELEASE}{version}+cpu", ()
        is_on_pypi = not (version.local or version.is_devrelease)
        if not is_on_pypi:
            yield f"{RELEASE}{version}", ()
        if flags := self._index_of_pytorch(version):
            yield f"{RELEASE}{version}", flags
        if is_on_pypi:
            yield f"{RELEASE}{version}", ()

    def _index_of_pytorch(self, version: Version) -> tuple[str, ...]:
        """Never for a user who has an index of their own."""
        kind = version.local or ("cpu" if self.is_for_the_cpu else None)
        if self._uv.has_own_index or not (kind or version.is_devrelease):
            return ()
        if not kind:
            raise InputError(f"say which kind of nightly, as in {RELEASE}{version}+cu130")
        return (f"--index={_INDEX_OF_PYTORCH}{'/nightly' if version.is_devrelease else ''}/{kind}",)

    def _environment(
        self,
        name: str,
        stem: str,
        identity: list[object],
        sources: Iterator[tuple[str, tuple[str, ...]]],
    ) -> Path:
        # A folder is linked and not copied, so that later edits count.
        further = sorted(
            f"-e {Path(text).resolve().as_uri()}" if _is_a_folder(text) else text
            for text in self.packages
        )
        files = [os.stat(text).st_mtime_ns for text in self.packages if os.path.isfile(text)]
        identity = [*identity, further, files, sys.version, sys.base_prefix]
        key = f"{stem}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
        try:
            return cache.made(key, partial(self._install, name, sources, further), self.tell)
        except InputError as error:
            raise type(error)(f"cannot install {name}: {error}") from None

    def _install(
        self,
        name: str,
        sources: Iterator[tuple[str, tuple[str, ...]]],
        further: list[str],
        folder: Path,
    ) -> cache.Entry:
        pins, flags = self._resolved(sources, further)
        is_for_a_gpu = any(map(_OF_A_GPU.match, pins))
        needed = _BYTES_FOR_A_GPU if is_for_a_gpu else _BYTES_FOR_THE_CPU
        if needed > (free := shutil.disk_usage(folder.parent).free):
            raise InputError(
                f"it needs about {format_bytes(needed)}, and the disk of {cache.folder()} has "
                f"{format_bytes(free)} free; {cache.ROOM_HINT}"
            )
        remark = ", built for a GPU as no CPU wheel was found" if self.is_for_the_cpu else ""
        self.tell(f"installing {name}{remark if is_for_a_gpu else ''}")
        self._uv("venv", "--relocatable", "--no-project", f"--python={sys.executable}", str(folder))
        install = ("pip", "install", f"--python={folder}", "--no-deps", "--requirements=-")
        self._uv(*install, *self._uv.flags, *flags, text="\n".join(pins), tell=self.tell)
        (metadata,) = folder.glob("[Ll]ib/**/site-packages/torch-*.dist-info")
        version = metadata.stem.removeprefix("torch-")
        if name.startswith(RELEASE) and version_of(version_of(version).public) != version_of(
            version_of(name).public
        ):
            raise InputError(f"uv's settings override it with {version}")
        return cache.Entry(name, version, platform.python_version(), list(self.packages))

    def _resolved(
        self, sources: Iterator[tuple[str, tuple[str, ...]]], further: list[str]
    ) -> tuple[list[str], tuple[str, ...]]:
        """From the first source that has it. If none has, the last one says why."""
        errors = []
        for requirement, flags in sources:
            try:
                return self._uv.resolve([requirement, *further], *flags), flags
            except InputError as error:
                errors.append(error)
        raise errors[-1]


def _is_a_folder(text: str) -> bool:
    """A bare name is a package's, even beside a folder of that name."""
    return os.path.isdir(text) and not re.fullmatch(r"\w[\w.-]*", text)
