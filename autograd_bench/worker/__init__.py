"""The process that imports torch. It runs on Python 3.8 and torch 2.0, and needs nothing else."""
