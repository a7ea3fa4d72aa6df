"""The built-in workloads, one to a file.

A file holds a getter of its own name and a literal `WORKLOAD`, which the controller reads without
importing the file. Raise its `version` whenever the work changes, so that old runs stop pairing.
It may name its `suite`, and with `"wrt": "parameters"` return a module in place of a function.
Getters draw on the CPU and then move, so that every device gets the same data.
"""
