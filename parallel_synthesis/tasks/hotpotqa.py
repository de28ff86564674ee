"""HotpotQA in its distractor setting: two hops among ten paragraphs (Yang et al., 2018)."""

from dataclasses import replace

from pydantic import BaseModel

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Nested
from parallel_synthesis.tasks.kinds.reading import ReadingBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.transcript.records import Document

_ALL_OR_NOTHING = (["yes"], ["no"], ["noanswer"])


class ContextColumns(BaseModel):
    title: list[str]
    sentences: list[list[str]]


class HotpotRow(Columns):
    question: Filled
    answer: Filled
    context: Nested[ContextColumns | list[tuple[str, list[str]]]]
    """As the Hub has it, or as the authors' file does."""

    def task(self, task_id: str) -> Task:
        context = self.context
        pairs = context if isinstance(context, list) else zip(context.title, context.sentences, strict=True)
        paragraphs = tuple(
            Document(title=title, text=" ".join(map(str.strip, sentences))) for title, sentences in pairs
        )
        return Task(task_id, self.question, gold=self.answer, paragraphs=paragraphs)


class HotpotQa(ReadingBenchmark):
    name = "hotpotqa"
    title = "HotpotQA"
    hub = HubDataset("hotpotqa/hotpot_qa", "validation", "distractor")
    columns = HotpotRow
    copies = Copies(anywhere=r"hotpot[-_]?qa|hotpot_(?:dev|train)", on_data_hosts="hotpot")
    # Only here, since a small model that is offered "no" as an answer gives it to any question.
    answers = replace(
        ReadingBenchmark.answers,
        instructions=f"{ReadingBenchmark.answers.instructions} If the question asks whether, it is yes or no.",
    )

    def f1(self, said: list[str], gold: list[str]) -> float:
        return float(said == gold) if said in _ALL_OR_NOTHING or gold in _ALL_OR_NOTHING else super().f1(said, gold)
