"""Gives this process its own copy of the pages of the program and libraries that it uses.

Every process shares a file's pages in the page cache, which lie in long runs or scattered,
depending on how the file was written or read. That alone makes one copy of a build 2% slower than
another, in every round. With pages of its own, each worker draws that luck afresh, and both sides
draw it alike.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import re
import sys
from functools import lru_cache

_ENTRY_BYTES = 8
# In the last byte of a page's entry in Linux's pagemap: it is present, and it is the file's.
_PRESENT_AND_SHARED = re.compile(b"[\xa0-\xbf]")
_PROTECTIONS = {"r--p": 1, "r-xp": 5}
_WRITABLE = 2


@lru_cache(maxsize=None)
def _mappings() -> list[tuple[int, int, int]]:
    """List the start, end and protection of each part that the loader has not written to."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        lines = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    code = {file for _, protection, *_, file in lines if protection == "r-xp" and file[0] == "/"}
    return [
        (int(start, 16), int(end, 16), _PROTECTIONS[protection])
        for span, protection, *_, file in lines
        if file in code and protection in _PROTECTIONS
        for start, end in [span.split("-")]
    ]


def shared_pages(start: int, end: int) -> list[int]:
    """Return the addresses of the pages in a range that are still shared with their file."""
    with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek(start // mmap.PAGESIZE * _ENTRY_BYTES)
        entries = pagemap.read((end - start) // mmap.PAGESIZE * _ENTRY_BYTES)
    flags = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
    return [start + page.start() * mmap.PAGESIZE for page in _PRESENT_AND_SHARED.finditer(flags)]


def make_private() -> None:
    """Give this process its own copy of the libraries' pages.

    Where the system does not allow it, the pages stay shared.
    """
    if sys.platform != "linux" or sys.byteorder != "little":
        return
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    with contextlib.suppress(OSError):
        for start, end, protection in _mappings():
            pages = shared_pages(start, end)
            if pages and not protect(start, end - start, protection | _WRITABLE):
                for page in pages:
                    # The mapping is private, so a write copies the page and leaves the file alone.
                    byte = ctypes.c_ubyte.from_address(page)
                    byte.value = byte.value
                protect(start, end - start, protection)
