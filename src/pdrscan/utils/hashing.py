"""Content hashes, cache keys and file fingerprints."""

import hashlib
import json
from pathlib import Path


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_key(*parts: object) -> str:
    """Return a 20-digit hash of `parts`. Keys are stored, so the algorithm must not change."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:20]


def get_file_stat(path: Path) -> tuple[str, int, int]:
    """Return the resolved path, size and modification time of a file."""
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def compute_file_fingerprint(path: str) -> str:
    """Return a hash of `get_file_stat` and the change time, or "" if `path` is inaccessible."""
    try:
        # The change time reveals a replacement that kept the size and modification time.
        return compute_key(get_file_stat(Path(path)), Path(path).stat().st_ctime_ns)
    except OSError, RuntimeError:
        return ""


def compute_file_id(path: str) -> str:
    """Return a hash that a rename keeps and a copy changes, or "" if `path` is inaccessible."""
    try:
        status = Path(path).stat()
    except OSError:
        return ""
    return compute_key(status.st_ino, status.st_size, status.st_mtime_ns)


def try_compute_sha256(path: str) -> str:
    """Return `compute_sha256` of `path`, or "" if it is not a readable regular file."""
    try:
        return compute_sha256(Path(path)) if Path(path).is_file() else ""
    except OSError:
        return ""
