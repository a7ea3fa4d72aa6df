"""The installed torch, rearranged in the ways that builds lie on disk.

Files are hard links where possible, for speed; so a test replaces a file, and never writes into it.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

INSTALLED = Path(importlib.util.find_spec("torch").origin).parent.parent
STAND_IN_FILES = ("torch/__init__.py", "torch/version.py", "torch/autograd/functional.py")
_NOT_NEEDED_TO_RUN = shutil.ignore_patterns("include", "test", "test_*", "*_test", "*Test")

_EDITABLE_HOOK = """
import importlib.util, os, sys

class Redirect:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] != "torch":
            return None
        places = [os.path.join(root, *name.split(".")) for root in ({checkout!r}, {site!r})]
        for place in places:
            if os.path.exists(init := os.path.join(place, "__init__.py")):
                return importlib.util.spec_from_file_location(
                    name, init, submodule_search_locations=places
                )
            if os.path.exists(place + ".py"):
                return importlib.util.spec_from_file_location(name, place + ".py")

sys.meta_path.insert(0, Redirect())
"""


@dataclass(frozen=True)
class Layout:
    environment: Path
    sources: Path
    """The folder that holds `torch/__init__.py`."""
    libraries: Path
    """Where the real library files are."""


def _link_or_copy(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _place_torch(folder):
    for package in ("torch", "torchgen"):
        shutil.copytree(
            INSTALLED / package, folder / package, copy_function=_link_or_copy, ignore=_ignored
        )
    if (INSTALLED / "nvidia").is_dir():
        (folder / "nvidia").symlink_to(INSTALLED / "nvidia")


def _ignored(folder, names):
    at_the_top = Path(folder) in (INSTALLED / "torch", INSTALLED / "torch" / "bin")
    return ["__pycache__", *(_NOT_NEEDED_TO_RUN(folder, names) if at_the_top else ())]


def _environment(folder):
    """A virtualenv with torch's dependencies, without torch, and with nothing of ours."""
    environment = folder / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    for name in ("typing_extensions.py", "sympy", "mpmath", "networkx", "filelock", "jinja2"):
        (site / name).symlink_to(INSTALLED / name)
    return environment, site


def wheel(folder):
    environment, site = _environment(folder)
    _place_torch(site)
    return Layout(environment, site, site / "torch" / "lib")


def develop(folder):
    """The checkout is on the path, and its `torch/lib` links into `build/lib`."""
    (environment, site), checkout = _environment(folder), folder / "pytorch"
    _place_torch(checkout)
    (site / "easy-install.pth").write_text(f"{checkout}\n")
    built = checkout / "build" / "lib"
    built.mkdir(parents=True)
    for library in (checkout / "torch" / "lib").glob("*.so*"):
        library.rename(built / library.name)
        library.symlink_to(built / library.name)
    return Layout(environment, checkout, built)


def editable(folder):
    """Python files in the checkout, built files in site-packages, and a hook that joins them."""
    (environment, site), checkout = _environment(folder), folder / "pytorch"
    _place_torch(checkout)
    (site / "torch").mkdir()
    source = checkout / "torch"
    for part in (source / "lib", source / "version.py", *source.glob("_C.*.so")):
        part.rename(site / "torch" / part.name)
    # A release's __init__.py, unlike that of an editable build, looks for this one beside itself.
    (source / "lib").mkdir()
    built = site / "torch" / "lib"
    for library in (built / "libtorch_global_deps.so", *built.glob("libgomp*")):
        (source / "lib" / library.name).symlink_to(library)
    (checkout / "torchgen").rename(site / "torchgen")
    if (INSTALLED / "nvidia").is_dir():
        (site / "nvidia").symlink_to(INSTALLED / "nvidia")
    hook = _EDITABLE_HOOK.format(checkout=str(checkout), site=str(site))
    (site / "_torch_editable.py").write_text(hook)
    (site / "_torch_editable.pth").write_text("import _torch_editable\n")
    return Layout(environment, checkout, built)


def stand_in(folder):
    """A few of torch's files, for the fork server's workers to take for all of it."""
    environment, site = _environment(folder)
    (site / "installed.pth").write_text(str(INSTALLED))
    for place in (*STAND_IN_FILES, "torch/autograd/forward_ad.py", "torch/lib/libc10.so"):
        (site / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(INSTALLED / place, site / place)
    return Layout(environment, site, site / "torch" / "lib")


def rewrite(file, change):
    content = file.read_bytes()
    file.unlink()
    file.write_bytes(change(content))


def checkout(folder):
    """A checkout that nothing has installed yet, beside an empty environment."""
    (environment, site), sources = _environment(folder), folder / "pytorch"
    _place_torch(sources)
    (sources / "torchgen").rename(site / "torchgen")
    return Layout(environment, sources, site / "torch" / "lib")


def tool_dependencies(folder):
    """Returns a folder with what the two scripts need besides torch."""
    (packages := folder / "dependencies").mkdir()
    for pattern in ("psutil", "msgspec", "charset_normalizer", "*__mypyc*"):
        for package in INSTALLED.glob(pattern):
            (packages / package.name).symlink_to(package)
    return packages
