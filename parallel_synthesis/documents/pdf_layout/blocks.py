"""The parts of a page in reading order, which for text is the order in which it was written."""

from typing import NamedTuple

from parallel_synthesis.documents.pdf_layout.glyphs import Box


class Block(NamedTuple):
    box: Box
    text: str


def insert(blocks: list[Block], new: Block) -> None:
    """Puts a table or picture beside the nearest text above or below it, so that it stays in its column."""
    left, top, right, bottom = new.box

    def distance(index: int) -> tuple[bool, float]:
        other_left, other_top, other_right, other_bottom = blocks[index].box
        return other_right < left or other_left > right, max(other_top - bottom, top - other_bottom, 0)

    nearest = min(range(len(blocks)), key=distance, default=None)
    blocks.insert(0 if nearest is None else nearest + (blocks[nearest].box[1] <= top), new)
