"""Pure functions from samples to intervals and verdicts."""
