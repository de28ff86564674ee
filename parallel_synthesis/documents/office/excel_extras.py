"""What an Excel sheet holds beside its cells: comments, links, text boxes, charts, pictures and page margins."""

import re
from collections.abc import Iterator
from functools import partial

from openpyxl.utils import range_boundaries

from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import aside, comment, tick_box, tidy
from parallel_synthesis.documents.office.charts import CellLookup, Points
from parallel_synthesis.documents.office.drawing import describe_graphic, shape_text
from parallel_synthesis.documents.office.excel_styles import rich_text
from parallel_synthesis.documents.office.package import Element, Package, attribute, name_of
from parallel_synthesis.documents.sheet import Sheet, address

_MARGIN_CODE = re.compile(r'&"[^"]*"|&K[0-9A-Fa-f+-]{6}|&\d+|&.')


def remarks(package: Package, part: str, root: Element, people: dict[str, str]) -> Iterator[tuple[int, int, str]]:
    for link in root.iterfind("{*}hyperlinks/*"):
        if target := package.target(part, link) or link.get("location"):
            yield *_corner(link), aside("link", target)
    threads = [entry for own in package.related(part, "threadedComment") for entry in package.xml(own)]
    threads = [entry for entry in threads if entry.get("ref")]
    for entry in threads:
        yield *_corner(entry), comment(people.get(entry.get("personId")), entry.findtext("{*}text", ""))
    # Each thread has a copy among the plain comments, for older programs.
    in_threads = {entry.get("ref") for entry in threads}
    for comments in map(package.xml, package.related(part, "comments")):
        authors = {str(number): author.text for number, author in enumerate(comments.iterfind("{*}authors/*"))}
        for entry in comments.iterfind("{*}commentList/*"):
            if entry.get("ref") not in in_threads and (text := entry.find("{*}text")) is not None:
                yield *_corner(entry), comment(authors.get(entry.get("authorId")), tidy(rich_text(text)))


def surroundings(package: Package, part: str, root: Element) -> Iterator[str]:
    for margin in root.iterfind("{*}headerFooter/*"):
        if text := margin_text(margin.text or ""):
            yield aside("Page header" if name_of(margin).endswith("Header") else "Page footer", text)
    if ranges := [rule.get("sqref") for rule in root.iterfind("{*}conditionalFormatting") if rule.get("sqref")]:
        yield aside("Colours from conditional formatting are not shown", ", ".join(dict.fromkeys(ranges)))
    if package.related(part, "oleObject", "package"):
        yield aside("Embedded object, not shown")
    for drawing in package.related(part, "vmlDrawing"):
        yield from tick_boxes(package.xml(drawing, recover=True))


def margin_text(coded: str) -> str:
    """A page header or footer without its codes for fonts, places and page numbers."""
    text = " ".join(_MARGIN_CODE.sub(lambda code: "&" if code[0] == "&&" else " ", coded).split())
    return "" if text in ("Page", "Page of") else text


def tick_boxes(drawing: Element | None) -> Iterator[str]:
    for control in () if drawing is None else drawing.iter("{*}ClientData"):
        if control.get("ObjectType") in ("Checkbox", "Radio"):
            label = " ".join(text for box in control.getparent().iter("{*}textbox") for text in box.itertext())
            corner = [int(number) for number in re.findall(r"\d+", control.findtext("{*}Anchor", ""))]
            place = f" at {address(corner[2] + 1, corner[0] + 1)}" if len(corner) > 2 else ""
            yield aside(f"Box{place}", f"{tick_box(control.findtext('{*}Checked', '0').strip() != '0')} {label}")


def drawings(package: Package, part: str, cells: CellLookup, gallery: Gallery) -> Iterator[str]:
    """The shapes of one drawing part."""
    for shape in package.xml(part, recover=True).iter("{*}sp", "{*}pic", "{*}graphicFrame"):
        if next(shape.iterancestors("{*}Fallback"), None) is not None:
            continue
        corners = (anchor.find("{*}from") for anchor in shape.iterancestors("{*}oneCellAnchor", "{*}twoCellAnchor"))
        corner = next(corners, None)
        row, column = (0, 0) if corner is None else (int(corner.findtext(f"{{*}}{n}") or 0) for n in ("row", "col"))
        place = address(row + 1, column + 1)
        if graphic := describe_graphic(package, part, shape, cells):
            yield f"At {place}: {graphic}"
        elif name_of(shape) == "pic":
            blip = shape.find(".//{*}blip")
            target = None if blip is None else package.target(part, blip, "embed")
            load = partial(package.read, target) if target and target in package else None
            yield f"At {place}: {gallery.mention(load, attribute(shape.find('.//{*}cNvPr'), 'descr'))}"
        elif text := tidy(shape_text(shape)):
            yield aside(f"Text box at {place}", text)


def cells_in(sheets: list[Sheet], reference: str) -> Points:
    name, _, span = reference.rpartition("!")
    sheet = next((sheet for sheet in sheets if sheet.name == name.strip("'").replace("''", "'")), None)
    if sheet is None or not re.fullmatch(r"\$?[A-Z]+\$?\d+(:\$?[A-Z]+\$?\d+)?", span):
        return {}
    left, top, right, bottom = range_boundaries(span)
    points: Points = {}
    for cell in sheet.cells:
        if top <= cell.row <= bottom and left <= cell.column <= right:
            index = cell.column - left if top == bottom else cell.row - top
            points[index] = f"{points[index]} / {cell.text}" if index in points else cell.text
    return points


def _corner(entry: Element) -> tuple[int, int]:
    column, row, _, _ = range_boundaries(entry.get("ref") or "A1")
    return row or 1, column or 1
