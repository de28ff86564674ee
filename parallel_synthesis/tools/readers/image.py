"""Images: their size, and the text that OCR finds."""

import warnings
from pathlib import Path

import pytesseract
from PIL import Image, ImageOps

from parallel_synthesis.errors import ToolError

_SMALL_PIXELS = 1200
_ONE_BLOCK = "--psm 6"  # keeps the rows of tables and lists together


def read(path: Path) -> str:
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            image = ImageOps.exif_transpose(Image.open(path))
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise ToolError(f"The image is larger than the limit of {Image.MAX_IMAGE_PIXELS} pixels.") from error
    text = recognise(image)
    found = f"Text found by OCR, which can misread:\n{text}" if text else "OCR found no text."
    return f"Image, {image.width} x {image.height} pixels. Shapes and colours are not described.\n{found}"


def recognise(image: Image.Image) -> str:
    # Transparent pixels are often black underneath, and tesseract misreads small print.
    page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("L")
    if max(page.size) < _SMALL_PIXELS:
        page = ImageOps.scale(page, 2)
    return pytesseract.image_to_string(page, config=_ONE_BLOCK).strip()
