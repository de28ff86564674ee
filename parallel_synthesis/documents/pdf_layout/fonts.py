"""Which characters a font draws, where pdfminer would not know, or would take them for Latin letters."""

# ruff: noqa: RUF001

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fontTools.cffLib import CFFFontSet
from pdfminer.encodingdb import name2unicode
from pdfminer.glyphlist import glyphname2unicode
from pdfminer.pdffont import PDFFont, PDFType1Font
from pdfminer.pdfinterp import PDFResourceManager
from pdfminer.pdftypes import resolve1, stream_value

_TEX_NAMES = (
    "angbracketleft angbracketright circlecopyrt prime negationslash bardbl lessmuch greatermuch epsilon1 phi1 theta1 "
    "lscript mapsto floorleft floorright ceilingleft ceilingright latticetop circledot similarequal owner dotlessj"
)
_IN_SIZES = "parenleft parenright bracketleft bracketright braceleft braceright angbracketleft angbracketright radical"
_OPERATORS = "summation product integral union intersection"

glyphname2unicode |= dict(zip(_TEX_NAMES.split(), "⟨⟩◯′\u0338‖≪≫εφϑℓ↦⌊⌋⌈⌉⊤⊙≃∋ȷ", strict=True))
for _names, _sizes in ((_IN_SIZES, ("big", "Big", "bigg", "Bigg")), (_OPERATORS, ("text", "display"))):
    glyphname2unicode |= {name + size: glyphname2unicode[name] for name in _names.split() for size in _sizes}


class Fonts(PDFResourceManager):
    """It reads the encoding inside a compact font, which is where Ghostscript leaves ligatures and signs."""

    def get_font(self, objid: object, spec: Mapping[str, Any]) -> PDFFont:
        is_new = objid not in self._cached_fonts
        font = super().get_font(objid, spec)
        if is_new and isinstance(font, PDFType1Font):
            with suppress(Exception):  # most have no such encoding
                font.cid2unicode = {**font.cid2unicode, **_own_encoding(spec)}
        return font


def _own_encoding(spec: Mapping[str, Any]) -> dict[int, str]:
    stated = resolve1(spec.get("Encoding", {}))
    if not isinstance(stated, dict) or "BaseEncoding" in stated:
        return {}
    fonts = CFFFontSet()
    fonts.decompile(io.BytesIO(stream_value(resolve1(spec["FontDescriptor"])["FontFile3"]).get_data()), None)
    names = dict(enumerate(fonts[0].Encoding)) if isinstance(fonts[0].Encoding, list) else {}
    code = 0
    for entry in resolve1(stated.get("Differences", [])):
        if isinstance(entry, int):
            code = entry
        else:
            names[code], code = entry.name, code + 1
    found = {}
    for code, name in names.items():
        with suppress(KeyError, ValueError):
            found[code] = name2unicode(name)
    return found
