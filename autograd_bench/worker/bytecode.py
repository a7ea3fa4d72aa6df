"""Caches compiled Python by the contents of its source.

Python's own cache goes by a file's size and time, and so misses an edit that keeps both. It also
goes by the path, and would compile torch again for each copy of it.
"""

from __future__ import annotations

import _imp
import contextlib
import importlib.util
import marshal
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType

from autograd_bench.worker import kept_files


def cache_in(folder: str) -> None:
    """Have every module that is imported from now on use this folder for its bytecode."""

    def get_code(loader: SourceFileLoader, name: str) -> CodeType:
        path = loader.get_filename(name)
        source = kept_files.read(path) if kept_files.is_served(path) else loader.get_data(path)
        if type(loader).source_to_code is not SourceFileLoader.source_to_code:
            return loader.source_to_code(source, path)  # an import hook rewrites it
        key = f"{importlib.util.source_hash(source).hex()}-{len(source)}-{sys.flags.optimize}"
        file = os.path.join(folder, f"{key}.pyc")
        try:
            with open(file, "rb") as stream:
                code: CodeType = marshal.loads(stream.read())
        except (OSError, EOFError, ValueError):
            code = loader.source_to_code(source, path)
            _store(code, file)
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
    # For whoever keeps bytecode by other means, as pytest does.
    sys.pycache_prefix, sys.dont_write_bytecode = os.path.join(folder, "none"), True


def _store(code: CodeType, file: str) -> None:
    with contextlib.suppress(OSError):
        with open(draft := f"{file}.{os.getpid()}", "wb") as stream:
            stream.write(marshal.dumps(code))
        os.replace(draft, file)
