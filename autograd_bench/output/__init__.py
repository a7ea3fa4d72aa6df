"""The writers and the wording that all features share."""
