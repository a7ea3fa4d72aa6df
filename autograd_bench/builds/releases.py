"""`NAME==VERSION`: a release of any package, installed beside a build of torch and not into it."""

from __future__ import annotations

import re
import tempfile
from functools import partial
from importlib import metadata
from pathlib import Path

from autograd_bench.builds import installing, store
from autograd_bench.builds.installing import Installer
from autograd_bench.digests import short_hash
from autograd_bench.engine.launch import Package
from autograd_bench.output import console

_PINNED = re.compile(r"([A-Za-z0-9][\w.-]*)(\[[\w, -]*\])?==[^=\s]+")
_WITHOUT_TORCH = "torch; sys_platform == 'never'"


def name_in(text: str) -> str | None:
    """Return the package of which this is a release, unless that is torch itself."""
    pinned = _PINNED.fullmatch(text)
    return pinned[1] if pinned and pinned[1] != "torch" and not Path(text).exists() else None


def install_release(text: str, python: str, installer: Installer) -> Package:
    """Return the release, with whatever it needs that this Python lacks, except torch."""
    name, version = name_in(text), installing.version_of(text)
    assert name
    with installing.failures_naming(text):
        present = installer.uv("pip", "list", "--format=freeze", f"--python={python}").splitlines()
        digest = short_hash([text, python, present], 8)
        install = partial(_install, text, python, present, installer)
        folder = store.get_or_make(f"{name}-{version}-{digest}", install) / "packages"
    (own,) = metadata.distributions(name=name, path=[str(folder)])
    tops = {
        file.parts[0].partition(".")[0] for file in own.files or () if file.suffix in (".py", ".so")
    }
    modules = sorted(tops - {"", "test", "tests"}, key=lambda top: top != name.replace("-", "_"))
    return Package(name, modules, text, str(folder.resolve()), _needs_of_torch(folder))


def _install(
    text: str, python: str, present: list[str], installer: Installer, draft: Path
) -> store.Entry:
    """Install a release into the draft, with those of its needs that the Python lacks."""
    with tempfile.TemporaryDirectory() as scratch:
        pins, overrides = Path(scratch, "pins.txt"), Path(scratch, "overrides.txt")
        pins.write_text("\n".join(present))  # uv keeps to what its output file has, where it can
        overrides.write_text(_WITHOUT_TORCH)
        flags = [f"--python={python}", f"--output-file={pins}", f"--overrides={overrides}"]
        installer.uv("pip", "compile", "-", "--no-header", "--no-annotate", *flags, text=text)
        needed = [pin for pin in pins.read_text().splitlines() if not pin.startswith("torch==")]
    own = _normalized_pin(name_in(text) or "")
    has = {pin for pin in map(_normalized_pin, present) if pin.split("==")[0] != own}
    lacking = "\n".join(pin for pin in needed if _normalized_pin(pin) not in has)
    console.tell(f"installing {text}")
    flags = [f"--python={python}", f"--target={draft / 'packages'}", "--no-deps"]
    installer.uv("pip", "install", "--requirements=-", *flags, text=lacking)
    return store.Entry(text, packages=lacking.split())


def _normalized_pin(pin: str) -> str:
    return re.sub(r"[-_.]+", "-", pin.lower())


def _needs_of_torch(folder: Path) -> dict[str, str]:
    from packaging.requirements import Requirement

    return {
        distribution.name: str(need.specifier)
        for distribution in metadata.distributions(path=[str(folder)])
        for need in map(Requirement, distribution.requires or ())
        if need.name.lower() == "torch" and (not need.marker or need.marker.evaluate({"extra": ""}))
    }
