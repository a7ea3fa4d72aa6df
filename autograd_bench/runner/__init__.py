"""Builds, worker processes, schedules and limits."""
