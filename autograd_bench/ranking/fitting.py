"""Where a strategy runs out of memory, the largest chunks that it has room for."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from autograd_bench.ranking.records import Contest, Entry
from autograd_bench.ranking.strategies import Strategy, strategies

_CHUNKS = re.compile(r" in chunks of (\d+)")
# Chunks that differ by less take the same time.
_NEAR_ENOUGH = 1.3
_FRAGMENTED = "larger chunks fit, so the many small results probably fragment malloc's heap"


def search_chunk_sizes(contest: Contest, check: Callable[[Entry], None]) -> None:
    """Find the largest chunk size of each strategy that fits in memory, and keep its entry."""
    families: dict[str, dict[float, Entry]] = {}
    for entry in contest.entries:
        chunks = _CHUNKS.search(entry.strategy.name)
        family = families.setdefault(_CHUNKS.sub("", entry.strategy.name), {})
        family[int(chunks[1]) if chunks else math.inf] = entry
    for family in families.values():
        too_large = [size for size, entry in family.items() if entry.status == "out-of-memory"]
        low = max((size for size, entry in family.items() if entry.status == "ok"), default=0)
        for size in too_large:
            if size < low:
                family[size].remark(_FRAGMENTED)
        # Other chunks would not mend a strategy that is wrong, or far too slow.
        high = min((size for size in too_large if size > low), default=None)
        if high and (low or len(too_large) == len(family)):
            _bisect_chunk_size(contest, family[high].strategy, int(low), high, check)


def _bisect_chunk_size(
    contest: Contest, model: Strategy, low: int, high: float, check: Callable[[Entry], None]
) -> None:
    """Bisect between a chunk size `low` that fits, or is 0, and a size `high` that does not."""
    kept: list[Entry] = []
    while high > max(_NEAR_ENOUGH * low, low + 1):
        size = 1 if not low else 4 * low if high == math.inf else round(math.sqrt(low * high))
        if not (strategy := _strategy_with_chunk_size(contest, model, max(size, low + 1))):
            high = size  # it would be the whole
            continue
        count = len(contest.entries)
        contest.entries.append(Entry(strategy))
        check(contest.entries[-1])
        tried = contest.entries[count:]
        if any(entry.status == "ok" for entry in tried):
            low, spare, kept = max(size, low + 1), kept, tried
        else:
            high, spare = size, tried
        contest.entries[:] = [entry for entry in contest.entries if entry not in spare]
    for entry in kept:
        entry.remark("about the largest chunks that fit")


def _strategy_with_chunk_size(contest: Contest, model: Strategy, size: int) -> Strategy | None:
    assert contest.form
    for strategy in strategies(contest.want, contest.form, [size]):
        for remedy in model.remedies:
            strategy = strategy.with_remedy(remedy, contest.form)
        name, is_chunked = _CHUNKS.subn("", strategy.name)
        if is_chunked and name == _CHUNKS.sub("", model.name):
            return strategy
    return None
