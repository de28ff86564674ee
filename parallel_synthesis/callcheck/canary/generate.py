"""canary generate: all conversations, into a log."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from parallel_synthesis.callcheck.canary.conversations import Sample, read_samples
from parallel_synthesis.callcheck.canary.functions import DEFAULT_FILE, Function, load_functions
from parallel_synthesis.callcheck.canary.log import Log, LogLine
from parallel_synthesis.callcheck.canary.settings import GenerateSettings
from parallel_synthesis.callcheck.canary.talk import Talk
from parallel_synthesis.callcheck.rows import json_lines
from parallel_synthesis.errors import UserError
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.system.concurrency import for_each
from parallel_synthesis.system.files import write_whole, writing
from parallel_synthesis.system.terminal import say

log = logging.getLogger(__name__)
_OPENAI = "https://api.openai.com/v1"


async def generate(settings: GenerateSettings) -> None:
    from parallel_synthesis.engines.server import ServerEngine

    samples = read_samples(settings.conversations, settings.sample_ids)
    functions = load_functions(settings.tools or settings.conversations.with_name(DEFAULT_FILE))
    base_url = settings.base_url or os.environ.get("BASE_URL", "").strip()
    if not base_url and not os.environ.get("OPENAI_API_KEY", "").strip():
        raise UserError("Set OPENAI_API_KEY for OpenAI's API, or BASE_URL for another server.")
    writer = _Writer.at(settings.log_path(), settings)
    server = ServerEngine(EngineSettings(settings.model, "openai", base_url=base_url or _OPENAI))

    async def hold(sample: Sample) -> None:
        conversation, fault = sample.conversation, _fault(sample, functions)
        if fault or not conversation:
            log.warning("%s: %s.", sample.place, fault)
            writer.add(LogLine(sample_id=sample.sample_id, turn_id=1, tool_calls=[], error=fault))
            return
        offered = {name: functions[name] for name in conversation.tools or functions}
        async for line in Talk(server, settings, offered).turns(sample.sample_id, conversation):
            writer.add(line)
            calls = "; ".join(map(str, line.calls())) or ("a call, but as text" if line.has_call_as_text else "no call")
            say(f"{line.sample_id}.{line.turn_id} {conversation.name}: {line.error or calls}"[:300])

    try:
        await for_each(samples, hold, settings.workers)
    finally:
        writer.tidy()
        await server.close()
    say(f"{len(writer.new)} turns of {len(samples)} conversations: {writer.path}")
    if failed := sorted(line.sample_id for line in writer.new if line.error):
        raise UserError(f"Some conversations failed, as the log records: --samples {','.join(map(str, failed))}")


def _fault(sample: Sample, functions: Mapping[str, Function]) -> str | None:
    if sample.conversation is None:
        return sample.fault
    if sample.conversation.file_paths and "file_search" in sample.conversation.tools:
        return "file_paths needs OpenAI's hosted file search, to which nothing is uploaded here"
    unknown = [name for name in sample.conversation.tools if name not in functions]
    return f"the file of tools has no {', '.join(unknown)}" if unknown else None


@dataclass
class _Writer:
    """Appends each turn at once, so that a kill loses none, and puts the file in order at the end."""

    path: Path
    old: list[LogLine]
    new: list[LogLine] = field(default_factory=list)

    @classmethod
    def at(cls, path: Path, settings: GenerateSettings) -> "_Writer":
        old = Log.read(path) if path.exists() else Log()
        if old.faults:
            raise UserError(f"{old.faults[0]}. Mend or delete the line, or pass another --output.")
        for line in old.lines.values():
            if line.model and (line.model, line.mode) != (settings.model, settings.mode):
                raise UserError(f"{path} is the log of {line.model} in {line.mode} mode. Pass another --output.")
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        return cls(path, list(old.lines.values()))

    def add(self, line: LogLine) -> None:
        self.new.append(line)
        with writing(self.path), self.path.open("ab") as file:
            file.writelines(json_lines([line.model_dump()]))

    def tidy(self) -> None:
        if not self.new:
            return
        again = {line.sample_id for line in self.new}
        lines = sorted([line for line in self.old if line.sample_id not in again] + self.new, key=lambda x: x.key)
        write_whole(self.path, json_lines(line.model_dump() for line in lines))
        transcript = (f"{text}\n".encode("utf-8", "replace") for line in lines for text in _transcript(line))
        write_whole(self.path.with_name(f"{self.path.stem}_console.log"), transcript)


def _transcript(line: LogLine) -> Iterator[str]:
    yield f"[{line.sample_id}.{line.turn_id}] User: {line.user_message}"
    yield from (f"  Call: {call}" for call in line.calls())
    yield from (f"  Result: {output.get('output')}" for output in line.tool_outputs or ())
    yield f"  Failed: {line.error}" if line.error else f"  Assistant: {line.assistant_message}"
