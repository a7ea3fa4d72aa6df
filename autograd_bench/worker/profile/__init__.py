"""Counts and profiles a call."""
