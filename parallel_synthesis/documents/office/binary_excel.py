"""What xlrd passes over in an xls file: text boxes, charts, pictures and page margins. The layout is in [MS-XLS]."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import olefile

from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import aside
from parallel_synthesis.documents.office.excel_extras import margin_text

_BEGIN, _END, _SHEET_NAME, _CONTINUE = 0x0809, 0x000A, 0x0085, 0x003C
_OBJECT, _OBJECT_TEXT, _CHART, _CHART_TEXT, _PICTURE_STORE = 0x005D, 0x01B6, 0x1002, 0x100D, 0x00EB
_CONDITIONAL_FORMAT = 0x01B0
_MARGINS = {0x0014: "Page header", 0x0015: "Page footer"}
_COMMENT, _PICTURE, _TICK_BOXES = 0x19, 0x08, (0x0B, 0x0C)
_PICTURE_START = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff[\xe0\xdb]")


def extras_by_sheet(path: Path, gallery: Gallery) -> dict[str, list[str]]:
    if not olefile.isOleFile(str(path)):
        return {}
    with olefile.OleFileIO(str(path)) as file:
        stream = file.openstream("Workbook").read() if file.exists("Workbook") else b""
    records = list(_records(stream, 0))
    extras = {
        _string(parts[0][7:], parts[0][6]): list(_extras(stream, int.from_bytes(parts[0][:4], "little")))
        for kind, parts in records
        if kind == _SHEET_NAME
    }
    # Pictures are stored once for the whole workbook.
    store = b"".join(part for kind, parts in records if kind == _PICTURE_STORE for part in parts)
    for start in _PICTURE_START.finditer(store):
        next(iter(extras.values())).append(gallery.mention(lambda: store[start.start() :], "on one of the sheets"))  # noqa: B023
    return extras


def _records(stream: bytes, position: int) -> Iterator[tuple[int, list[bytes]]]:
    """Those of the part that starts there, each with its continuations."""
    depth = 0
    last: tuple[int, list[bytes]] = (0, [])
    while position + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, position)
        data = stream[position + 4 : position + 4 + size]
        position += 4 + size
        if kind == _CONTINUE:
            last[1].append(data)
            continue
        yield last
        last = (kind, [data])
        depth += (kind == _BEGIN) - (kind == _END)
        if depth <= 0:
            return


def _extras(stream: bytes, position: int) -> Iterator[str]:
    object_kind, has_rules = 0, False
    for kind, parts in _records(stream, position):
        if kind == _OBJECT:
            object_kind = int.from_bytes(parts[0][4:6], "little")
            if object_kind == _PICTURE:
                yield aside("This sheet has a picture or an embedded object")
        elif kind == _OBJECT_TEXT and object_kind != _COMMENT:
            length, text = int.from_bytes(parts[0][10:12], "little"), ""
            for part in parts[1:]:
                text += _string(part, length - len(text))
            if text.strip():
                yield aside("Tick box, whose state is not shown" if object_kind in _TICK_BOXES else "Text box", text)
        elif kind == _CHART:
            yield aside("A chart. Which cells it draws is not shown")
        elif kind == _CHART_TEXT and len(parts[0]) > 3:
            yield aside("Text in the chart", _string(parts[0][3:], parts[0][2]))
        elif kind in _MARGINS and (text := margin_text(_string(parts[0][2:], len(parts[0])))):
            yield aside(_MARGINS[kind], text)
        has_rules |= kind == _CONDITIONAL_FORMAT
    if has_rules:
        yield aside("Colours from conditional formatting are not shown")


def _string(data: bytes, length: int) -> str:
    """The first byte says whether a character takes two bytes."""
    return data[1:].decode("utf-16-le" if data and data[0] & 1 else "latin-1", "replace")[:length]
