"""Reads a Callgrind dump, written without compression and with one event and one position."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable


def self_costs(lines: Iterable[str]) -> Counter[str]:
    """The instructions that each function ran itself, under a name that holds across builds."""
    costs: Counter[str] = Counter()
    library = function = ""
    follows_a_call = False
    for line in lines:
        key, _, value = line.rstrip("\n").partition("=")
        if key == "ob":
            library = os.path.basename(value)
        elif key == "fn":
            # A function without a symbol goes by its address, which moves with every build.
            function = f"unnamed code in {library}" if value.startswith("0x") else value
            function = re.sub(r"'\d+$", "", function)  # the depth of a recursion
        elif line[:1].isdigit() and not follows_a_call:  # that cost is the callee's
            costs[function] += sum(map(int, line.split()[1:2]))
        follows_a_call = key == "calls"
    return +costs
