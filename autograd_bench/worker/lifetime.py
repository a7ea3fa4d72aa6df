"""Ends this process with the one that started it, and first when memory runs out."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1


def die_with(owner: int) -> None:
    """Have this process end when the one with this id does, as far as the system allows."""
    if sys.platform == "linux":
        # Unlike a watching thread, this also ends a worker that is paused or stuck in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.name != "posix":
        return

    def watch() -> None:
        while _is_alive(owner):
            time.sleep(1)
        os._exit(1)

    # The parent is another process when the owner is gone already, or ran a wrapper script.
    if sys.platform != "linux" or os.getppid() != owner:
        threading.Thread(target=watch, daemon=True).start()


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True


def volunteer_for_the_oom_killer() -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
