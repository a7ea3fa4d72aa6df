"""Reads a file as text, however it was saved."""

from __future__ import annotations

import math
import re
from pathlib import Path

from autograd_bench.errors import InputError, trying_to
from autograd_bench.units import format_bytes

# A default run stores about 1 MiB.
SIZE_LIMIT = 256 * 2**20

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Searched for one by one, which is many times quicker than a pattern.
_NOT_TEXT = [chr(code) for code in (*range(0x07), *range(0x0E, 0x1A), *range(0x1C, 0x20))]
# What editors, PowerShell and Excel save text in.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
# Only the heading is judged, since a rare name in a row would look like text in the wrong encoding.
_CHARACTERS_TO_JUDGE = 24
_INVISIBLE = "\ufeff\u200b\x1a"


def read_text(path: Path) -> str:
    """Read a file as text, with plain newlines and without colour codes or invisible marks."""
    text = _decoded(_read_bytes(path), path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if strays := [text.index(mark) for mark in _NOT_TEXT if mark in text]:
        line = text.count("\n", 0, min(strays)) + 1
        raise InputError(f"{path}, line {line}: this is binary data, not a table of results")
    if "\x1b" in text:
        text = _TERMINAL_CODES.sub("", text)
    for mark in _INVISIBLE:
        text = text.replace(mark, "")
    if not text.strip():
        raise InputError(f"{path}, line 1: the file is empty")
    return text


def _decoded(content: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes  # a command that reads no file runs without it

    text = from_bytes(
        content,
        cp_isolation=_ENCODINGS,
        steps=1,
        chunk_size=_CHARACTERS_TO_JUDGE,
        threshold=math.inf,
    ).best()
    if text is None:
        raise InputError(f"{path}, line 1: this is binary data, not a table of results")
    return str(text)


def _read_bytes(path: Path) -> bytes:
    with trying_to(f"read {path}"), path.open("rb") as file:
        size = path.stat().st_size
        # A pipe has no size, so what it gives is counted too.
        content = b"" if size > SIZE_LIMIT else file.read((size or SIZE_LIMIT) + 1)
    if max(size, len(content)) > SIZE_LIMIT:
        raise InputError(f"{path} is larger than the limit of {format_bytes(SIZE_LIMIT)}")
    return content
