"""GSM8K: word problems from primary school (Cobbe et al., 2021)."""

from parallel_synthesis.tasks.base import Columns, Filled, HubDataset
from parallel_synthesis.tasks.kinds.maths import MathsBenchmark, checked_gold
from parallel_synthesis.tasks.task import Task
from parallel_synthesis.tools.web.leaks import Copies


class Gsm8kRow(Columns):
    question: Filled
    answer: Filled
    """A worked solution, with the number behind ####."""

    def task(self, task_id: str) -> Task:
        gold = self.answer.rpartition("####")[2].strip()
        if not gold or "\n" in gold:
            raise ValueError("answer must be the number, or end with #### and the number")
        return Task(task_id, self.question, gold=checked_gold(gold))


class Gsm8k(MathsBenchmark):
    name = "gsm8k"
    title = "GSM8K"
    hub = HubDataset("openai/gsm8k", "test", "main")
    columns = Gsm8kRow
    copies = Copies(anywhere=r"gsm-?8k|grade-school-math")
