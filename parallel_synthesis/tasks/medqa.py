"""MedQA: questions of the US medical licensing examination, with four options (Jin et al., 2020)."""

from pydantic import BaseModel

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset, Nested
from parallel_synthesis.tasks.kinds.choice import ChoiceBenchmark, Letter
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies


class Option(BaseModel, coerce_numbers_to_str=True):
    key: Letter
    value: str


class MedQaRow(Columns):
    question: Filled
    options: Nested[dict[Letter, str] | list[Option]]
    answer_idx: Letter

    def task(self, task_id: str) -> Task:
        options = self.options if isinstance(self.options, dict) else {each.key: each.value for each in self.options}
        if self.answer_idx not in options:
            raise ValueError(f"answer_idx is {self.answer_idx}, which is not among the options")
        listed = "\n".join(f"{letter}. {text}" for letter, text in sorted(options.items()))
        return Task(task_id, f"{self.question}\n\n{listed}", gold=self.answer_idx)


class MedQa(ChoiceBenchmark):
    name = "medqa"
    title = "MedQA"
    hub = HubDataset("araag2/MedQA", "test", "source")
    columns = MedQaRow
    copies = Copies(anywhere=r"med[-_]?qa")
