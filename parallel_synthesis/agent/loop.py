"""The tool loop: reply, run the calls, observe, until there is an answer."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from parallel_synthesis.agent.call_syntax import ToolCall
from parallel_synthesis.agent.fitting import fit
from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.agent.reply import Reading, read_reply
from parallel_synthesis.engines.protocol import Conversation, Engine, Reply, Sampling, Span
from parallel_synthesis.errors import ContextOverflow, GenerationError, UserError, describe
from parallel_synthesis.records import AgentRecord, Ending, TurnRecord
from parallel_synthesis.tools.base import CallTool

_LAST_TURN_TOKENS = 192  # always held back: the request for an answer, and a short answer
_LEAST_REPLY_TOKENS = 64
_LEAST_OBSERVATION_TOKENS = 128
_TAG_TOKENS = 24  # the tags around an observation, or around a turn
_OVERFLOW_RETRIES = 4
_LONGEST_REMINDER_CHARS = 2000


@dataclass(frozen=True)
class AgentSettings:
    """How each agent generates."""

    max_tool_steps: int = 5
    """Turns with tool calls before an agent is asked for its answer."""
    max_new_tokens: int = 4096
    """The longest reply, reasoning included."""
    temperature: float = 0.6
    """0 is greedy."""
    top_p: float = 0.95
    """Nucleus sampling."""
    seed: int = 42
    """Each turn's seed derives from this, the task, the agent and the turn."""

    def __post_init__(self) -> None:
        if self.max_tool_steps < 0 or not self.temperature >= 0:
            raise UserError("--max_tool_steps and --temperature cannot be negative.")
        if self.max_new_tokens < 1:
            raise UserError("--max_new_tokens must be at least 1.")
        if not 0 < self.top_p <= 1:
            raise UserError("--top_p must be above 0 and at most 1.")


@dataclass
class Outcome:
    record: AgentRecord
    span: Span | None = None
    """The cache of the last reply, where the conversation captures them."""
    first_token_at: float | None = None
    prepare_sec: float = 0.0


