"""`ab` and `compare`: verdicts on two builds, their table, and the gate."""
