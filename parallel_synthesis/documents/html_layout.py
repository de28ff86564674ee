"""Writes out what a page keeps behind a click, in a form or in a table that only places things."""

import re
from contextlib import suppress
from urllib.parse import urljoin

from parallel_synthesis.documents.html_marks import NOT_DISPLAYED, Element, replace_by_text
from parallel_synthesis.documents.marks import aside

_PANEL = re.compile(r"collaps|accordion|tab-?(pane|content|body)|\btabs?\b|\bpanel\b|spoiler|toggle|expand|NavContent")
_MOST_FIELDS, _MOST_VALUES, _LONGEST_VALUE = 30, 12, 60


def show_collapsed(page: Element) -> None:
    """A hidden part counts as collapsed if its own attributes say so, or if a control names it."""
    hidden = [each for each in page.xpath("//*[@hidden or @style or @aria-hidden]") if _is_hidden(each)]
    pointers = page.xpath("//@aria-controls | //@data-target | //@data-bs-target | //@data-tab | //@onclick")
    pointers += [address for address in page.xpath("//a/@href") if address.startswith("#")]
    named = set(re.findall(r"[\w-]+", " ".join(pointers))) if hidden else set()
    for part in hidden:
        is_marked = part.get("hidden") == "until-found" or part.get("role") in ("tabpanel", "region")
        if part.tag != "tr" and (is_marked or part.get("id") in named or _PANEL.search(part.get("class", ""))):
            for name in ("hidden", "style", "aria-hidden"):
                part.attrib.pop(name, None)
            if "".join(part.itertext()).strip() and part.tag not in ("table", "tbody", "ul", "ol", "td"):
                label = part.makeelement("span")
                label.text, label.tail, part.text = "[Shown on a click:] ", part.text, None
                part.insert(0, label)


def _is_hidden(element: Element) -> bool:
    return element.get("hidden") is not None or bool(NOT_DISPLAYED.search(element.get("style", "")))


def unwrap_layout_tables(page: Element) -> None:
    """Markdown has no table in a table. The outer one's cells become blocks, each row's behind the last's."""
    holders = [table for table in page.xpath("//table[.//table]") if any(map(_is_grid, table.iterfind(".//table")))]
    for table in [*holders, *page.xpath("//table[@role='presentation' or @role='none']")]:
        rows = table.xpath("tr | */tr")
        headings = ["".join(cell.itertext()).strip() for cell in rows[0].findall("th")] if rows else []
        for row in rows:
            cells = row.xpath("td | th")
            for heading, cell in zip(headings, cells, strict=False) if len(headings) == len(cells) else ():
                if row is not rows[0]:
                    replace_by_text(label := cell.makeelement("span"), f"{heading}: ")
                    label.tail, cell.text = cell.text, None
                    cell.insert(0, label)
        for part in table.xpath(". | caption | thead | tbody | tfoot | tr | */tr | tr/* | */tr/*"):
            part.tag = (
                "div" if part.tag in ("table", "caption", "thead", "tbody", "tfoot", "tr", "td", "th") else part.tag
            )


def _is_grid(table: Element) -> bool:
    return sum(len(row.xpath("td | th")) > 1 for row in table.xpath("tr | */tr")) > 1


def describe_forms(page: Element, base_url: str) -> None:
    """With these, a GET form can be sent as an address."""
    for form in list(page.iter("form")):
        values: dict[str, list[str]] = {}
        for field in form.xpath(".//*[self::input or self::select or self::textarea or self::button][@name != '']"):
            options = [each.get("value", "".join(each.itertext()).strip()) for each in field.iter("option")]
            values.setdefault(field.get("name"), []).extend(options or [field.get("value", "")])
        if not values:
            continue
        action = form.get("action", "").strip()
        with suppress(ValueError):
            action = urljoin(urljoin(base_url, "".join(page.xpath("(//base/@href)[1]"))), action)
        method = "POST" if form.get("method", "").strip().lower() == "post" else "GET"
        fields = ", ".join(f"{name}={_listed(each)}" for name, each in list(values.items())[:_MOST_FIELDS])
        replace_by_text(note := form.makeelement("p"), aside("Form", f"{method} {action} with {fields}"))
        note.tag = "p"
        form.addprevious(note)


def _listed(values: list[str]) -> str:
    shown = [value if len(value) <= _LONGEST_VALUE else "…" for value in values[:_MOST_VALUES]]
    return " or ".join(value or '""' for value in shown) + " or …" * (len(values) > _MOST_VALUES)
