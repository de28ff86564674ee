"""GPQA Diamond: graduate-level science questions (Rein et al., 2023)."""

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset
from parallel_synthesis.tasks.kinds.choice import ChoiceBenchmark, Letter
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies


class GpqaRow(Columns):
    question: Filled
    """With its options."""
    answer: Letter

    def task(self, task_id: str) -> Task:
        return Task(task_id, self.question, gold=self.answer)


class Gpqa(ChoiceBenchmark):
    name = "gpqa"
    title = "GPQA Diamond"
    hub = HubDataset("fingertap/GPQA-Diamond", "test")
    columns = GpqaRow
    copies = Copies(anywhere="gpqa")