def turn_seed(seed: int, task_id: str, role: str, turn: int) -> int:
    digest = hashlib.sha256(repr((seed, task_id, role, turn)).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1  # 31 bits, which every server takes


def reply_reserve(settings: AgentSettings, context_length: int) -> int:
    """Room that must stay free behind a prompt."""
    return min(settings.max_new_tokens, context_length // 8) + _LAST_TURN_TOKENS


@dataclass
class Agent:
    name: str
    role: str
    task_id: str
    question: str
    """Repeated after each observation, which can be long enough to make a model lose the thread."""
    engine: Engine
    conversation: Conversation
    call_tool: CallTool
    prompts: Prompts
    settings: AgentSettings
    began: float = field(default_factory=time.perf_counter)
    """When the question was started; a record's times count from here."""

    def __post_init__(self) -> None:
        self._record = AgentRecord(name=self.name, role=self.role, input=self.conversation.messages[-1].content)
        self._outcome = Outcome(self._record)
        self._observations: list[str] = []
        self._observation_tokens = 0
        # Set once the next reply is the last, to the reason for that.
        self._last_turn: Ending | None = None

    async def run(self) -> Outcome:
        """A failed request ends this agent only, with `error` in its record."""
        record = self._record
        try:
            await self._loop()
        except GenerationError as error:
            record.ending, record.error = "error", describe(error)
            record.output, self._outcome.span = "", None
        finally:
            self.conversation.close()
        record.messages, record.token_ids = self.conversation.messages, self.conversation.token_ids
        return self._outcome

    async def _loop(self) -> None:
        while True:
            reading = await self._reply()
            if reading.answer is not None or self._last_turn:
                self._record.final_answer = reading.answer
                self._record.ending = self._ending(reading)
                return
            steps_left = self.settings.max_tool_steps - len(self._record.turns)
            if not reading.calls and not reading.format_errors:
                self._last_turn = "no_answer"
                self._observations = []
                self.conversation.tell(self.prompts.notice("no_answer"))
            elif steps_left < 0:
                self._observe([""], steps_left)
            else:
                self._observe(await self._run_calls(reading.calls, reading.format_errors), steps_left)

    def _ending(self, reading: Reading) -> Ending:
        """An answer given once steps or context had run out still says so."""
        if self._last_turn in ("out_of_steps", "out_of_context"):
            return self._last_turn
        return "no_answer" if reading.answer is None else "answered"

    async def _reply(self) -> Reading:
        started = time.perf_counter()
        reply = await self._generate()
        record, outcome = self._record, self._outcome
        record.input_tokens += reply.prompt_tokens
        record.output_tokens += reply.output_tokens
        if reply.prefilled_tokens is not None:
            record.prefilled_tokens = (record.prefilled_tokens or 0) + reply.prefilled_tokens
        reading = read_reply(reply.text, complete=reply.finish == "stop")
        if reading.invented_from is not None and not self._last_turn:
            self.conversation.cut_reply(reply, reading.invented_from)
        if not record.turns:
            outcome.first_token_at, outcome.prepare_sec = reply.first_token_at, reply.prepare_sec
        record.output, outcome.span = reply.text, reply.span
        record.turns.append(
            TurnRecord(
                prompt_tokens=reply.prompt_tokens,
                output_tokens=reply.output_tokens,
                prefilled_tokens=reply.prefilled_tokens,
                finish=reply.finish,
                started_sec=started - self.began,
                seconds=time.perf_counter() - started,
            )
        )
        return reading

    async def _generate(self) -> Reply:
        for _ in range(_OVERFLOW_RETRIES):
            try:
                return await self.conversation.reply(self._sampling())
            except ContextOverflow:
                # A server's count can be above our estimate.
                if not self._observations:
                    raise
                self._last_turn = self._last_turn or "out_of_context"
                self._tell_observations(self._observation_tokens // 3)
        return await self.conversation.reply(self._sampling())

    def _sampling(self) -> Sampling:
        room = self.conversation.room()
        if room - _LAST_TURN_TOKENS < _LEAST_REPLY_TOKENS:
            self._last_turn = self._last_turn or "out_of_context"
        longest = room if self._last_turn else room - _LAST_TURN_TOKENS
        settings = self.settings
        seed = turn_seed(settings.seed, self.task_id, self.role, len(self._record.turns))
        return Sampling(max(min(settings.max_new_tokens, longest), 1), settings.temperature, settings.top_p, seed)

    async def _run_calls(self, calls: Sequence[ToolCall], format_errors: Sequence[str]) -> list[str]:
        started = time.perf_counter() - self.began
        records = await asyncio.gather(*(self.call_tool(call.name, call.arguments) for call in calls))
        for record in records:
            record.turn, record.started_sec = len(self._record.turns) - 1, started
        self._record.tool_calls += records
        results = [self.engine.plain(record.result) for record in records]
        return results + [self.prompts.notice("bad_call", error) for error in dict.fromkeys(format_errors)]

    def _observe(self, observations: list[str], steps_left: int) -> None:
        free = self.conversation.room() - reply_reserve(self.settings, self.engine.context_length) - _TAG_TOKENS
        if steps_left <= 0:
            self._last_turn = "out_of_steps"
        elif free < 2 * _LEAST_OBSERVATION_TOKENS:
            self._last_turn = "out_of_context"
        self._observations = observations
        # While steps remain, half of the room is kept for what they will find.
        self._tell_observations(free if self._last_turn else free // 2)

    def _tell_observations(self, budget: int) -> None:
        count, cut_note = self.conversation.count, partial(self.prompts.notice, "cut")
        observations = self._observations
        if budget < len(observations) * _LEAST_OBSERVATION_TOKENS:
            observations = ["\n\n".join(observations)]  # too little room for tags and a note around each
        question = self.question if len(self.question) <= _LONGEST_REMINDER_CHARS else ""
        notice = self.prompts.notice("last_turn" if self._last_turn else "next_turn", question)
        if count(notice) > budget // 2:
            notice = self.prompts.notice("last_turn" if self._last_turn else "next_turn")
        texts = fit(observations, budget - len(observations) * _TAG_TOKENS - count(notice), count, cut_note)
        self._observation_tokens = min(budget, sum(map(len, texts)))
        # Inside the tags, because Qwen3's template erases earlier reasoning at any other user turn.
        texts[-1] = "\n\n".join(filter(None, [texts[-1], notice]))
        self.conversation.tell("\n".join(f"<tool_response>\n{text}\n</tool_response>" for text in texts))
