"""Which part of a file is to be looked at."""

from typing import NamedTuple

Region = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the width and height."""
WHOLE: Region = 0, 0, 1, 1


class View(NamedTuple):
    page: int = 1
    second: float = 0
    region: Region = WHOLE
