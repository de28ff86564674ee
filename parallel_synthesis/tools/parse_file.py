"""The parse_file tool."""

import asyncio
from pathlib import Path

from parallel_synthesis.errors import ToolError
from parallel_synthesis.text_files import decode
from parallel_synthesis.tools.base import Arguments, Caller, Many, Output
from parallel_synthesis.tools.settings import Environment


class ParseFileArguments(Arguments):
    files: Many


class ParseFile:
    name = "parse_file"
    description = "Read attached files."
    arguments = ParseFileArguments

    def __init__(self, environment: Environment) -> None:
        self._max_chars = environment.parse_file_max_chars

    async def run(self, arguments: ParseFileArguments, caller: Caller) -> Output:
        parts = []
        for name in arguments.files:
            text = await asyncio.to_thread(_read, caller.workspace.find(name, caller.role))
            left_out = f"\n[{len(text) - self._max_chars} more characters]" if len(text) > self._max_chars else ""
            parts.append(Output(f"File {name}:\n{text[: self._max_chars].rstrip()}{left_out}"))
        return Output.join(parts)


def _read(path: Path) -> str:
    if path.suffix.lower() == ".xlsx":
        from openpyxl import load_workbook

        return "\n".join(
            " | ".join("" if value is None else str(value) for value in row)
            for sheet in load_workbook(path, data_only=True)
            for row in [[f"Sheet {sheet.title}"], *sheet.values]
        )
    if path.suffix.lower() == ".docx":
        from docx import Document
        from docx.table import Table

        return "\n".join(
            "\n".join(" | ".join(cell.text for cell in row.cells) for row in block.rows)
            if isinstance(block, Table)
            else block.text
            for block in Document(str(path)).iter_inner_content()
        )
    if (text := decode(path.read_bytes())) is None:
        raise ToolError(f"{path.name} is in a format that cannot be read.")
    return text
