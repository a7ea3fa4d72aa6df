"""Measurements of the tool itself. docs/figures.md has the latest results."""
