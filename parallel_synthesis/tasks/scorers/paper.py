"""The rule by which the method's paper scored GAIA. It is not the leaderboard's."""

import string
from contextlib import suppress

from parallel_synthesis.tasks.base import Mark
from parallel_synthesis.tasks.task import Task


async def mark(answer: str, task: Task) -> Mark:
    said, gold = _trimmed(answer), _trimmed(task.gold or "")
    with suppress(ValueError):
        if float(said.replace(",", "")) == float(gold.replace(",", "")):
            return Mark(True)
    return Mark(said == gold)


def _trimmed(text: str) -> str:
    return text.lower().strip(string.punctuation + string.whitespace)
