"""A page, with its frames, as short text with numbered controls."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from parallel_synthesis.errors import ToolError

if TYPE_CHECKING:
    from playwright.async_api import ElementHandle, Frame, Page

_OUTLINE = Path(__file__).with_name("outline.js").read_text("utf-8")
_STATE = 'window[Symbol.for("outline")]'
_FRAME = re.compile("\ue000(\\d{1,4})\ue001")
_MOST_CHARS, _MOST_FRAMES = 3_000_000, 20


class Outliner:
    def __init__(self) -> None:
        self._next_number = 1

    async def text(self, page: "Page") -> str:
        return (await self._of(page.main_frame))[:_MOST_CHARS]

    async def forget(self, page: "Page") -> None:
        for frame in loaded_frames(page):
            await frame.evaluate(f"delete {_STATE}")

    async def _of(self, frame: "Frame") -> str:
        given = {"next": self._next_number, "isMain": frame.parent_frame is None, "mostChars": _MOST_CHARS}
        text, number = await frame.evaluate(_OUTLINE, given)
        self._next_number = int(number)
        parts = _FRAME.split(str(text))
        for place in range(1, len(parts), 2):
            index, parts[place] = parts[place], ""
            with suppress(Exception):  # frames come and go
                if inner := await _inner_frame(frame, index):
                    parts[place] = await self._of(inner)
        return "".join(parts).strip()


async def _inner_frame(frame: "Frame", index: str) -> "Frame | None":
    element = (await frame.evaluate_handle(f"{_STATE}.frames[{index}]")).as_element()
    inner = await element.content_frame() if element else None
    return inner if inner and inner in loaded_frames(frame.page) else None


def loaded_frames(page: "Page") -> list["Frame"]:
    """A frame that has not begun to load, such as a lazy one, would never answer."""
    inner = [frame for frame in page.frames[1:] if frame.url and not frame.url.startswith("chrome-error")]
    return [page.main_frame, *inner[:_MOST_FRAMES]]


async def find_control(page: "Page", wanted: str) -> "ElementHandle":
    """By its number, or by its words, since a script can make anything clickable."""
    number = re.fullmatch(r"\[?(\d{1,6})(?:\]| [a-z ,]+(?::.*|\]))?", wanted)
    for frame in loaded_frames(page) if number else ():
        handle = await frame.evaluate_handle(f"{_STATE}?.controls.get({int(number[1]) if number else 0})?.deref()")
        if (element := handle.as_element()) and await element.evaluate("element => element.isConnected"):
            return element
    # A small number is more likely to be a stale control's than some text's.
    for exact in () if number and len(number[1]) < 4 else (True, False):
        for frame in loaded_frames(page):
            for find in (frame.get_by_label, frame.get_by_placeholder, frame.get_by_text):
                if await (found := find(wanted, exact=exact).filter(visible=True)).count():
                    return await found.first.element_handle()
    raise ToolError(f"there is no control {wanted} on this page. Call browser with no arguments to see it as it is now")
