"""`rank`: the fastest correct way to differentiate a function."""
