"""SQuAD 1.1: a question on one paragraph (Rajpurkar et al., 2016). XQuAD has the same format."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Nested
from parallel_synthesis.tasks.kinds.reading import ReadingBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.transcript.records import Document


class Answer(BaseModel, coerce_numbers_to_str=True):
    text: str


class AnswerColumns(BaseModel, coerce_numbers_to_str=True):
    text: list[str]


class SquadRow(Columns):
    title: str = ""
    context: Filled
    question: Filled
    answers: Nested[AnswerColumns | list[Answer]]
    """As the Hub has them, or as the authors' file does."""

    def task(self, task_id: str) -> Task | None:
        texts = [answer.text for answer in self.answers] if isinstance(self.answers, list) else self.answers.text
        if not texts:  # one of SQuAD 2.0's questions that have no answer
            return None
        gold, *aliases = dict.fromkeys(texts)
        paragraph = Document(title=self.title.replace("_", " "), text=self.context)
        return Task(task_id, self.question, gold=gold, gold_aliases=tuple(aliases), paragraphs=(paragraph,))


class Squad(ReadingBenchmark):
    name = "squad"
    title = "SQuAD"
    hub = HubDataset("rajpurkar/squad", "validation")
    columns = SquadRow
    copies = Copies(anywhere=r"squad-explorer|xquad", on_data_hosts="squad")

    def rows_in(self, record: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The authors' file nests questions in paragraphs, and those in articles."""
        if "data" not in record and "paragraphs" not in record:
            yield record
            return
        for article in record.get("data", [record]):
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    yield question | {"title": article.get("title"), "context": paragraph["context"]}
