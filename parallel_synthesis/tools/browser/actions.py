"""What can be done to a control."""

from typing import TYPE_CHECKING

from parallel_synthesis.errors import ToolError
from parallel_synthesis.tools.browser.outline import loaded_frames

if TYPE_CHECKING:
    from playwright.async_api import ElementHandle, Page

_TIMEOUT_MS = 3000
_LISTED = 60
_SCROLL = """share => {
  for (const part of document.querySelectorAll("*"))
    if (part === document.scrollingElement || /auto|scroll/.test(getComputedStyle(part).overflowY))
      part.scrollTo({ top: share * (part.scrollHeight - part.clientHeight), behavior: "instant" });
}"""


async def click(control: "ElementHandle") -> None:
    from playwright.async_api import TimeoutError

    if await control.is_disabled():
        raise ToolError("that control is disabled")
    try:
        await control.click(timeout=_TIMEOUT_MS, no_wait_after=True)
    except TimeoutError:  # something lies over it
        await control.dispatch_event("click")


async def type_into(control: "ElementHandle", text: str) -> None:
    kind = await control.evaluate("element => element.type")
    if kind in ("select-one", "select-multiple"):
        return await choose(control, text)
    await control.fill(text if kind == "textarea" else text.rstrip("\n"), timeout=_TIMEOUT_MS)
    if kind in ("text", "search"):  # filters and suggestions often wait for a key
        await control.press("Enter" if text.endswith("\n") else "End", no_wait_after=True)


async def choose(control: "ElementHandle", wanted: str) -> None:
    options = await control.evaluate("list => list.options && [...list.options].map(one => [one.label, one.value])")
    if options is None:
        raise ToolError("that control is no select. Click it, and then click what it offers")
    folded, labels = wanted.strip().casefold(), [label.strip() for label, _ in options]
    by_label = [index for index, label in enumerate(labels) if label.casefold() == folded]
    by_value = [index for index, (_, value) in enumerate(options) if value.casefold() == folded]
    partly = [index for index, label in enumerate(labels) if folded in label.casefold()]
    if not (found := by_label or by_value or (partly if len(partly) == 1 else [])):
        listed = [labels[index] for index in partly] or labels
        raise ToolError(f"give one of its options as text: {'; '.join(listed[:_LISTED])}")
    others = await control.evaluate("list => list.multiple ? [...list.selectedOptions].map(one => one.index) : []")
    await control.select_option(index=sorted(set(others) ^ {found[0]}), timeout=_TIMEOUT_MS)


async def scroll(page: "Page", share: float) -> None:
    """To that share of the way down, in the page and in its parts that scroll."""
    for frame in loaded_frames(page):
        await frame.evaluate(_SCROLL, share)
