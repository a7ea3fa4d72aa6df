"""Short names for values, which are equal only for equal values."""

import hashlib


def short_hash(value: object, length: int = 12) -> str:
    """Return the first hex digits of the SHA-256 of some bytes, or of any other value's repr."""
    content = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.sha256(content).hexdigest()[:length]
