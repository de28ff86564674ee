"""Word documents: paragraphs and tables in their order."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docx import Document
from docx.oxml.ns import qn
from docx.table import Table
from docx.text.paragraph import Paragraph

from parallel_synthesis.tools.readers.archive import check_office_file
from parallel_synthesis.tools.readers.table import render_table

# All that is shown, which includes tracked insertions, fields and text boxes. `Paragraph.text` leaves those out.
_SHOWN = "(.//w:t | .//w:r/w:tab | .//w:br | .//m:t)[not(ancestor::*[local-name() = 'Fallback' or local-name() = 'moveFrom'])]"  # noqa: E501


def read(path: Path) -> str:
    check_office_file(path)
    document = Document(str(path))
    lines = list(_blocks(document.element.body, document))
    for label in ("header", "footer"):
        parts = [getattr(section, label) for section in document.sections]
        texts = [text for part in parts if not part.is_linked_to_previous for text in _blocks(part._element, part)]
        lines += [f"[Page {label}] {text}" for text in dict.fromkeys(texts)]
    return "\n".join(lines)


def _blocks(container: Any, parent: Any) -> Iterator[str]:
    for element in container:
        if element.tag == qn("w:p") and (text := _paragraph(Paragraph(element, parent))):
            yield text
        elif element.tag == qn("w:tbl"):
            rows = Table(element, parent).rows
            yield render_table([" ".join(_blocks(cell._tc, parent)) for cell in row.cells] for row in rows)
        elif element.tag in (qn("w:sdt"), qn("w:sdtContent")):
            yield from _blocks(element, parent)


def _paragraph(paragraph: Paragraph) -> str:
    breaks = {qn("w:tab"): "\t", qn("w:br"): "\n"}
    text = "".join(breaks.get(part.tag) or part.text or "" for part in paragraph._p.xpath(_SHOWN)).strip()
    style = paragraph._p.style or ""
    if text and style.startswith(("Heading", "Title")):
        return f"# {text}"
    return f"- {text}" if text and (style.startswith("List") or paragraph._p.xpath("w:pPr/w:numPr")) else text
