"""PowerPoint decks, slide by slide, with their charts, notes and comments."""

import re
from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import aside, comment
from parallel_synthesis.documents.office.converter import Converter
from parallel_synthesis.documents.office.drawing import describe_graphic, mark_runs, shape_text
from parallel_synthesis.documents.office.package import (
    Element,
    Package,
    attribute,
    is_true,
    name_of,
    open_package,
    sibling_tag,
)

_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_MARGINS = {"ftr": "Footer", "hdr": "Header", "dt": "Date"}
_QUOTED_NOTES = re.compile(r"^> Notes:\n> ", re.MULTILINE)


def read(path: Path, gallery: Gallery | None = None) -> str:
    converter = Converter(gallery)
    with open_package(path) as package:
        main = package.first_related("", "officeDocument", "ppt/presentation.xml")
        slides = [package.target(main, entry) or "" for entry in package.xml(main).iterfind("{*}sldIdLst/{*}sldId")]
        authors = {
            author.get("id"): author.get("name")
            for part in package.related(main, "commentAuthors", "authors")
            for author in package.xml(part)
        }
        for number, part in enumerate(slides, 1):
            _spell_out(package, part, f"## Slide {number} of {len(slides)}", authors, converter)
        return _QUOTED_NOTES.sub("> Notes: ", converter.convert(package.to_bytes(), "pptx"))


def _spell_out(package: Package, part: str, heading: str, authors: dict[str, str], converter: Converter) -> None:
    """Makes plain text of all that the converter would drop."""
    slide = package.edit(part)
    if (shapes := slide.find("{*}cSld/{*}spTree")) is None:
        return
    closing = [*_margins(package, part, slide), *_comments(package, part, authors)]
    mark_runs(slide)
    for frame in list(slide.iter("{*}graphicFrame")):
        if text := describe_graphic(package, part, frame):
            # A newer chart comes with a stand-in for older programs, which goes too.
            whole = frame.getparent().getparent() if name_of(frame.getparent()) == "Choice" else frame
            whole.getparent().replace(whole, _text_shape(slide, converter.placeholder(text)))
    for shape in list(slide.iter("{*}sp", "{*}pic")):
        for text in _asides(package, part, shape):
            shape.addnext(_text_shape(slide, text))
    heading += "" if is_true(slide.get("show", "1")) else " (hidden)"
    shapes.insert(0, _text_shape(slide, converter.placeholder(heading)))
    shapes.extend(_text_shape(slide, text) for text in closing)
    for notes_part in package.related(part, "notesSlide"):
        notes = package.edit(notes_part)
        mark_runs(notes)
        spoken = (shape for shape in notes.iter("{*}sp") if _role(shape) in ("body", "") and _has_text(shape))
        if (first := next(spoken, None)) is not None:
            first.addprevious(_text_shape(notes, "Notes:"))


def _role(shape: Element) -> str:
    return attribute(shape.find("{*}nvSpPr/{*}nvPr/{*}ph"), "type")


def _has_text(shape: Element) -> bool:
    return any((text.text or "").strip() for text in shape.iter("{*}t"))


def _margins(package: Package, part: str, slide: Element) -> Iterator[str]:
    for shape in list(slide.iter("{*}sp")):
        if _role(shape) in _MARGINS:
            shape.getparent().remove(shape)
            if _has_text(shape):
                yield aside(_MARGINS[_role(shape)], shape_text(shape))
    # Text that is typed on a layout or a master shows on each of its slides.
    layouts = package.related(part, "slideLayout")
    for template in [*layouts, *(master for layout in layouts for master in package.related(layout, "slideMaster"))]:
        for shape in package.xml(template).iter("{*}sp"):
            if shape.find(".//{*}ph") is None and _has_text(shape) and shape.find(".//{*}fld") is None:
                yield aside("From the slide's template", shape_text(shape))


def _comments(package: Package, part: str, authors: dict[str, str]) -> Iterator[str]:
    for comments_part in package.related(part, "comments"):
        for entry in package.xml(comments_part).iter("{*}cm", "{*}reply"):
            body = entry.find("{*}txBody")
            text = entry.findtext("{*}text", "") if body is None else shape_text(body)
            yield comment(authors.get(entry.get("authorId")), text)


def _asides(package: Package, part: str, shape: Element) -> Iterator[str]:
    link = shape.find("*/{*}cNvPr/{*}hlinkClick")
    if link is not None and (address := package.target(part, link)) and address not in package:
        yield aside("It links to", address)
    if is_true(attribute(shape.find("*/{*}cNvPr"), "hidden")):
        yield aside("The shape above is hidden")
    if next(shape.iter("{*}videoFile", "{*}audioFile"), None) is not None:
        yield aside("A video or sound, not shown")


def _text_shape(slide: Element, text: str) -> Element:
    shape = etree.Element(sibling_tag(slide, "sp"))
    inner = etree.SubElement(shape, sibling_tag(slide, "txBody"))
    for name in ("p", "r", "t"):
        inner = etree.SubElement(inner, _DRAWING + name)
    inner.text = text
    return shape
