"""Text of an exact length in tokens. Timings do not depend on what it says."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parallel_synthesis.chat.template import ChatFormat

WORDS = (
    "water house table river paper light music stone glass field road town tree book door hand word year day city "
    "boat bird fish rain snow wind fire land hill park wall room line page name game food milk salt iron gold ship"
).split()


def filler(chat: ChatFormat, num_tokens: int, seed: object) -> str:
    """Each seed gives other words, so that no prefix cache has met the text."""
    words = random.Random(str(seed)).choices(WORDS, k=num_tokens)
    return chat.decode(chat.encode(" ".join(words))[:num_tokens])
