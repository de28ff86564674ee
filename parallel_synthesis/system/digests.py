"""Short digests, by which a run knows its inputs again."""

import hashlib
import json
from pathlib import Path

from parallel_synthesis.errors import UserError

_CHARS = 16
_SAMPLES, _SAMPLE_BYTES = 256, 2**14


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()[:_CHARS]


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_CHARS]
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def sampled_digest(path: Path) -> str:
    """For weights, which take minutes to read whole, and which training changes throughout."""
    size, sampled = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
            file.seek(start)
            sampled.update(file.read(_SAMPLE_BYTES))
    return sampled.hexdigest()[:_CHARS]
