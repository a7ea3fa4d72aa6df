"""JSON as every command prints it."""

import json


def dumps(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"
