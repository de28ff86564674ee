"""MuSiQue-Ans: two to four hops among twenty paragraphs (Trivedi et al., 2022)."""

from pydantic import BaseModel

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Nested
from parallel_synthesis.tasks.kinds.reading import ReadingBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies
from parallel_synthesis.transcript.records import Document


class Paragraph(BaseModel):
    title: str
    paragraph_text: str


class MusiqueRow(Columns):
    question: Filled
    answer: Filled
    paragraphs: Nested[list[Paragraph]]
    answer_aliases: Nested[tuple[str, ...]] = ()
    answerable: bool = True

    def task(self, task_id: str) -> Task | None:
        paragraphs = tuple(Document(title=each.title, text=each.paragraph_text) for each in self.paragraphs)
        task = Task(task_id, self.question, gold=self.answer, gold_aliases=self.answer_aliases, paragraphs=paragraphs)
        return task if self.answerable else None


class Musique(ReadingBenchmark):
    name = "musique"
    title = "MuSiQue"
    hub = HubDataset("dgslibisey/MuSiQue", "validation")
    columns = MusiqueRow
    copies = Copies(anywhere=r"musique_(?:ans|full)", on_data_hosts="musique")

    def f1(self, said: list[str], gold: list[str]) -> float:
        return super().f1(said, gold) if said and gold else float(said == gold)
