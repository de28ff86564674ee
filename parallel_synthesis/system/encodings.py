"""Bytes into text, by chardet."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

_WESTERN = "Windows-1252"
_SAMPLE_WORDS = 20_000
_WORD_BEYOND_ASCII = re.compile(rb"(?<![^\s,;])[^\s,;\x80-\xff]*+[\x80-\xff][^\s,;]*")
# Curly quotes, dashes, currencies and the like say nothing of a language.
_LONE_SIGN = re.compile(
    rb"(?<![\x80-\xff])[\x80\x85\x91-\x97\x99\xa0\xa3\xa7\xa9\xae\xb0-\xb2\xb5\xbd\xd7](?![\x80-\xff])"
)
_ANOTHER_SCRIPT = re.compile(rb"[\x80-\xff]{5}")
_LEAST_CONFIDENCE, _ENOUGH_WORDS = 0.1, 12


@dataclass(frozen=True)
class Decoded:
    text: str
    doubt: str = ""
    """Set if the encoding is unclear, or some bytes do not fit it. The text is then the likeliest."""


def decode(data: bytes) -> Decoded | None:
    """None for bytes that are not text."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in data[:4] and b"\x1b$" not in data:  # UTF-16 and ISO 2022 can pass for UTF-8
            return Decoded(data.decode("utf-8-sig"))
    import chardet

    # Among English headings and numbers, a few words of another language would not count.
    found = (word[0] for word in islice(_WORD_BEYOND_ASCII.finditer(data), _SAMPLE_WORDS))
    words = [word for word in found if not _LONE_SIGN.sub(b"", word).isascii()]
    sample = b" ".join(words) if words and b"\0" not in data else data
    guess = chardet.detect(sample, prefer_superset=True, exclude_encodings=["iso-8859-15"])
    if not (encoding := guess["encoding"]):
        return None
    if guess["confidence"] < 0.5 and not words:
        encoding = _WESTERN
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        doubt = f"line {data.count(10, 0, error.start) + 1} has bytes that are not {encoding}, as the rest is"
        return None if b"\0" in data else Decoded(data.decode(encoding, "replace"), doubt)
    if guess["confidence"] >= _LEAST_CONFIDENCE or len(set(words)) >= _ENOUGH_WORDS or _ANOTHER_SCRIPT.search(sample):
        return Decoded(text)
    readings = ([word.decode(name, "replace")[:40] for name in (encoding, _WESTERN)] for word in words)
    doubts = (f"its encoding is unclear, and a word may be {one} or {other}" for one, other in readings if one != other)
    return Decoded(text, next(doubts, ""))


def decode_declared(data: bytes, charset: str | None) -> str:
    """For the web and mail, in a browser's order: the byte order mark, the header, the page's own word, the likeliest.

    A label means what it does to a browser, so Latin-1 is Windows-1252. It is passed over only if it is plainly wrong.
    """
    from w3lib.encoding import html_body_declared_encoding, read_bom, resolve_encoding

    labels = [read_bom(data)[0], charset, html_body_declared_encoding(data)]
    for label in filter(None, labels):
        with suppress(LookupError, ValueError):
            text = data.decode(resolve_encoding(label) or label, "replace").removeprefix("\ufeff")
            if text.count("\ufffd") * 2 <= len(text) - len(text.encode("ascii", "ignore")):
                return text
    return found.text if (found := decode(data)) else ""


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
