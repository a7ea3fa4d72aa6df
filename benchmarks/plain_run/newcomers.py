"""Cases that a model wrote from the docs alone, without having read the tool's code."""

CASES = {}
