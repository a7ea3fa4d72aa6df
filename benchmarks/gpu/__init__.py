"""The trials on a GPU."""
