"""The user's settings that say where packages come from. uv gets those, and no others.

Left to itself, uv obeys the project in the current folder. That may name a file for it to
overwrite, an environment to install into, or constraints that rule our installs out.
"""

from __future__ import annotations

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograd_bench.errors import InputError

_PYPI = "https://pypi.org/simple"
_SOURCES = ("index", "index-url", "extra-index-url", "find-links", "no-index")
_KEYS = (
    *_SOURCES,
    *("index-strategy", "keyring-provider", "allow-insecure-host", "native-tls", "system-certs"),
    *("offline", "http-proxy", "https-proxy", "no-proxy", "link-mode"),
)
_SOURCE_VARIABLES = re.compile(r"UV_(INDEX|(DEFAULT_)?INDEX(_URL)?|EXTRA_INDEX_URL|FIND_LINKS)")
_VARIABLES = re.compile(
    r"UV_(\w*INDEX\w*|FIND_LINKS|CACHE_DIR|HTTP_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST"
    r"|KEYRING_PROVIDER|OFFLINE|LINK_MODE|CONCURRENT_\w+)"
)
_LISTS_OF_PIP = {
    "extra-index-url": "extra-index-url",
    "find-links": "find-links",
    "trusted-host": "allow-insecure-host",
}
_SECTIONS_OF_PIP = ("global", "install", ":env:")  # a later one wins
_SECONDS_FOR_PIP = 60


@dataclass(frozen=True)
class UvSettings:
    table: dict[str, Any]
    """The settings, laid out as in uv.toml.

    A URL may hold a password, so none of it goes on a command line.
    """
    environment: dict[str, str]

    @property
    def has_own_index(self) -> bool:
        """Whether the user has put another index in PyPI's place, or allows none."""
        defaults = [
            *(self.environment.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")),
            *(index.get("url") for index in self.table.get("index", ()) if index.get("default")),
            self.table.get("index-url"),
        ]
        default = str(next(filter(None, defaults), _PYPI))
        return bool(self.table.get("no-index")) or default.rstrip("/") != _PYPI

    def as_toml(self) -> str:
        return "".join(f"{key} = {_as_toml(value)}\n" for key, value in self.table.items())


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_as_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def read_user_settings() -> UvSettings:
    """Return uv's own settings if they name a source of packages, and otherwise pip's too."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("UV_") or _VARIABLES.fullmatch(name)
    }
    table: dict[str, Any] = {}
    for file, own in _tables_of_uv():
        for key, value in (*own.get("pip", {}).items(), *own.items()):
            if key in _KEYS:
                value = _with_absolute_paths(value, file.parent) if key in _SOURCES else value
                table[key] = (
                    table.get(key, []) + value if type(value) is list else table.get(key, value)
                )
    if not (table.keys() & set(_SOURCES) or any(map(_SOURCE_VARIABLES.fullmatch, environment))):
        _add_settings_of_pip(table, environment)
    return UvSettings(table, environment)


def _tables_of_uv() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield each file that uv would read, with its settings, the most important first."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield Path(named), _read_table(Path(named)) or {}
        return
    if os.environ.get("UV_NO_CONFIG", "0").lower() not in ("0", "false", ""):
        return
    folders = (Path.cwd(), *Path.cwd().parents)
    nearby = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
    project = next((file for file in nearby if _read_table(file) is not None), None)
    home = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    own = Path(home or os.path.expanduser("~/.config"), "uv", "uv.toml")
    for file in filter(None, [project, own, Path("/etc/xdg/uv/uv.toml"), Path("/etc/uv/uv.toml")]):
        yield file, _read_table(file) or {}


def _read_table(file: Path) -> dict[str, Any] | None:
    """Return uv's settings in a TOML file, or None if the file or that table is missing."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:  # imported only here, as a bare clone may lack it
        import tomli as tomllib

    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError:
        return None
    except ValueError as error:
        raise InputError(f"cannot read uv's settings from {file}: {error}") from None
    own: dict[str, Any] | None = table.get("tool", {}).get("uv")
    return own if file.name == "pyproject.toml" else table


def _with_absolute_paths(value: Any, folder: Path) -> Any:
    """Make a source's relative paths absolute, since uv runs in another folder."""
    if isinstance(value, list):
        return [_with_absolute_paths(each, folder) for each in value]
    if isinstance(value, dict):
        return value | {"url": _with_absolute_paths(value.get("url"), folder)}
    is_a_path = isinstance(value, str) and not re.match(r"\w\w+:", value)
    return str((folder / os.path.expanduser(value)).resolve()) if is_a_path else value


def _add_settings_of_pip(table: dict[str, Any], environment: dict[str, str]) -> None:
    pip = _settings_of_pip()
    for name, key in _LISTS_OF_PIP.items():
        if words := pip.get(name, "").split():
            table[key] = _with_absolute_paths(words, Path.cwd()) if key in _SOURCES else words
    if "index-url" in pip:
        table["index-url"] = _with_absolute_paths(pip["index-url"], Path.cwd())
    if "extra-index-url" in pip:
        table.setdefault("index-strategy", "unsafe-best-match")  # as pip searches them
    if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        table["no-index"] = True
    for name, variable in (("cert", "SSL_CERT_FILE"), ("proxy", "ALL_PROXY")):
        if name in pip:
            environment.setdefault(variable, pip[name])


def _settings_of_pip() -> dict[str, str]:
    """Ask pip for its settings.

    An environment that uv made has none, which leaves its variables.
    """
    command = [sys.executable, "-m", "pip", "config", "list"]
    with tempfile.TemporaryDirectory() as empty:  # or a pip.py in the current folder would run
        try:
            done = subprocess.run(command, capture_output=True, cwd=empty, timeout=_SECONDS_FOR_PIP)
        except subprocess.TimeoutExpired:
            raise InputError("`pip config list` did not answer") from None
    lines = os.fsdecode(done.stdout)
    settings = {
        name: ast.literal_eval(value)
        for section in _SECTIONS_OF_PIP
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.+)$", lines, re.MULTILINE)
    }
    variables = {
        k[4:].lower().replace("_", "-"): v for k, v in os.environ.items() if k[:4] == "PIP_"
    }
    return {name: value for name, value in (settings | variables).items() if value}
