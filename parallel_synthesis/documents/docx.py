"""Word documents, with their notes, comments, charts, headers and footers."""

from copy import deepcopy
from pathlib import Path

from lxml import etree

from parallel_synthesis.documents.archive import read_embedded
from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.marks import aside, comment
from parallel_synthesis.documents.office.converter import Converter
from parallel_synthesis.documents.office.drawing import describe_graphic
from parallel_synthesis.documents.office.package import (
    Element,
    Package,
    attribute,
    name_of,
    open_package,
    relations_part,
)
from parallel_synthesis.documents.office.word_runs import (
    RunMarker,
    become_text,
    new_paragraph,
    new_run,
    plain_text,
)

_PAGES = {"first": " of the first page", "even": " of even pages"}


def read(path: Path, gallery: Gallery | None = None) -> str:
    converter = Converter(gallery)
    with open_package(path) as package:
        _Document(package, converter).spell_out()
        return converter.convert(package.to_bytes(), "docx")


class _Document:
    def __init__(self, package: Package, converter: Converter) -> None:
        self._package, self._converter = package, converter
        self._main = package.first_related("", "officeDocument", "word/document.xml")
        self._marker = RunMarker(package.xml(package.first_related(self._main, "styles", "word/styles.xml")))
        comments = package.xml(package.first_related(self._main, "comments", "word/comments.xml"))
        self._marker.mark(comments)
        self._comments = {attribute(c, "id"): comment(attribute(c, "author"), plain_text(c)) for c in comments}

    def spell_out(self) -> None:
        """Makes plain text of all that the converter would drop."""
        body = self._story(self._main).find("{*}body")
        if body is None:
            raise ValueError("it has no body")
        for part in self._package.related(self._main, "footnotes", "endnotes"):
            self._story(part)
        body.extend(new_paragraph(body, unplaced) for unplaced in self._comments.values())
        self._append_margins(body)

    def _story(self, part: str) -> Element:
        story = self._package.edit(part)
        self._marker.mark(story)
        for reference in list(story.iter("{*}commentReference")):
            text = self._comments.pop(attribute(reference, "id"), "")
            reference.getparent().addnext(new_run(story, f" {text}"))
        for drawing in list(story.iter("{*}drawing")):
            if drawing.find(".//{*}txbxContent") is None and (shown := describe_graphic(self._package, part, drawing)):
                self._replace(drawing, self._converter.placeholder(shown))
        for art in list(story.iter("{*}textpath")):
            if art.get("string") and (picture := next(art.iterancestors("{*}pict"), None)) is not None:
                self._replace(picture, aside("WordArt or watermark", art.get("string")))
        for chunk in list(story.iter("{*}altChunk")):
            if inner := self._package.target(part, chunk):
                text = read_embedded(inner, self._package.read(inner), self._converter.gallery)
                chunk.getparent().replace(chunk, new_paragraph(story, self._converter.placeholder(text)))
        return story

    @staticmethod
    def _replace(drawing: Element, text: str) -> None:
        """Along with the stand-in that newer drawings carry for older programs."""
        if name_of(drawing.getparent()) == "Choice":
            drawing = drawing.getparent().getparent()
        become_text(drawing, text)

    def _append_margins(self, body: Element) -> None:
        labels = {
            self._package.target(self._main, reference): _PAGES.get(attribute(reference, "type"), "")
            for reference in body.iter("{*}headerReference", "{*}footerReference")
        }
        seen = set()
        for kind in ("header", "footer"):
            for number, part in enumerate(self._package.related(self._main, kind)):
                story = self._story(part)
                content = kind, plain_text(story).strip(), tuple(self._package.related(part, "image"))
                if any(content[1:]) and content not in seen:
                    seen.add(content)
                    self._adopt_relations(part, story, f"{kind}{number}")
                    body.append(new_paragraph(body, aside(f"Page {kind}{labels.get(part, '')}")))
                    body.extend(deepcopy(story))

    def _adopt_relations(self, part: str, story: Element, prefix: str) -> None:
        """So that the story's links and pictures are still found from inside the body."""
        relations = self._package.edit(relations_part(self._main))
        for relation in self._package.xml(relations_part(part)):
            etree.SubElement(relations, relation.tag, dict(relation.attrib, Id=prefix + relation.get("Id")))
        for element in story.iter():
            element.attrib.update({key: prefix + value for key, value in element.items() if "relationships}" in key})
