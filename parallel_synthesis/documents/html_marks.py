"""Writes into a page's text what a browser shows and Markdown would lose."""

import re
from typing import Any

from parallel_synthesis.documents.marks import Mark, aside, delimiters, list_number, tick_box
from parallel_synthesis.documents.table import covered_by

Element = Any

_SMALL_AND_MOVED = (
    r"font-size\s*:\s*0?\.[4-7]\d*em;\s*position\s*:\s*relative;\s*top\s*:\s*"  # as LibreOffice writes them
)
_DECLARATIONS: dict[Mark, re.Pattern[str]] = {
    "sup": re.compile(rf"vertical-align\s*:\s*(super|[1-9]\d%)|{_SMALL_AND_MOVED}-0?\.\d", re.IGNORECASE),
    "sub": re.compile(rf"vertical-align\s*:\s*sub|{_SMALL_AND_MOVED}0?\.\d", re.IGNORECASE),
    "struck": re.compile(r"text-decoration[\w-]*\s*:[^;]{0,60}line-through", re.IGNORECASE),
}
NOT_DISPLAYED = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_ONE_CLASS = re.compile(r"\s*\w*\.([\w-]+)\s*")
_LIST_TYPES = {"a": "lower_alpha", "A": "upper_alpha", "i": "lower_roman", "I": "upper_roman"}
_NO_VALUE_SHOWN = ("hidden", "password", "submit", "button", "reset", "image", "file")
_NO_TEXT = ("script", "style", "head", "title", "svg", "template", "noscript", "iframe")
_WIDEST_SPAN = 100


def spell_out(page: Element) -> None:
    for control in list(page.iter("input", "select", "textarea")):
        replace_by_text(control, f" {_value(control)} ")
    for listing in page.iter("ol"):
        _number(listing)
    by_class = _marks_by_class(page)
    for element in page.iter("*"):
        for mark in _marks(element, by_class) if element.attrib or element.tag in ("ins", "strike") else ():
            _mark_texts(element, mark)
    for table in page.iter("table"):
        _fill_merged_cells(table)


def replace_by_text(element: Element, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag, element.text = "span", _storable(text)


def _storable(text: str) -> str:
    """The parser lets control characters in, but they cannot be assigned."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", text)


def _value(control: Element) -> str:
    kind = control.get("type", "").lower()
    if control.tag == "select":
        options = list(control.iter("option"))
        chosen = [option for option in options if option.get("selected") is not None] or options[:1]
        others = ", ".join("".join(option.itertext()) for option in options if option not in chosen)
        selected = aside("selected", ", ".join("".join(option.itertext()) for option in chosen))
        return f"{selected} {aside('not selected', others) if others else ''}"
    if kind in ("checkbox", "radio"):
        return tick_box(control.get("checked") is not None)
    return "" if kind in _NO_VALUE_SHOWN else control.get("value") or "".join(control.itertext())


def _number(listing: Element) -> None:
    """Markdown can only count up in digits."""
    items = listing.findall("li")
    step = -1 if listing.get("reversed") is not None else 1
    if listing.get("type") in _LIST_TYPES or step < 0 or any(item.get("value") for item in items):
        number = _whole_number(listing.get("start"), len(items) if step < 0 else 1)
        listing.tag = "div"
        for item in items:
            number = _whole_number(item.get("value"), number)
            label = list_number(_LIST_TYPES.get(listing.get("type"), "decimal"), number)
            item.tag, item.text = "div", _storable(f"{label} {item.text or ''}")
            number += step


def _whole_number(text: str | None, default: int) -> int:
    return int(text) if text and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", text) else default


def _marks_by_class(page: Element) -> dict[str, list[Mark]]:
    """From the page's own rules for a single class. Linked style sheets are not fetched."""
    by_class: dict[str, list[Mark]] = {}
    for rule in "}".join(style.text or "" for style in page.iter("style")).split("}"):
        selectors, _, declarations = rule.rpartition("{")
        if marks := _declared(declarations):
            for selector in selectors.rpartition("*/")[2].split(","):
                if found := _ONE_CLASS.fullmatch(selector):
                    by_class[found[1]] = marks
    return by_class


def _declared(declarations: str) -> list[Mark]:
    return [mark for mark, pattern in _DECLARATIONS.items() if pattern.search(declarations)]


def _marks(element: Element, by_class: dict[str, list[Mark]]) -> list[Mark]:
    style = element.get("style", "")
    marks = _declared(style) + [mark for name in element.get("class", "").split() for mark in by_class.get(name, ())]
    if element.tag in ("ins", "strike"):
        marks.append("ins" if element.tag == "ins" else "struck")
        element.tag = "span"
    if (element.get("hidden") is not None or NOT_DISPLAYED.search(style)) and element.tag == "tr":
        marks.append("hidden")  # other hidden text is left out, as by a browser
        element.attrib.pop("hidden", None)
        element.attrib.pop("style", None)
    own = {"s": "struck", "del": "struck"}.get(element.tag, element.tag)
    return [mark for mark in dict.fromkeys(marks) if mark != own]


def _mark_texts(element: Element, mark: Mark) -> None:
    opening, closing = delimiters(mark)
    for inner in element.iter("*"):
        if (inner.text or "").strip() and inner.tag not in _NO_TEXT:
            inner.text = _storable(f"{opening}{inner.text}{closing}")
        if (inner.tail or "").strip() and inner is not element:
            inner.tail = _storable(f"{opening}{inner.tail}{closing}")


def _cell(row: Element, text: str) -> Element:
    cell = row.makeelement("td")
    cell.text = _storable(text)
    return cell


def _fill_merged_cells(table: Element) -> None:
    """So that a label that spans several rows or columns stands in each of them."""
    below: dict[int, tuple[int, str]] = {}
    for row in table.xpath("tr | */tr"):
        cells, column = [cell for cell in row if cell.tag in ("td", "th")], 0
        for cell in [*cells, None]:
            while below.get(column, (0, ""))[0] > 0:
                rows_left, text = below[column]
                row.insert(len(row) if cell is None else row.index(cell), _cell(row, text))
                below[column], column = (rows_left - 1, text), column + 1
            if cell is not None:
                width = min(max(_whole_number(cell.get("colspan"), 1), 1), _WIDEST_SPAN)
                height = _whole_number(cell.attrib.pop("rowspan", None), 1)
                text = covered_by(" ".join("".join(cell.itertext()).split())) if max(width, height) > 1 else ""
                if width > 1 and len(cells) > 1:  # a title across the table labels no column
                    del cell.attrib["colspan"]
                    for _ in range(width - 1):
                        cell.addnext(_cell(row, text))
                if height > 1:
                    below |= dict.fromkeys(range(column, column + width), (height - 1, text))
                column += width
