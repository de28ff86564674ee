"""Turns an image, a PDF's page, a document's picture or a video's frame into what a model can be shown.

It runs as a child process, like the readers, and leaves a line that says what the picture is of.
"""

import io
import subprocess
import sys
import warnings
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from parallel_synthesis.documents.formats import MAX_FILE_BYTES, PDF, SOUND, format_of, read_file
from parallel_synthesis.documents.gallery import Gallery
from parallel_synthesis.documents.sound import FFMPEG
from parallel_synthesis.errors import ToolError, describe

_LONGEST_SIDE_PIXELS = 1568  # providers scale anything larger down
_LARGEST_PNG_BYTES = 500_000


def render(path: Path, page: int, second: float) -> tuple[bytes, str]:
    kind = format_of(path.name)
    if kind in (PDF, SOUND) and (command := kind.install_command):
        raise ToolError(f"The reader for {path.suffix} files is not installed. The user can run: {command}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ToolError(f"The file is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")
    if kind is SOUND:
        image, about = _frame(path, second)
    else:
        image, about = (_page if kind is PDF else _embedded if kind.holds_pictures else _still)(path, page)
    # Transparent pixels are often black underneath.
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    image.thumbnail((_LONGEST_SIDE_PIXELS, _LONGEST_SIDE_PIXELS))
    image.save(content := io.BytesIO(), "PNG")
    if content.tell() > _LARGEST_PNG_BYTES:
        image.save(content := io.BytesIO(), "JPEG", quality=90)
    return content.getvalue(), about


def _still(path: Path | io.BytesIO, page: int) -> tuple[Image.Image, str]:
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        # Not every format that Pillow knows: it would hand PostScript to Ghostscript.
        image = Image.open(path, formats=["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP"])
    frames = getattr(image, "n_frames", 1)
    _check_page(page, frames)
    image.seek(page - 1)
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # converting would clip all but the darkest greys to white
        upright = upright.point(lambda value: value / 256)
    return upright, f"{upright.width} x {upright.height} pixels" + (f", page {page} of {frames}" if frames > 1 else "")


def _page(path: Path, page: int) -> tuple[Image.Image, str]:
    import pdfplumber

    with pdfplumber.open(path) as document:
        _check_page(page, len(document.pages))
        wanted = document.pages[page - 1]
        dpi = 72 * _LONGEST_SIDE_PIXELS / max(wanted.width, wanted.height)
        return wanted.to_image(resolution=dpi, antialias=True).original, f"page {page} of {len(document.pages)}"


def _embedded(path: Path, number: int) -> tuple[Image.Image, str]:
    read_file(path, gallery=(gallery := Gallery(wanted=number)))
    if gallery.found is None:
        raise ToolError(f"There is no picture {number}; the file holds {gallery.count}.")
    try:
        return _still(io.BytesIO(gallery.found), 1)[0], f"picture {number} of {gallery.count}"
    except UnidentifiedImageError as error:
        raise ToolError(f"Picture {number} is in a format that cannot be drawn here, such as EMF or SVG.") from error


def _frame(path: Path, second: float) -> tuple[Image.Image, str]:
    command = [*FFMPEG, "-ss", f"{second:.3f}", "-i", f"file:{path}", "-frames:v", "1", "-c:v", "png"]
    frame = subprocess.run([*command, "-f", "image2pipe", "-"], capture_output=True, check=False).stdout
    if not frame:
        raise ToolError(f"It has no picture at second {second:g}.")
    return Image.open(io.BytesIO(frame)), f"the frame at second {second:g}"


def _check_page(page: int, pages: int) -> None:
    if page > pages:
        raise ToolError(f"There is no page {page}; the last is {pages}.")


def main() -> int:
    source, note, picture = map(Path, sys.argv[1:4])
    try:
        content, about = render(source, int(sys.argv[4]), float(sys.argv[5]))
    except Exception as error:  # each library has its own ways to fail on a bad file
        detail = describe(error).replace(str(source), "it")[:200]
        said = detail if isinstance(error, ToolError) else f"It cannot be opened as a picture, PDF or video ({detail})."
        note.write_bytes(said.encode("utf-8", "replace"))
        return 3
    picture.write_bytes(content)
    note.write_text(about)
    return 0


if __name__ == "__main__":
    sys.exit(main())
