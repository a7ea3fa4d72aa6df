"""What to run: models, tasks, and the cases that a command line selects."""
