"""Questions on paragraphs, scored by exact match and by F1 over words, as SQuAD first did."""

import re
import string
from collections import Counter
from dataclasses import replace

from parallel_synthesis.tasks.base import Benchmark, Mark
from parallel_synthesis.tasks.kinds.short import SHORT_ANSWER
from parallel_synthesis.tasks.task import Task

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def words_of(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_PUNCTUATION)).split()


class ReadingBenchmark(Benchmark):
    tools = ("search", "visit")
    brings_paragraphs = True
    answers = replace(
        SHORT_ANSWER,
        instructions=(
            "Once a document shows the answer, put it between <answer> and </answer>. "
            "It is the fewest words that answer the question, as the document has them."
        ),
    )

    async def mark(self, answer: str, task: Task) -> Mark:
        said, golds = words_of(answer), [words_of(gold) for gold in (task.gold or "", *task.gold_aliases)]
        return Mark(said in golds, max(self.f1(said, gold) for gold in golds))

    def f1(self, said: list[str], gold: list[str]) -> float:
        shared = (Counter(said) & Counter(gold)).total()
        return 2 * shared / (len(said) + len(gold)) if shared else 0.0

    def are_same(self, answer: str, other: str) -> bool:
        return words_of(answer) == words_of(other)
