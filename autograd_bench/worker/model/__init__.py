"""Loads a model, binds its derivatives, and reduces their values to a few numbers."""
