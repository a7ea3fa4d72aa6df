"""The records of a run, their file, and the classic tables."""
