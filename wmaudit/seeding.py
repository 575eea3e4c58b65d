"""Stable hashes. Every random draw and every cache key derives from these, never from global state."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """Sixteen hex digits that identify JSON-serialisable values, the same on every machine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that is independent of the seed for any other parts."""
    return int(fingerprint(*parts), 16) >> 1
