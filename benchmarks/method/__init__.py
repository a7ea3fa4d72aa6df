"""How often each method of comparing two builds is right, when the truth is known."""
