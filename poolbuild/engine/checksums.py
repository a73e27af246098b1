"""JSON under a checksum, so that damage to a stored record reads as its absence."""

from __future__ import annotations

import json
from hashlib import sha256

from poolbuild.jobs import Json


def with_checksum(document: Json, subject: str) -> bytes:
    """The subject says what this is, and in which version of its format."""
    body = json.dumps(document, separators=(",", ":")).encode()
    return _header(subject, body) + b"\n" + body


def parse_checksummed(stored: bytes, subject: str) -> Json | None:
    header, _, body = stored.partition(b"\n")
    try:
        document = json.loads(body) if header == _header(subject, body) else None
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def read_checksummed(path: str, subject: str) -> Json | None:
    try:
        with open(path, "rb") as file:
            return parse_checksummed(file.read(), subject)
    except OSError:
        return None


def _header(subject: str, body: bytes) -> bytes:
    return f"poolbuild {subject} {sha256(body).hexdigest()}".encode()
