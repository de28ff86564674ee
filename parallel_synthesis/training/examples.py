"""Training examples, from the generator, users' files and finished runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.analysis.summary import summary_of
from parallel_synthesis.errors import UserError
from parallel_synthesis.formats.answers import find_answer, write_answer
from parallel_synthesis.formats.control_tokens import PROTOCOL_TAGS, ControlTokens
from parallel_synthesis.formats.reader import read_reply
from parallel_synthesis.formats.turns import portable_text, up_to_last_reply
from parallel_synthesis.records import SYNTHESIZER_ROLE, WORKER_ROLE_PREFIX, AgentRecord, Message
from parallel_synthesis.store.folder import RunFolder
from parallel_synthesis.text_files import json_records
from parallel_synthesis.tools.settings import Environment, ToolSettings
from parallel_synthesis.tools.toolbox import Toolbox
from parallel_synthesis.training.problems import Problem


@dataclass(frozen=True, eq=False)
class Example:
    question: str
    opening: list[Message]
    workers: list[AgentRecord]
    turns: list[Message]
    """The synthesizer's conversation from its first reply on. Its replies are the targets."""


class _UserRow(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, str_min_length=1, coerce_numbers_to_str=True)

    question: str
    branches: list[str] = Field(min_length=1, validation_alias=AliasChoices("branches", "branch_texts"))
    target: str


def problem_toolbox(*, all_tools: bool) -> Toolbox:
    """For its schemas only. The problems' workers use search alone, and a short prompt trains faster."""
    toolbox = Toolbox.standard(ToolSettings(python_sandbox="none"), Environment())
    return toolbox if all_tools else Toolbox([toolbox.tools["search"]], toolbox.environment)


class ExampleMaker:
    def __init__(self, prompts: Prompts, control_tokens: ControlTokens) -> None:
        self._prompts = prompts
        self._defuse = control_tokens.defuse

    def from_problems(self, problems: Sequence[Problem], *, all_tools: bool) -> Iterator[Example]:
        schemas = problem_toolbox(all_tools=all_tools).schemas
        for problem in problems:
            opening = self._prompts.opening(schemas, problem.question, [])
            workers = problem.workers(opening, self._prompts)
            yield Example(problem.question, opening, workers, [Message(role="assistant", content=problem.target)])

    def from_path(self, path: Path) -> list[Example]:
        examples = list(self._from_run(RunFolder(path)) if path.is_dir() else self._from_file(path))
        if not examples:
            raise UserError(f"--data {path} holds no examples.")
        return examples

    def _from_file(self, path: Path) -> Iterator[Example]:
        schemas = problem_toolbox(all_tools=True).schemas
        for place, fields in json_records(path):
            try:
                row = _UserRow.model_validate({"_".join(key.lower().split()): value for key, value in fields.items()})
            except ValidationError as error:
                fault = error.errors()[0]
                raise UserError(
                    f"{path}, {place}: {fault['loc'][0]}: {fault['msg']}. A row has question, branches and target."
                ) from None
            opening = self._prompts.opening(schemas, self._defuse(row.question), [])
            workers = [_worker(number, opening, text) for number, text in enumerate(row.branches, 1)]
            reading = read_reply(row.target)
            # A bare answer would teach the synthesizer a reply that the loop cannot read.
            target = row.target if reading.answer(find_answer) or reading.calls else write_answer(row.target)
            reply = Message(role="assistant", content=self._defuse(target, PROTOCOL_TAGS))
            yield Example(row.question, opening, workers, [reply])

    def _from_run(self, run: RunFolder) -> Iterator[Example]:
        if (method := summary_of(run).method) != "text_mas":
            raise UserError(f"--data {run.path} is a {method} run. Only text_mas runs are distilled.")
        for row in run.rows():
            workers = [worker for worker in row.workers if not worker.error and worker.output.strip()]
            if row.status != "answered" or not workers or row.agents[-1].role != SYNTHESIZER_ROLE:
                continue
            messages = up_to_last_reply(row.agents[-1].messages)
            first = next(n for n, message in enumerate(messages) if message.role == "assistant")
            turns = [self._defused(message) for message in messages[first:]]
            # Tokens and tool records are not needed, and are most of a row.
            slim = [worker.model_copy(update={"token_ids": [], "tool_calls": []}) for worker in workers]
            yield Example(row.question, self._opening_of(workers[0], row.question, row.files), slim, turns)

    def _defused(self, message: Message) -> Message:
        parts = [message.result] if message.result else []
        return Message(role=message.role, content=self._defuse(portable_text(message), PROTOCOL_TAGS), parts=[*parts])

    def _opening_of(self, worker: AgentRecord, question: str, files: list[str]) -> list[Message]:
        has_opening = [message.role for message in worker.messages[:2]] == ["system", "user"]
        if has_opening and bool(worker.messages[0].tools) == (self._prompts.tool_format == "native"):
            return worker.messages[:2]
        return self._prompts.opening(problem_toolbox(all_tools=True).schemas, self._defuse(question), files)


def _worker(number: int, opening: list[Message], text: str) -> AgentRecord:
    return AgentRecord(
        name=f"Worker {number}",
        role=f"{WORKER_ROLE_PREFIX}{number}",
        input=opening[-1].content,
        output=text,
        final_answer=read_reply(text).answer(find_answer),
        messages=[*opening, Message(role="assistant", content=text)],
    )
