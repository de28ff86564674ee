"""Answers whose official scorer is a model, which applies the benchmark's own rule."""

import re
from dataclasses import replace
from fractions import Fraction

from parallel_synthesis.spec.tools import TOOL_NAMES
from parallel_synthesis.tasks.base import Benchmark, Mark
from parallel_synthesis.tasks.kinds.short import SHORT_ANSWER
from parallel_synthesis.tasks.task import Task

MATCHING_RULE = (
    "The answer is correct if it means the same as the reference, which is precise and beyond dispute. A number may "
    "be off by a small margin. It is incorrect if it differs in any way that matters, is ambiguous, or is at odds "
    "with itself."
)
"""Humanity's Last Exam's, which BrowseComp took over."""

_MARKUP = re.compile(r"\\[()\[\]]|\$|\*\*|\\(?:left|right|displaystyle)\b|\\(?=%)|\\[,;! ]")
_WRAPPED = re.compile(r"\\(?:text|mathrm|textbf|mathbf|boxed)\{([^{}]*)\}")
_FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{(\d+)\}|(\d))\s*(?:\{(\d+)\}|(\d))")
_OPTION = re.compile(r"(?:(?:option|choice) )?[(\[]?([a-z])[)\]]?")
_NUMBER = re.compile(
    r"([-+]?)(?:(?:(\d+) )?(\d+) ?/ ?([1-9]\d*)"
    r"|((?:[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*|0|(?=\.))(?:\.\d+)?(?:e[-+]?\d{1,2})?))"
)
_LONGEST_NUMBER_CHARS = 200


class JudgedBenchmark(Benchmark):
    tools = TOOL_NAMES
    # GAIA's wish for no units or articles serves its scorer, and would cost a judge what it needs.
    answers = replace(
        SHORT_ANSWER,
        instructions="Once you know the answer, say how you know it and put the answer alone, exact and brief, "
        "between <answer> and </answer>. Where options are offered, give the letter of one.",
    )

    async def mark(self, answer: str, task: Task) -> Mark:
        """The exact match that is stored beside the judge's verdict."""
        return Mark(self.are_same(answer, task.gold or ""))

    def are_same(self, answer: str, other: str) -> bool:
        """Signs inside an answer count, since it may be a formula."""
        return _plain(answer) == _plain(other)


def _plain(answer: str) -> Fraction | str:
    """A number's value, an option's letter, or else the text without its typesetting."""
    text = _WRAPPED.sub(r"\1", _MARKUP.sub("", answer.casefold().replace("\u2212", "-").replace("{,}", ",")))
    text = " ".join(text.split()).removesuffix(".").strip()
    as_number = re.sub(r"(?<=[-+]) ", "", " ".join(_FRACTION.sub(r" \1\2/\3\4", text).split()))
    if len(text) <= _LONGEST_NUMBER_CHARS and any(map(str.isdigit, text)) and (found := _NUMBER.fullmatch(as_number)):
        sign, whole, above, below, decimal = found.groups()
        value = Fraction(decimal.replace(",", "")) if decimal else int(whole or 0) + Fraction(int(above), int(below))
        return -value if sign == "-" else value
    if option := _OPTION.fullmatch(text):
        return option[1]
    return re.sub(r"(?<!\d) | (?!\d)", "", text.replace("\\dfrac", "\\frac"))  # "1 1" is not "11"
