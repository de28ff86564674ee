"""Users' files as text, and as JSON records."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from parallel_synthesis.errors import UserError

# What editors and spreadsheets save. Among all encodings, a short Western file is often taken for Baltic.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_NEXT_VALUE = re.compile(r"[^\s,\[\]\ufeff]")


def decode(data: bytes) -> str | None:
    """With line ends made uniform; None for bytes that are not text."""
    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False).best()
    return None if match is None else str(match).replace("\r\n", "\n").replace("\r", "\n")


def decode_declared(data: bytes, charset: str | None) -> str:
    """For the web, where any encoding occurs: the one in the header, else in the page, else the likeliest."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, [charset] if charset else [], is_html=True).unicode_markup or ""


def read_text(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if text is None:
        raise UserError(f"{path} is not text. Save it as UTF-8.")
    return text


def json_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of a JSON Lines file or a JSON array, each with its place. Decimals stay as written."""
    text = read_text(path)
    decoder = json.JSONDecoder(parse_float=Decimal, parse_constant=lambda _: None, strict=False)
    position, line = 0, 1
    while start := _NEXT_VALUE.search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            fault = f"{error.msg}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "too large"
            raise UserError(f"{path}, line {line}: not valid JSON ({fault}).") from error
        if not isinstance(value, dict):
            raise UserError(f"{path}, line {line}: expected a JSON object.")
        yield f"line {line}", value
        line += text.count("\n", start.start(), position)
