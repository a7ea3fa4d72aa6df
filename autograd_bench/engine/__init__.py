"""Measures variants on cases: it owns every worker process, and the one schedule."""
