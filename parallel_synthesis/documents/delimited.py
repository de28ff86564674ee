"""CSV and TSV. The cells are shown as written, so no separator, date or leading zero can be misread."""

from pathlib import Path

from parallel_synthesis.documents import text


def read(path: Path) -> str:
    content = text.read(path).strip("\n")
    lines = sum(bool(line.strip()) for line in content.split("\n"))
    return f"{lines} non-empty lines\n{content}"
