"""Keeps the files that a repeated `--output` would replace, so that no baseline is lost."""

from __future__ import annotations

import glob
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from autograd_bench.errors import trying_to

FOLDER = ".earlier-results"
# A script may repeat one name for years. The oldest also stays, as it is the likeliest baseline.
_MOST_OF_ONE_NAME = 10


def keep(files: Sequence[Path]) -> Path | None:
    """Copy those that hold anything into a folder beside them, and return the first one's copy."""
    if not (files := [file for file in files if file.is_file() and file.stat().st_size]):
        return None
    top, name = files[0].parent / FOLDER, files[0].name
    made = time.strftime("%Y%m%d-%H%M%S", time.localtime(files[0].stat().st_mtime))
    with trying_to(f"keep the earlier {files[0]} in {top}", "choose another --output"):
        top.mkdir(exist_ok=True)
        (top / ".gitignore").write_text("*\n")
        folder = Path(tempfile.mkdtemp(prefix=f"{made}-", dir=top))
        for file in files:
            shutil.copy2(file, folder)
    copies = sorted(top.glob(f"*/{glob.escape(name)}"), key=lambda copy: copy.stat().st_mtime_ns)
    for copy in copies[1 : 1 - _MOST_OF_ONE_NAME]:
        if copy.parent != folder:
            shutil.rmtree(copy.parent, ignore_errors=True)
    return top / folder.name / name
