"""AIME: the American Invitational Mathematics Examination, whose answers are integers from 0 to 999."""

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset
from parallel_synthesis.tasks.kinds.maths import MathsBenchmark, checked_gold
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies


class AimeRow(Columns):
    problem: Filled
    answer: Filled

    def task(self, task_id: str) -> Task:
        return Task(task_id, self.problem, gold=checked_gold(self.answer))


class Aime2024(MathsBenchmark):
    name = "aime2024"
    title = "AIME 2024"
    hub = HubDataset("HuggingFaceH4/aime_2024", "train")
    columns = AimeRow
    copies = Copies(anywhere=r"\baime[-_+]?(?:i{1,2}[-_+])?(?:20)?24|2024[-_+]?aime", on_data_hosts=r"\baime|_aime")


class Aime2025(MathsBenchmark):
    name = "aime2025"
    title = "AIME 2025"
    hub = HubDataset("yentinglin/aime_2025", "train")
    columns = AimeRow
    copies = Copies(anywhere=r"\baime[-_+]?(?:i{1,2}[-_+])?(?:20)?25|2025[-_+]?aime", on_data_hosts=r"\baime|_aime")
