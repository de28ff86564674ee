"""FRAMES: questions that take several Wikipedia articles (Krishna et al., 2024). Agents find them by themselves."""

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset
from parallel_synthesis.tasks.kinds.judged import JudgedBenchmark
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies


class FramesRow(Columns):
    prompt: Filled
    answer: Filled

    def task(self, task_id: str) -> Task:
        return Task(task_id, self.prompt, gold=self.answer)


class Frames(JudgedBenchmark):
    name = "frames"
    title = "FRAMES"
    hub = HubDataset("google/frames-benchmark", "test")
    columns = FramesRow
    judge_rule = (
        "The answer is correct if it holds what the reference means, with all of its essential facts. It may say "
        "more, and its wording matters only where the meaning hangs on it."
    )
    copies = Copies(anywhere=r"frames[-_]+benchmark", on_the_hub=r"(?<![a-z])frames(?![a-z])")
