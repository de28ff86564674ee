"""Zip files, and other files inside files, each read by its own reader."""

import tempfile
import zipfile
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from parallel_synthesis.documents.formats import IMAGE, MAX_FILE_BYTES, MAX_TEXT_CHARS, format_of, read_file
from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.errors import ToolError

_MOST_MEMBERS = 2000
_DEEPEST = 3
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


@dataclass
class _Allowance:
    """Shared by all files inside files."""

    size: int = MAX_FILE_BYTES
    members: int = _MOST_MEMBERS

    def spend(self, members: list[zipfile.ZipInfo]) -> None:
        # zipfile never yields more than a member's stated size, so the stated sizes can be trusted.
        self.size -= sum(member.file_size for member in members)
        self.members -= len(members)
        if self.size < 0 or self.members < 0:
            raise ToolError(f"It unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MB or {_MOST_MEMBERS} files.")


@dataclass(frozen=True)
class _Nesting:
    depth: int = 0
    allowance: _Allowance = field(default_factory=_Allowance)


# An archive can hold a mail that holds an archive, so the count has to pass through every reader.
_nesting: ContextVar[_Nesting | None] = ContextVar("nesting", default=None)


def check_office_file(path: Path) -> None:
    """xlsx, docx and pptx are zip files, and can be bombs too."""
    with path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise ToolError("The file is encrypted with a password, or is damaged.")
    with zipfile.ZipFile(path) as package:
        _Allowance(members=10 * _MOST_MEMBERS).spend(package.infolist())


def read(path: Path, gallery: Gallery | None = None) -> str:
    nesting, gallery = _nesting.get() or _Nesting(), gallery or Gallery()
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX/")]
        nesting.allowance.spend(members)
        parts = [f"Archive of {len(members)} files: {', '.join(member.filename for member in members)}"]
        length = 0
        for member in members:
            if length > MAX_TEXT_CHARS:
                break
            try:
                if member.flag_bits & 1:
                    raise ToolError("It is encrypted, and needs a password.")
                text = _read_inside(nesting, member.filename, archive.read(member), gallery)
            except (ToolError, zipfile.BadZipFile, NotImplementedError) as error:
                text = f"Error: {error}"
            parts.append(f"=== {member.filename} ===\n{text.strip()}")
            length += len(text)
    return "\n\n".join(parts)


def read_embedded(name: str, content: bytes, gallery: Gallery) -> str:
    """A file inside a mail or a document. Its failure does not cost the rest."""
    try:
        return _read_inside(_nesting.get() or _Nesting(), name, content, gallery)
    except ToolError as error:
        return f"Error: {error}"


def read_attachment(name: str, content: bytes, gallery: Gallery) -> str:
    return f"=== Attachment: {name} ===\n{read_embedded(name, content, gallery)}"


def _read_inside(nesting: _Nesting, name: str, content: bytes, gallery: Gallery) -> str:
    if nesting.depth >= _DEEPEST:
        raise ToolError(f"Files nested deeper than {_DEEPEST} are not opened.")
    mention = f"{gallery.mention(lambda: content)} " if format_of(name) is IMAGE else ""
    outer = _nesting.set(_Nesting(nesting.depth + 1, nesting.allowance))
    try:
        # Under a name of our own, so that a member's path leads nowhere.
        with tempfile.NamedTemporaryFile(suffix=PurePosixPath(name).suffix.lower()[:20].replace("\0", "")) as copy:
            copy.write(content)
            copy.flush()
            return mention + read_file(Path(copy.name), gallery=gallery)
    finally:
        _nesting.reset(outer)
