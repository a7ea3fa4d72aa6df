"""Times calls, and keeps the machine's accidents out of those times."""
