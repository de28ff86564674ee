"""The prompts, from template files. A user's folder replaces the ones that it has."""

import copy
import datetime
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from jinja2 import DictLoader, StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from parallel_synthesis.benchmarks.answer_format import AnswerFormat
from parallel_synthesis.benchmarks.kinds.short import SHORT_ANSWER
from parallel_synthesis.errors import UserError, describe
from parallel_synthesis.messages import Message, ToolSchema
from parallel_synthesis.records import LATEST_PROMPTS, PromptVersion, ToolFormat
from parallel_synthesis.text_files import read_text

Notice = Literal["bad_call", "cut", "next_turn", "last_turn", "no_answer"]
Nudge = Literal[
    "reminder", "second_chance", "last_question", "reply_start", "repeated", "cut_call", "steps_left", "set_aside"
]
_BUILT_IN = Path(__file__).parent / "templates"


@dataclass(frozen=True)
class Report:
    """What the synthesizer is told, as text, about one worker."""

    number: int
    text: str | None = None
    """None when the worker's output is in memory."""
    answer: str | None = None
    """Its short answer, when that is repeated."""


@dataclass(frozen=True)
class Documents:
    """A task's own paragraphs, or the run's corpus."""

    shown: Sequence[str] = ()
    """They go into the prompt if the agents have no tool to search them with."""


class Prompts:
    def __init__(
        self,
        folder: Path | None = None,
        version: PromptVersion = LATEST_PROMPTS,
        tool_format: ToolFormat = "tags",
        date: datetime.date | None = None,
        answers: AnswerFormat = SHORT_ANSWER,
    ) -> None:
        sources = {path.name: read_text(path) for path in (_BUILT_IN / f"v{version}").glob("*.jinja")}
        if folder is not None:
            sources |= _own_templates(folder, sorted(sources))
        self.digest = hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()[:16]
        self.version = version
        self.tool_format = tool_format
        self.date = date or datetime.date.today()
        self.answers = answers
        self._sources = sources
        self._try_all()

    def __getstate__(self) -> dict[str, object]:
        """Compiled templates cannot travel to a replica."""
        return {name: value for name, value in vars(self).items() if name != "_templates"}

    @cached_property
    def _templates(self) -> SandboxedEnvironment:
        return SandboxedEnvironment(
            loader=DictLoader(self._sources), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )

    @property
    def is_for_tags_only(self) -> bool:
        """A system prompt that never looks at the tool format describes `tags`, whichever is in use."""
        return "tool_format" not in self._sources["system.jinja"]

    def asking_for(self, answers: AnswerFormat) -> "Prompts":
        prompts = copy.copy(self)
        prompts.answers = answers
        return prompts

    def in_tags(self) -> "Prompts":
        prompts = copy.copy(self)
        prompts.tool_format = "tags"
        return prompts

    def opening(
        self, schemas: Sequence[ToolSchema], question: str, files: Sequence[str], documents: Documents | None = None
    ) -> list[Message]:
        """The prompt that all workers share."""
        return [
            Message(role="system", content=self.system(schemas), tools=self.native_tools(schemas)),
            Message(role="user", content=self.task(question, files, [each["name"] for each in schemas], documents)),
        ]

    def native_tools(self, schemas: Sequence[ToolSchema]) -> list[ToolSchema]:
        return list(schemas) if self.tool_format == "native" else []

    def system(self, schemas: Sequence[ToolSchema]) -> str:
        tools = [json.dumps(schema, ensure_ascii=False) for schema in schemas]
        return self._render("system", tools=tools, tool_names=[schema["name"] for schema in schemas])

    def task(
        self,
        question: str,
        files: Sequence[str],
        tool_names: Sequence[str] = ("parse_file",),
        documents: Documents | None = None,
    ) -> str:
        """What a benchmark needs said stands around the template's text, so that any version of the prompts serves."""
        parts = [self._render("task", question=question, files=files, tool_names=tool_names)]
        if documents and documents.shown:
            parts[:0] = ["Documents:", *documents.shown]
        elif documents:
            parts.append("The answer is in the documents. Find it with search.")
        if self.answers != SHORT_ANSWER and "answer.instructions" not in self._sources["system.jinja"]:
            parts.append(self.answers.instructions)
        return "\n\n".join(parts)

    def synthesizer(
        self, task: str | None, reports: Sequence[Report], question: str | None = None, *, is_small_model: bool = False
    ) -> str:
        """`task` is None in the anchored layout, where it is in memory too. A `question` is to be repeated last."""
        return self._render("synthesizer", task=task, reports=reports, question=question, is_small_model=is_small_model)

    def approaches(self, tool_names: Sequence[str]) -> list[str]:
        """Ways to begin, for workers that are to differ. Version 1 has none."""
        text = self._render("approaches", tool_names=tool_names) if "approaches.jinja" in self._sources else ""
        return list(filter(None, map(str.strip, text.splitlines())))

    def notice(self, kind: Notice, detail: object = "") -> str:
        return self._render("notices", kind=kind, detail=detail)

    def nudge(self, kind: Nudge, detail: object = "") -> str:
        """Help for a model that stumbles. An empty text switches that help off, and version 1 has none."""
        return self._render("nudges", kind=kind, detail=detail) if "nudges.jinja" in self._sources else ""

    def _render(self, name: str, **values: Any) -> str:
        values |= {"tool_format": self.tool_format, "date": self.date.isoformat(), "answer": self.answers}
        try:
            return self._templates.get_template(f"{name}.jinja").render(values).strip()
        except TemplateError as error:
            raise UserError(f"The prompt {name}.jinja is faulty: {describe(error)}") from error

    def _try_all(self) -> None:
        """So that a mistake in a user's template shows before the model loads."""
        self.system([{"name": "tool"}])
        self.synthesizer(self.task("question", ["file"]), [Report(1, "text"), Report(2, None, "answer")], "question")
        self.notice("cut", 1)
        self.nudge("second_chance")
        self.approaches(["search"])


def _own_templates(folder: Path, known: list[str]) -> dict[str, str]:
    paths = sorted(folder.glob("*.jinja"))
    if not paths or any(path.name not in known for path in paths):
        found = ", ".join(path.name for path in paths) or "none"
        raise UserError(f"--prompts {folder} must hold some of {', '.join(known)}; it holds {found}.")
    return {path.name: read_text(path) for path in paths}
