"""Zip files, with each member read by its own reader."""

import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.readers.formats import MAX_FILE_BYTES, MAX_TEXT_CHARS, read_file

_MOST_MEMBERS = 2000
_DEEPEST = 3
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


@dataclass
class _Allowance:
    """Shared by archives inside archives."""

    size: int = MAX_FILE_BYTES
    members: int = _MOST_MEMBERS

    def spend(self, members: list[zipfile.ZipInfo]) -> None:
        # zipfile never yields more than a member's stated size, so the stated sizes can be trusted.
        self.size -= sum(member.file_size for member in members)
        self.members -= len(members)
        if self.size < 0 or self.members < 0:
            raise ToolError(f"It unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MB or {_MOST_MEMBERS} files.")


def check_office_file(path: Path) -> None:
    """xlsx, docx and pptx are zip files, and can be bombs too."""
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise ToolError("The file is encrypted with a password, or is in the format of Office 2003.")
    with zipfile.ZipFile(path) as package:
        _Allowance(members=10 * _MOST_MEMBERS).spend(package.infolist())


def read(path: Path) -> str:
    return _read_archive(path, _Allowance(), depth=1)


def _read_archive(path: Path, allowance: _Allowance, depth: int) -> str:
    if depth > _DEEPEST:
        raise ToolError(f"Archives nested deeper than {_DEEPEST} are not opened.")
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX/")]
        allowance.spend(members)
        parts = [f"Archive of {len(members)} files: {', '.join(member.filename for member in members)}"]
        length = 0
        for member in members:
            if length > MAX_TEXT_CHARS:
                break
            try:
                text = _read_member(archive, member, allowance, depth)
            except (ToolError, zipfile.BadZipFile, NotImplementedError) as error:
                text = f"Error: {error}"
            parts.append(f"=== {member.filename} ===\n{text.strip()}")
            length += len(text)
    return "\n\n".join(parts)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, allowance: _Allowance, depth: int) -> str:
    if member.flag_bits & 1:
        raise ToolError("It is encrypted, and needs a password.")
    suffix = PurePosixPath(member.filename).suffix.lower()[:20]
    # Under a name of our own, so that a member's path leads nowhere.
    with tempfile.NamedTemporaryFile(suffix=suffix) as copy, archive.open(member) as source:
        shutil.copyfileobj(source, copy)
        copy.flush()
        path = Path(copy.name)
        return _read_archive(path, allowance, depth + 1) if suffix == ".zip" else read_file(path)
