"""Images: their size, and the text that OCR finds."""

import warnings
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pytesseract
from PIL import Image, ImageOps

from parallel_synthesis.documents.formats import MOST_OCR_PAGES
from parallel_synthesis.errors import ToolError

_SMALL_PIXELS = 1200
_ONE_BLOCK = "--psm 6"  # keeps the rows of tables and lists together
_SURE = 80  # tesseract's confidence in a word, of 100
_CLEARLY_BETTER = 1.5
_FEWEST_TURNED_CHARS = 6
_SKEW_THUMBNAIL_PIXELS = 800


@dataclass(frozen=True)
class _Reading:
    text: str
    chars: int
    sure_chars: int


def read(path: Path) -> str:
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            image = Image.open(path)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise ToolError(f"The image is larger than the limit of {Image.MAX_IMAGE_PIXELS} pixels.") from error
    frames = getattr(image, "n_frames", 1)
    size = ImageOps.exif_transpose(image).size
    lines = [f"Image, {size[0]} x {size[1]} pixels. Shapes and colours are not described."]
    # A TIFF's frames are pages; those of other formats are an animation.
    pages = min(frames, MOST_OCR_PAGES) if image.format == "TIFF" else 1
    for page in range(pages):
        image.seek(page)
        text = recognise(ImageOps.exif_transpose(image))
        lines += [f"## Page {page + 1} of {frames}"] * (pages > 1)
        lines.append(f"Text found by OCR, which can misread:\n{text}" if text else "OCR found no text.")
    return "\n".join(lines + [f"[It has {frames} frames; those after number {pages} are not read.]"] * (frames > pages))


def recognise(image: Image.Image) -> str:
    """At whichever angle it reads best."""
    # Transparent pixels are often black underneath, and tesseract misreads small print.
    page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("L")
    if max(page.size) < _SMALL_PIXELS:
        page = ImageOps.scale(page, 2)
    skew = _skew(page)
    best = None
    for angle in dict.fromkeys([skew, skew + 180, skew + 90, skew + 270, 0]):
        reading = _read_at(page, angle)
        # Turned text gives some sure nonsense too, so the first reading stands unless another is much better.
        if best is None or reading.sure_chars >= max(_CLEARLY_BETTER * best.sure_chars, _FEWEST_TURNED_CHARS):
            best = reading
        if best.sure_chars > 0.7 * best.chars:
            break
    return best.text if best else ""


def _skew(page: Image.Image) -> float:
    """The turn, within 45 degrees, that lines the ink up best in rows or columns."""
    small = page.copy()
    small.thumbnail((_SKEW_THUMBNAIL_PIXELS, _SKEW_THUMBNAIL_PIXELS))
    pixels = np.asarray(small, dtype=np.int16)
    y, x = np.nonzero(np.abs(pixels - np.median(pixels)) > 60)
    if not len(x):
        return 0

    def sharpness(degrees: float) -> float:
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        profiles = (np.bincount((p - p.min()).astype(int) // 2) for p in (y * cos - x * sin, x * cos + y * sin))
        return max(float(np.square(np.diff(profile)).sum()) for profile in profiles)

    best = max(np.arange(-44.5, 45, 0.5), key=sharpness)
    return float(best) if sharpness(best) > _CLEARLY_BETTER * sharpness(0) else 0


def _read_at(page: Image.Image, angle: float) -> _Reading:
    paper = int(np.median(np.asarray(page)[::8, ::8]))
    turned = page.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=paper)
    table = pytesseract.image_to_data(turned, config=_ONE_BLOCK).splitlines()[1:]
    words = [row for row in (line.split("\t") for line in table) if len(row) == 12 and row[11].strip()]
    lines = (" ".join(word[11] for word in line) for _, line in groupby(words, lambda word: word[2:5]))
    # Tesseract also reads lines that run downward, but jumbles them. Such words are taller than wide.
    sure = [w for w in words if float(w[10]) >= _SURE and (len(w[11]) < 4 or int(w[8]) > int(w[9]))]
    return _Reading("\n".join(lines), sum(len(word[11]) for word in words), sum(len(word[11]) for word in sure))
