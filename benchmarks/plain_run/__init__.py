"""Real libraries under this tool, beside a plain loop or plain pytest."""
