"""The steps in each case's time over many runs."""
