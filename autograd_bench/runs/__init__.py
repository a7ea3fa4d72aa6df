"""`run`: the times of one build."""
