"""The limits that a Linux container or batch job sets. Elsewhere there are none."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path


class Cgroup:
    """This process's control group, of version 1 or 2.

    A limit on any group above ours binds us too.
    """

    def __init__(
        self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
    ) -> None:
        self._root = root
        self._membership = [line.split(":", 2) for line in text_or_nothing(membership).splitlines()]

    def cores(self) -> float | None:
        """Return the CPU quota as a number of cores, or None if there is none."""
        quotas = []
        for folder in self._folders_up_to_the_root("cpu"):
            words = _read_words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            if len(words) == 2 and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
        return min(quotas, default=None)

    def free_bytes(self) -> int | None:
        """Return the memory that is left under the limit, or None if there is no limit."""
        headrooms = []
        for folder in self._folders_up_to_the_root("memory"):
            # Past memory.high nothing is killed, but every allocation is held up.
            words = _read_words(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
            limits = [int(word) for word in words if word.isdigit()]
            used = _read_words(folder, "memory.current", "memory.usage_in_bytes")
            if limits and used:
                # The page cache counts as used, but gives way.
                counters = _read_counters(folder / "memory.stat")
                cache = sum(
                    counters.get(f"total_{name}", counters.get(name, 0))
                    for name in ("active_file", "inactive_file")
                )
                headrooms.append(max(0, min(limits) - int(used[0]) + cache))
        return min(headrooms, default=None)

    def throttled_seconds(self) -> float:
        """Return how long a CPU quota has held the control group back since it was made."""
        counters = [
            _read_counters(folder / "cpu.stat") for folder in self._folders_up_to_the_root("cpu")
        ]
        return sum(
            counter.get("throttled_usec", 0) / 1e6 + counter.get("throttled_time", 0) / 1e9
            for counter in counters
        )

    def _folders_up_to_the_root(self, controller: str) -> Iterator[Path]:
        for _, controllers, group in self._membership:
            if not controllers or controller in controllers.split(","):
                mount = self._root / controller if controllers else self._root
                own = Path(group.lstrip("/"))
                yield from (mount / level for level in (own, *own.parents))


def text_or_nothing(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _read_words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in text_or_nothing(folder / name).split()]


def _read_counters(path: Path) -> dict[str, int]:
    words = text_or_nothing(path).split()
    return {name: int(value) for name, value in zip(words[::2], words[1::2], strict=True)}
