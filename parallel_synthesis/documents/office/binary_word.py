"""The text of a doc file with its characters' properties, which the converter does not give. See [MS-DOC]."""

import bisect
import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import olefile

from parallel_synthesis.documents.marks import Mark, marked
from parallel_synthesis.documents.symbols import as_drawn
from parallel_synthesis.errors import ToolError

STORIES = ("body", "footnotes", "margins", "macros", "comments", "endnotes", "text boxes", "margins' text boxes")
_STORY_LENGTHS, _RUN_PAGES, _FONTS, _PIECES = 0x4C, 0xFA, 0x112, 0x1A2  # where the file's header gives them
_PAGE_BYTES = 512
_ONE_BYTE_TEXT = 1 << 30
_SHIFT, _SYMBOL, _FONT = 0x2A48, 0x6A09, 0x4A4F
_SWITCHES: dict[int, Mark] = {0x0800: "del", 0x0801: "ins", 0x083C: "hidden", 0x2A53: "struck"}
_WORDS = re.compile("[^\0-\x1f]{1,200}")
# The header of a JPEG or PNG record: its size, then one or two digests and a tag. See [MS-ODRAW].
_PICTURE_RECORD = re.compile(rb"(?s)[\x1d\x1e]\xf0(.{4})(?:.{17}|.{33})(?=\x89PNG|\xff\xd8\xff)")
_WORD_2, _WORD_6_AND_95 = b"\xdb\xa5", (b"\xdc\xa5", b"\x97\xa6", b"\x98\xa6", b"\x99\xa6")
_TOO_OLD = "The file is in the format of Word 95 or older, which is not read."
_OPERAND_BYTES = (1, 1, 2, 4, 2, 2, None, 3)


@dataclass(frozen=True)
class Run:
    start: int
    end: int
    shown: str
    """With its marks, and with the signs that its font draws."""


@dataclass(frozen=True)
class WordText:
    text: str
    runs: list[Run]
    """Those that are shown otherwise than they are stored."""
    stories: dict[str, range]


def open_word_file(content: bytes) -> olefile.OleFileIO:
    """It is held in memory, so it needs no closing."""
    if content.startswith(_WORD_2):
        raise ToolError(_TOO_OLD)
    file = olefile.OleFileIO(io.BytesIO(content))
    if file.exists("WordDocument") and file.openstream("WordDocument").read(2) in _WORD_6_AND_95:
        raise ToolError(_TOO_OLD)
    return file


def stored_pictures(file: olefile.OleFileIO) -> Iterator[bytes]:
    for stream in (file.openstream(name).read() for name in ("Data", "WordDocument") if file.exists(name)):
        end = 0
        while record := _PICTURE_RECORD.search(stream, end):
            end = max(record.end(1) + int.from_bytes(record[1], "little"), record.end())
            yield stream[record.end() : end]


def read_word_text(file: olefile.OleFileIO) -> WordText:
    main = file.openstream("WordDocument").read()
    table = file.openstream("1Table" if main[11] & 2 else "0Table").read()
    styled = sorted(_styled_bytes(main, _listed(main, table, _RUN_PAGES)))
    ends = [end for _, end, _ in styled]
    fonts = list(_font_names(_listed(main, table, _FONTS)))
    texts, runs = [], []
    for first, length, offset, width in _pieces(_listed(main, table, _PIECES)):
        data = main[offset : offset + length * width]
        # One character to a position, even where two positions make one character.
        texts.append(data.decode("cp1252", "replace") if width == 1 else "".join(map(chr, memoryview(data).cast("H"))))
        for index in range(bisect.bisect_right(ends, offset), len(styled)):
            start, end, properties = styled[index]
            if start >= offset + len(data):
                break
            start, end = (
                first + (min(max(byte, offset), offset + len(data)) - offset) // width for byte in (start, end)
            )
            # Control characters end paragraphs and cells, and enclose fields.
            for piece in _WORDS.finditer(texts[-1], start - first, end - first):
                if (shown := _shown(piece[0], properties, fonts)) != piece[0]:
                    runs.append(Run(first + piece.start(), first + piece.end(), shown))
    bounds = pairwise(accumulate(struct.unpack_from("<8i", main, _STORY_LENGTHS), initial=0))
    return WordText("".join(texts), runs, {name: range(*span) for name, span in zip(STORIES, bounds, strict=True)})


def _listed(main: bytes, table: bytes, place: int) -> bytes:
    offset, size = struct.unpack_from("<II", main, place)
    return table[offset : offset + size]


def _pieces(data: bytes) -> Iterator[tuple[int, int, int, int]]:
    """For each stretch of text: its first position, its length, its offset in the file and its bytes to a character."""
    while data[0] == 1:
        data = data[3 + int.from_bytes(data[1:3], "little") :]
    count = (int.from_bytes(data[1:5], "little") - 4) // 12
    for number, (first, last) in enumerate(pairwise(struct.unpack_from(f"<{count + 1}I", data, 5))):
        (offset,) = struct.unpack_from("<I", data, 5 + 4 * (count + 1) + 8 * number + 2)
        yield (first, last - first, *(((offset ^ _ONE_BYTE_TEXT) // 2, 1) if offset & _ONE_BYTE_TEXT else (offset, 2)))


def _styled_bytes(main: bytes, index: bytes) -> Iterator[tuple[int, int, bytes]]:
    count = (len(index) - 4) // 8
    for number in struct.unpack_from(f"<{count}I", index, 4 * (count + 1)):
        page = main[number * _PAGE_BYTES : (number + 1) * _PAGE_BYTES]
        for run, (start, end) in enumerate(pairwise(struct.unpack_from(f"<{page[-1] + 1}I", page))):
            if place := 2 * page[4 * (page[-1] + 1) + run]:
                yield start, end, page[place + 1 : place + 1 + page[place]]


def _font_names(data: bytes) -> Iterator[str]:
    position = 4
    while position < len(data):
        entry = data[position + 1 : position + 1 + data[position]]
        yield entry[39:].decode("utf-16-le", "replace").partition("\0")[0]
        position += 1 + data[position]


def _shown(text: str, properties: bytes, fonts: list[str]) -> str:
    marks: list[Mark] = []
    font = ""
    while len(properties) > 2:
        code = int.from_bytes(properties[:2], "little")
        size = _OPERAND_BYTES[code >> 13] or 1 + properties[2]
        operand, properties = properties[2 : 2 + size], properties[2 + size :]
        if code == _SHIFT and operand[0]:
            marks.insert(0, "sup" if operand[0] == 1 else "sub")
        elif code in _SWITCHES and operand[0] & 1:
            marks.append(_SWITCHES[code])
        elif code in (_FONT, _SYMBOL):
            number = int.from_bytes(operand[:2], "little")
            font = "".join(fonts[number : number + 1])
            text = chr(int.from_bytes(operand[2:], "little")) * len(text) if code == _SYMBOL else text
    return marked(as_drawn(text, font), *marks)
