"""`report`: pages, and exports to other tools."""
