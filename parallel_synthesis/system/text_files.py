"""Users' files as text, and as records."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.system.encodings import decode, with_newlines

_LARGEST_BYTES, _CHUNK_BYTES = 2 * 2**30, 2**20
_MOST_BAD_LINES = 1000
_REMARKS = ("#", "//", "```")  # between rows, and no rows themselves
_NEXT_VALUE = re.compile(r"[^\s,\[\]\ufeff]")


def read_text(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            # A single read would reserve the whole limit, however small the file.
            data = b"".join(islice(iter(partial(file.read, _CHUNK_BYTES), b""), _LARGEST_BYTES // _CHUNK_BYTES + 1))
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if len(data) > _LARGEST_BYTES:
        raise UserError(f"{path} is past the limit of {_LARGEST_BYTES >> 30} GB for a text file.")
    found = decode(data)
    if not found or found.doubt:
        raise UserError(f"{path}: {found.doubt if found else 'it is not text'}. Save it as UTF-8.")
    return with_newlines(found.text)


def json_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a JSON Lines file or a JSON array, each with its place. Decimals stay as written."""
    for place, entry in json_entries(path, parse_float=Decimal):
        if isinstance(entry, str):
            raise UserError(f"{path}, {place}: {entry}.")
        yield place, entry


def json_entries(path: Path, parse_float: Callable[[str], Any] = float) -> Iterator[tuple[str, dict[str, Any] | str]]:
    """Like `json_records`, but a bad entry comes as what is wrong with it, and reading goes on at the next line."""
    text = read_text(path)
    decoder = json.JSONDecoder(parse_float=parse_float, parse_constant=lambda _: None, strict=False)
    position, line, faults = 0, 1, 0
    while start := _NEXT_VALUE.search(text, position):
        line += text.count("\n", position, start.start())
        if text.startswith(_REMARKS, start.start()):
            position = _end_of_line(text, start.start())
            continue
        try:
            value, position = decoder.raw_decode(text, start.start())
            entry = value if isinstance(value, dict) else "expected a JSON object"
        except (ValueError, RecursionError) as error:
            fault = f"{error.msg}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "too large"
            entry = f"not valid JSON ({fault})"
        if isinstance(entry, str):
            position, faults = _end_of_line(text, start.start()), faults + 1
        if faults > _MOST_BAD_LINES:
            raise UserError(f"{path} is not JSON Lines: more than {_MOST_BAD_LINES} of its lines are no JSON object.")
        yield f"line {line}", entry
        line += text.count("\n", start.start(), position)


def _end_of_line(text: str, position: int) -> int:
    found = text.find("\n", position)
    return len(text) if found < 0 else found


def parquet_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow
    from pyarrow import parquet

    try:
        with path.open("rb") as file:
            rows = parquet.ParquetFile(file).read(use_threads=False).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"{path} is not a readable parquet file: {describe(error)}") from error
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))
