"""Joins the traces of several workers into one file for Perfetto."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

# Drawn as slices, counters and instants. Arrows are left out, as their ids collide across workers.
_KEPT_PHASES = ("X", "C", "i")
_BOOKKEEPING = ("Traces", "Spans", "")


def joined(traces: dict[str, Path]) -> str:
    """Join traces into one, each as a process under its label that starts at time zero.

    Only the events are kept: the rest of torch's export names the host and the user's folders.
    """
    events: list[dict[str, Any]] = []
    for number, (label, path) in enumerate(traces.items(), 1):
        # Torch does not escape every control character in a name.
        own_events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
        kept = [
            e for e in own_events if e.get("ph") in _KEPT_PHASES and e["pid"] not in _BOOKKEEPING
        ]
        start = min((event["ts"] for event in kept), default=0)
        events.append({"ph": "M", "name": "process_name", "pid": number, "args": {"name": label}})
        events += [event | {"pid": number, "ts": round(event["ts"] - start, 3)} for event in kept]
    return json.dumps({"traceEvents": events}) + "\n"
