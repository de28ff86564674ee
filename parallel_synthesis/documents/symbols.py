"""Fonts that draw another sign than the character stored: an "m" in Symbol is a μ, and changes a unit."""

# ruff: noqa: RUF001

from functools import cache

PRIVATE_USE = range(0xF020, 0xF100)  # where Office moves these fonts' characters
UNKNOWN_SIGN = "[symbol]"


def _table(stored: str, shown: str) -> dict[str, str]:
    return dict(zip(stored, shown, strict=True))


_SYMBOL = (
    _table("abcdefghijklmnopqrstuvwxyz", "αβχδεφγηιϕκλμνοπθρστυϖωξψζ")
    | _table("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ")
    | _table('"$@\\^¢£¤¥«¬\xad®¯²³´µ¶·¸¹º»¼ÆÇÈÌÎÏÐÑÒÓÔÕÖ×ØÙÚÛÞåò', "∀∃≅∴⊥′≤⁄∞↔←↑→↓″≥×∝∂•÷≠≡≈…∅∩∪⊂∈∉∠∇®©™∏√⋅¬∧∨⇔⇒∑∫")
)
_DINGBATS = {
    "wingdings": _table("üûþýx¨opqr§lnuvØàßáâèJL«", "✓✗☑☒☒☐☐☐☐☐▪●■◆❖➢→←↑↓→☺☹★"),
    "wingdings2": _table("POQRST£*", "✓✗☒☑☒☒☐☐"),
    "zapfdingbats": _table("345678opqrlnH", "✓✔✕✖✗✘☐☐☐☐●■★"),
}


@cache
def _family(font: str) -> str:
    return font.rpartition("+")[2].lower().replace(" ", "").removesuffix("-regular").removesuffix("mt")


def as_drawn(text: str, font: str | None, *, private_only: bool = False) -> str:
    """`private_only` leaves ordinary characters alone, where a library has already translated them."""
    name = _family(font or "")
    if name in ("opensymbol", "symbol1"):  # LibreOffice's stand-in for Symbol, and its name for a second use of it
        name, private_only = "symbol", private_only or name == "opensymbol"
    if name != "symbol" and name not in _DINGBATS:
        return text

    def translate(character: str) -> str:
        if ord(character) in PRIVATE_USE:
            character = chr(ord(character) & 0xFF)
        elif private_only or ord(character) > 0xFF or character.isspace():
            return character
        return _SYMBOL.get(character, character) if name == "symbol" else _DINGBATS[name].get(character, UNKNOWN_SIGN)

    return "".join(map(translate, text))
