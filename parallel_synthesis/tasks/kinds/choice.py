"""Multiple-choice questions, answered with a letter from A to D."""

import re
from typing import Annotated

from pydantic import AfterValidator

from parallel_synthesis.chat.answers import find_answer, last_box
from parallel_synthesis.tasks.answer_format import AnswerFormat
from parallel_synthesis.tasks.base import Benchmark, Mark
from parallel_synthesis.tasks.task import Task

_DECORATION = re.compile(r"\\(?:text|math)\w{0,4}|[{}*$`]")
# With its option's words behind it or not. "A cyst" is no letter, and "A. Cyst" is.
_LETTER = re.compile(r"(?:(?:option|choice) )?\(?([a-d])(?:\)?\.?|(?:[.):]| -)\s.*)", re.IGNORECASE | re.DOTALL)
_STATED = re.compile(
    r"(?i:answer(?: is|:)[\s:]{0,4}(?:option |choice )?)(?:\(([A-Da-d])\)|([A-D])(?= ?[.):,-]|[ \t]*$))", re.MULTILINE
)


def letter_of(text: str) -> str | None:
    found = _LETTER.fullmatch(_DECORATION.sub("", text).strip())
    return found[1].upper() if found else None


def find_letter(text: str, is_whole: bool) -> str | None:
    if marked := last_box(text) or find_answer(text, is_whole):
        return letter_of(marked) or marked
    if not is_whole:
        return None
    stated = _STATED.findall(_DECORATION.sub("", text))
    return "".join(stated[-1]).upper() if stated else None if "\n" in text else letter_of(text)


def _gold_letter(text: str) -> str:
    if letter := letter_of(last_box(text) or text):
        return letter
    raise ValueError("it must be a letter from A to D")


Letter = Annotated[str, AfterValidator(_gold_letter)]


class ChoiceBenchmark(Benchmark):
    """With no tools, since the published scores are from memory."""

    answers = AnswerFormat(
        find=find_letter,
        instructions=r"Reason it through, and end with the letter of the one best option, A to D, in \boxed{}.",
        example=r"the option's letter in \boxed{}",
        request=r"the option's letter in \boxed{}",
        noun=r"the letter in \boxed{}",
        last_request="Give the option's letter alone.",
        reply_start="The answer is \\boxed{",
    )

    async def mark(self, answer: str, task: Task) -> Mark:
        return Mark(self.are_same(answer, task.gold or ""))

    def are_same(self, answer: str, other: str) -> bool:
        return (letter_of(answer) or answer) == (letter_of(other) or other)

    def published_wording(self, task: Task) -> str:
        return task.question.partition("\n\n")[0]  # copies lay out and order the options in their own ways
