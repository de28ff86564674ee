"""Plain text, source code, JSON, XML and the like, as they are."""

from pathlib import Path

from parallel_synthesis.errors import ToolError
from parallel_synthesis.system.text_files import decode


def read(path: Path) -> str:
    text = decode(path.read_bytes())
    if text is None or text.count("\0") > len(text) / 50:  # some exports pad a few fields with NUL
        raise ToolError("The file is not text, and there is no reader for its format. Try Python.")
    return text
