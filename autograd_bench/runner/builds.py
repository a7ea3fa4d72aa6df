"""How to start a worker on a build of torch."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launcher:
    python: str = sys.executable
    environment: dict[str, str] = field(default_factory=dict)
    """Set on top of the controller's own environment."""
