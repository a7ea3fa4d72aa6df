"""Keeps compiled Python for a build that has none, without writing into the build.

uv and `pip --no-compile` leave no bytecode, and compiling torch takes several times as long as
importing it. Python's own PYTHONPYCACHEPREFIX would ignore the bytecode that a build does have, and
trusts a file's size and time, which two builds at one path can share. This cache goes by contents.
"""

from __future__ import annotations

import _imp
import contextlib
import hashlib
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any


def cache_in(folder: str) -> None:
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *rest: Any, **options: Any) -> Any:
        """Python asks for this only when a module has no valid bytecode of its own."""
        if options or not isinstance(data, bytes):
            return compile_source(loader, data, path, *rest, **options)
        key = hashlib.sha256(MAGIC_NUMBER + bytes([sys.flags.optimize]) + data).hexdigest()
        file = os.path.join(folder, key[:2], key[2:32])
        code = _read(file)
        if code is None:
            code = compile_source(loader, data, path, *rest)
            _write(file, code)
        # The same source may have been compiled in another copy of the build.
        _imp._fix_co_filename(code, os.fspath(path))  # type: ignore[attr-defined]
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]
    sys.dont_write_bytecode = True


def _read(file: str) -> CodeType | None:
    try:
        with open(file, "rb") as stored:
            code = marshal.loads(stored.read())
    except (OSError, EOFError, ValueError, TypeError):
        return None
    return code if isinstance(code, CodeType) else None


def _write(file: str, code: CodeType) -> None:
    """Several workers may write one file at once. A folder that is not writable costs only time."""
    draft = f"{file}.{os.getpid()}"
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(draft, "wb") as stored:
            stored.write(marshal.dumps(code))
        os.replace(draft, file)
