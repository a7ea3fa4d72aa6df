"""`bisect`: the commit that changed a case."""
