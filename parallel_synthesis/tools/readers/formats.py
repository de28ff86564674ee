"""Which reader a file gets, and what that reader needs installed."""

import importlib
import importlib.util
import shutil
from dataclasses import dataclass
from pathlib import Path, PurePath

from parallel_synthesis.errors import ToolError

MAX_FILE_BYTES = 512 * 2**20
MAX_TEXT_CHARS = 20_000_000


@dataclass(frozen=True)
class Format:
    reader: str
    """The module, beside this one, whose `read(path)` gives the text."""
    extensions: str
    packages: tuple[tuple[str, str], ...] = ()
    """Pairs of the name to import and the name to install."""
    programs: tuple[tuple[str, str], ...] = ()
    """Pairs of a program and its Debian package."""
    is_table: bool = False

    @property
    def install_command(self) -> str | None:
        """None when nothing is missing."""
        packages = [package for module, package in self.packages if importlib.util.find_spec(module) is None]
        programs = [package for program, package in self.programs if shutil.which(program) is None]
        commands = [("pip install", packages), ("apt-get install", programs)]
        return " && ".join(" ".join([command, *names]) for command, names in commands if names) or None


TEXT = Format("text", "txt md py pdb json jsonld jsonl xml")
HTML = Format("html", "html htm xhtml")
IMAGE = Format(
    "image",
    "png jpg jpeg gif bmp tif tiff webp",
    packages=(("pytesseract", "pytesseract"),),
    programs=(("tesseract", "tesseract-ocr"),),
)
SOUND = Format("sound", "mp3 wav m4a flac ogg opus aac mp4 mov mkv webm avi", programs=(("ffmpeg", "ffmpeg"),))
PDF = Format("pdf", "pdf", (("pdfplumber", "pdfplumber"),))
FORMATS = (
    TEXT,
    HTML,
    IMAGE,
    SOUND,
    Format("delimited", "csv tsv", is_table=True),
    Format("xlsx", "xlsx xlsm", (("openpyxl", "openpyxl"),), is_table=True),
    Format("xls", "xls", (("xlrd", "xlrd"), ("openpyxl", "openpyxl")), is_table=True),
    Format("docx", "docx", (("docx", "python-docx"),)),
    Format("pptx", "pptx", (("pptx", "python-pptx"),)),
    PDF,
    Format("archive", "zip"),
)
_BY_EXTENSION = {f".{extension}": kind for kind in FORMATS for extension in kind.extensions.split()}


def known_format(name: str) -> Format | None:
    return _BY_EXTENSION.get(PurePath(name).suffix.lower())


def format_of(name: str) -> Format:
    """Any other extension is tried as text."""
    return known_format(name) or TEXT


def read_file(path: Path, base_url: str | None = None) -> str:
    """`base_url` is where a web page came from, for its links."""
    kind = format_of(path.name)
    if command := kind.install_command:
        raise ToolError(f"The reader for {path.suffix} files is not installed. The user can run: {command}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"The file is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
    try:
        read = importlib.import_module(f"{__package__}.{kind.reader}").read
        text = read(path, base_url) if kind is HTML else read(path)
    except ToolError:
        raise
    except Exception as error:  # each library has its own ways to fail on a bad file
        detail = " ".join(str(error).replace(str(path), path.name).split())[:200] or type(error).__name__
        raise ToolError(f"The file is damaged, encrypted, or not really {path.suffix} ({detail}).") from error
    if len(text) > MAX_TEXT_CHARS:
        return f"{text[:MAX_TEXT_CHARS]}\n[The reader stops here, at {MAX_TEXT_CHARS} characters. Use Python.]"
    return text
