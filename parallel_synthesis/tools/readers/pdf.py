"""PDFs, page by page, with tables, and OCR where a page is only a picture."""

from pathlib import Path
from typing import Any

import pdfplumber
from pdfminer.pdfdocument import PDFPasswordIncorrect
from pdfplumber.utils.exceptions import PdfminerException

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.readers.formats import IMAGE
from parallel_synthesis.tools.readers.table import render_table

_MOST_OCR_PAGES = 40
_STAMP_CHARS = 40  # a scan often carries a page number or a stamp as real text
_OCR_DPI = 200
_LONGEST_SIDE_PIXELS = 5000


def read(path: Path) -> str:
    try:
        document = pdfplumber.open(path)
    except PdfminerException as error:
        if isinstance(error.args[0], PDFPasswordIncorrect):
            raise ToolError("The file is encrypted, and needs a password.") from error
        raise
    parts, scans = [], 0
    with document:
        for page in document.pages:
            text = _text_and_tables(page)
            if len(text) < _STAMP_CHARS and page.images:
                scans += 1
                text += f"\n{_scan(page)}" if scans <= _MOST_OCR_PAGES else "\n[A scan, past the limit for OCR.]"
            parts.append(f"## Page {page.page_number} of {len(document.pages)}\n{text.strip()}")
            page.close()
    return "\n\n".join(parts)


def _text_and_tables(page: Any) -> str:
    # A frame around a paragraph or a figure is no table.
    tables = [table for table in page.find_tables() if len(table.rows) > 1 and len(table.columns) > 1]
    cells = [cell for table in tables for cell in table.cells]

    def outside_tables(thing: dict[str, Any]) -> bool:
        x, y = (thing["x0"] + thing["x1"]) / 2, (thing["top"] + thing["bottom"]) / 2
        return not any(left <= x < right and top <= y < bottom for left, top, right, bottom in cells)

    # In the order written, which keeps two columns apart.
    lines = page.filter(outside_tables).extract_text_lines(use_text_flow=True, x_tolerance_ratio=0.15)
    blocks = [(line["top"], line["text"]) for line in lines]
    for table in tables:
        below = next((index for index, (top, _) in enumerate(blocks) if top > table.bbox[1]), len(blocks))
        blocks.insert(below, (table.bbox[1], render_table(table.extract())))
    return "\n".join(text for _, text in blocks)


def _scan(page: Any) -> str:
    if command := IMAGE.install_command:
        return f"[A scan. For OCR, the user can run: {command}]"
    from parallel_synthesis.tools.readers.image import recognise

    dpi = min(_OCR_DPI, 72 * _LONGEST_SIDE_PIXELS / max(page.width, page.height))
    return f"[A scan, read by OCR]\n{recognise(page.to_image(resolution=dpi).original)}"
