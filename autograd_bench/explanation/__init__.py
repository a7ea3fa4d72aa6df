"""`explain`: where a case's time goes, and what changed between two builds."""
