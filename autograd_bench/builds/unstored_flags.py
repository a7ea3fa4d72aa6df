"""Remembers for `--resume` the variables' values that a result file leaves out.

They lie in this user's own cache. One whose name or form is a secret's is not remembered at all.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from autograd_bench import privacy
from autograd_bench.builds import cache
from autograd_bench.digests import short_hash
from autograd_bench.plan.stored_flags import words_of
from autograd_bench.results.records import Side


def _file_of(side: Side) -> Path:
    key = short_hash([side.started, side.arguments], 32)
    return cache.kept_folder() / "flags" / key


def remember(side: Side, arguments: Sequence[str]) -> None:
    """Save the masked values of a run's command line in the cache."""
    words = {
        word.stored: word.typed
        for word in words_of(arguments)
        if word.flag.endswith("-env")
        and privacy.HIDDEN + " " in word.stored
        and privacy.without_secrets(word.typed) == word.typed
    }
    with contextlib.suppress(OSError):
        cache.make_kept_folder()
        _file_of(side).write_text(json.dumps(words))


def was_made_here(side: Side) -> bool:
    """Tell whether this user typed a run's flags. A stranger's could name any program to run."""
    return _file_of(side).exists()


def recall(side: Side) -> list[str]:
    """Return the run's command line, as far as it can be had back."""
    words: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError):
        words = json.loads(_file_of(side).read_text())
    return [words.get(word) or privacy.restore(word) for word in side.arguments]
