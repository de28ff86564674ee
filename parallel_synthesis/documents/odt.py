"""OpenDocument texts and presentations."""

from pathlib import Path

from lxml import etree

from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import aside, delimiters, marked, tick_box
from parallel_synthesis.documents.office.converter import Converter
from parallel_synthesis.documents.office.open_document import (
    TABLE,
    TEXT,
    Styles,
    become_text,
    comment_of,
    content_of,
    control_values,
    describe_object,
    inline_text,
    margins,
    mark_spans,
    plain_text,
)
from parallel_synthesis.documents.office.package import Element, Package, attribute, open_package

_PRESENTATION = "{urn:oasis:names:tc:opendocument:xmlns:presentation:1.0}"
_DRAWING = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"


def read(path: Path, gallery: Gallery | None = None) -> str:
    converter = Converter(gallery)
    with open_package(path) as package:
        content, named = content_of(package), package.xml("styles.xml")
        styles = Styles(named, content)
        mark_spans(content, styles, with_strike=False)
        _spell_out_changes(content)
        _spell_out_controls(content)
        for reading in list(content.iter(f"{TEXT}ruby-text")):
            become_text(reading, f"({inline_text(reading)})")
        _keep_shapes_apart(content)
        _spell_out_charts(package, content, converter)
        if (body := content.find("{*}body/{*}text")) is not None:
            for annotation in list(content.iter("{*}annotation")):
                become_text(annotation, f" {comment_of(annotation)} ")
            mark_spans(named, Styles(named), with_strike=True)
            for label, margin in margins(named):
                etree.SubElement(body, f"{TEXT}p").text = aside(label)
                body.extend(margin)
        else:
            _spell_out_slides(content, styles)
        return converter.convert(package.to_bytes(), "odp" if body is None else "odt")


def _spell_out_changes(content: Element) -> None:
    regions = {attribute(region, "id"): region for region in content.iter("{*}changed-region")}
    for place in list(content.iter(f"{TEXT}change", f"{TEXT}change-start", f"{TEXT}change-end")):
        if (region := regions.get(attribute(place, "change-id"))) is None:
            continue
        deletion = region.find("{*}deletion")
        etree.strip_elements(region, "{*}change-info")
        if place.tag == f"{TEXT}change":
            become_text(place, "" if deletion is None else marked(plain_text(deletion), "del"))
        elif region.find("{*}format-change") is None:
            opening, closing = delimiters("ins" if deletion is None else "del")
            become_text(place, opening if place.tag.endswith("start") else closing)


def _spell_out_controls(content: Element) -> None:
    values = control_values(content)
    for control in list(content.iter(f"{_DRAWING}control")):
        become_text(control, values.get(attribute(control, "control"), ""))
    for field in list(content.iter("{*}fieldmark")):
        settings = [(attribute(setting, "name"), attribute(setting, "value")) for setting in field]
        if attribute(field, "type").endswith("CHECKBOX"):
            become_text(field, tick_box(("Checkbox_Checked", "true") in settings))
        elif entries := [value for name, value in settings if name == "Dropdown_ListEntry"]:
            become_text(field, entries[int(dict(settings).get("Dropdown_Selected", 0))])


def _keep_shapes_apart(content: Element) -> None:
    """Shapes that are anchored in one paragraph would have their texts run together."""
    for paragraph in content.iterfind(f".//{_DRAWING}*/{TEXT}p"):
        paragraph.insert(0, space := etree.Element(f"{TEXT}s"))
        paragraph.text, space.tail = None, paragraph.text


def _spell_out_charts(package: Package, content: Element, converter: Converter) -> None:
    for frame in list(content.iter(f"{_DRAWING}frame")):
        if chart := describe_object(package, frame):
            frame[:] = _text_box(converter.placeholder(chart))


def _spell_out_slides(content: Element, styles: Styles) -> None:
    pages = content.findall("{*}body/*/{*}page")
    declared = {attribute(entry, "name"): entry.text for entry in content.iter("{*}footer-decl", "{*}header-decl")}
    for number, page in enumerate(pages, 1):
        is_hidden = styles.properties("drawing-page", attribute(page, "style-name")).get("visibility") == "hidden"
        page.insert(0, heading := _text_box(f"Slide {number} of {len(pages)}{' (hidden)' * is_hidden}"))
        heading.set(f"{_PRESENTATION}class", "title")  # the converter puts titles first
        for frame in page.iterfind(f".//{_DRAWING}frame[{TABLE}table]"):
            etree.strip_elements(frame, f"{_DRAWING}image")  # a preview of the table
        for annotation in list(page.iter("{*}annotation")):
            annotation.getparent().replace(annotation, _text_box(comment_of(annotation)))
        for kind in ("header", "footer"):
            if text := declared.get(attribute(page, f"use-{kind}-name")):
                page.append(_text_box(aside(kind.title(), text)))
        for notes in page.iterfind("{*}notes"):
            etree.strip_elements(notes, "{*}page-number", "{*}date-time", with_tail=False)
            if plain_text(notes).strip():
                notes.insert(0, _text_box("Notes:"))


def _text_box(text: str) -> Element:
    frame = etree.Element(f"{_DRAWING}frame")
    etree.SubElement(etree.SubElement(frame, f"{_DRAWING}text-box"), f"{TEXT}p").text = text
    return frame
