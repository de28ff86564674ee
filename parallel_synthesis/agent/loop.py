"""The tool loop: reply, run the calls, observe, until there is an answer."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

from parallel_synthesis.agent.fitting import fit
from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.engines.protocol import Conversation, Engine, Reply, Sampling, Span
from parallel_synthesis.errors import ContextOverflow, GenerationError, describe
from parallel_synthesis.formats.answers import find_begun_answer
from parallel_synthesis.formats.reader import Reading
from parallel_synthesis.messages import Result, ToolSchema
from parallel_synthesis.records import AgentRecord, Ending, TurnRecord
from parallel_synthesis.tools.base import CallTool

log = logging.getLogger(__name__)

_LAST_TURN_TOKENS = 192  # always held back: the request for an answer, and a short answer
_LEAST_REPLY_TOKENS = 64
_LEAST_OBSERVATION_TOKENS = 128
_TAG_TOKENS = 24  # the tags around an observation, or around a turn
_OVERFLOW_RETRIES = 4
_SECOND_CHANCES = 1  # in a row; a tool call earns them anew
_BEGUN_REPLY_TOKENS = 128
_LONGEST_REMINDER_CHARS = 2000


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
    """For notices to repeat, since a long result can make a small model lose the thread."""
    engine: Engine
    conversation: Conversation
    schemas: Sequence[ToolSchema]
    call_tool: CallTool
    prompts: Prompts
    settings: AgentSettings
    began: float = field(default_factory=time.perf_counter)
    """When the question was started; a record's times count from here."""

    def __post_init__(self) -> None:
        self._record = AgentRecord(name=self.name, role=self.role, input=self.conversation.messages[-1].content)
        self._outcome = Outcome(self._record)
        self._observations: list[Result] = []
        self._observation_tokens = 0
        # Set once the next reply is the last, to the reason for that.
        self._last_turn: Ending | None = None
        self._steps = 0
        self._stumbles = 0
        self._was_asked_outright = False
        self._reply_start = self.prompts.nudge("reply_start")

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
            if reading.answer is not None or not await self._follow_up(reading):
                break
        if reading.answer is None and self._record.turns[-1].cut_while_thinking:
            raise GenerationError(_cut_while_thinking(self.settings.max_new_tokens))
        self._record.final_answer, self._record.ending = reading.answer, self._ending(reading)

    async def _follow_up(self, reading: Reading) -> bool:
        """Respond to a reply that has no answer. Returns False if the agent gets no further turn."""
        if self._last_turn:
            return self._can_begin_reply and not self._was_asked_outright and self._ask_outright()
        # A model that takes its second chance to repeat an old call has nothing more to look up.
        if reading.tries_to_call and not (self._stumbles and self._only_repeats(reading)):
            self._steps, self._stumbles = self._steps + 1, 0
            self._observe(await self._run_calls(reading))
            return True
        self._observations = []
        self._stumbles += 1
        second_chance = self.prompts.nudge("second_chance")
        if second_chance and self._stumbles <= _SECOND_CHANCES and self._has_steps_left and self._has_room_to_work:
            self.conversation.tell(second_chance)
            return True
        self._last_turn = "no_answer"
        return self._ask_outright()

    def _only_repeats(self, reading: Reading) -> bool:
        made = [(record.name, record.arguments) for record in self._record.tool_calls]
        return not reading.format_errors and all((call.name, call.arguments) in made for call in reading.calls)

    def _ask_outright(self) -> bool:
        """Repeat the question, and begin the reply for the model. Returns False if there is no room for that."""
        room = self.conversation.room() - 2 * _TAG_TOKENS
        wording = partial(self.prompts.notice, "no_answer")
        if self._can_begin_reply:
            wording = partial(self.prompts.nudge, "last_question")
        notice = self._with_question(wording, room - _LEAST_REPLY_TOKENS)
        if self.conversation.count(notice) >= room:
            return False
        self._observations, self._was_asked_outright = [], True
        self.conversation.tell(notice, self._reply_start if self._can_begin_reply else "")
        return True

    @property
    def _can_begin_reply(self) -> bool:
        return bool(self._reply_start) and self.engine.can_begin_replies

    @property
    def _has_steps_left(self) -> bool:
        return self._steps < self.settings.max_tool_steps

    @property
    def _free_tokens(self) -> int:
        return self.conversation.room() - reply_reserve(self.settings, self.engine.context_length) - _TAG_TOKENS

    @property
    def _has_room_to_work(self) -> bool:
        return self._free_tokens >= 2 * _LEAST_OBSERVATION_TOKENS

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
        reading = reply.reading
        # A model may also choose these words itself, as a synthesizer does that has read them from its workers.
        if self._reply_start and reading.text.startswith(self._reply_start) and not reading.tries_to_call:
            reading.answer = find_begun_answer(self._reply_start, reading.text, reply.finish == "stop")
        cut_while_thinking = reply.finish == "length" and not reading.text and not reading.tries_to_call
        if cut_while_thinking:
            _warn_once(_cut_while_thinking(self.settings.max_new_tokens))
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
                cached_tokens=reply.cached_tokens,
                reasoning_tokens=reply.reasoning_tokens,
                begun_tokens=reply.begun_tokens,
                cut_while_thinking=cut_while_thinking,
            )
        )
        return reading

    async def _generate(self) -> Reply:
        for _ in range(_OVERFLOW_RETRIES):
            try:
                return await self._request()
            except ContextOverflow:
                # A server's count can be above our estimate.
                if not self._observations:
                    raise
                self._last_turn = self._last_turn or "out_of_context"
                self._tell_observations(self._observation_tokens // 3)
        return await self._request()

    async def _request(self) -> Reply:
        room = self.conversation.room()
        if room - _LAST_TURN_TOKENS < _LEAST_REPLY_TOKENS:
            self._last_turn = self._last_turn or "out_of_context"
        longest = room if self._last_turn else room - _LAST_TURN_TOKENS
        settings = self.settings
        if self._was_asked_outright and self._can_begin_reply:
            # It only states what the model has concluded, which chance should not change.
            longest, settings = min(longest, _BEGUN_REPLY_TOKENS), replace(settings, temperature=0.0)
        seed = turn_seed(settings.seed, self.task_id, self.role, len(self._record.turns))
        sampling = Sampling(max(min(settings.max_new_tokens, longest), 1), settings.temperature, settings.top_p, seed)
        return await self.conversation.reply(sampling, self.schemas, last=self._last_turn is not None)

    async def _run_calls(self, reading: Reading) -> list[Result]:
        if self._steps > self.settings.max_tool_steps:
            return [Result()]
        started = time.perf_counter() - self.began
        records = await asyncio.gather(*(self.call_tool(call.name, call.arguments) for call in reading.calls))
        results = []
        for call, record in zip(reading.calls, records, strict=True):
            record.turn, record.started_sec, record.call_id = len(self._record.turns) - 1, started, call.id
            results.append(Result(self.engine.plain(record.result), call.id, call.name))
        self._record.tool_calls += records
        errors = dict.fromkeys(map(self.engine.plain, reading.format_errors))
        return results + [Result(self.prompts.notice("bad_call", error)) for error in errors]

    def _observe(self, observations: list[Result]) -> None:
        if not self._has_steps_left:
            self._last_turn = "out_of_steps"
        elif not self._has_room_to_work:
            self._last_turn = "out_of_context"
        self._observations = observations
        # While steps remain, half of the room is kept for what they will find.
        self._tell_observations(self._free_tokens if self._last_turn else self._free_tokens // 2)

    def _tell_observations(self, budget: int) -> None:
        count, cut_note = self.conversation.count, partial(self.prompts.notice, "cut")
        results = self._observations
        if len(results) > 1 and budget < len(results) * _LEAST_OBSERVATION_TOKENS:
            results = [Result("\n\n".join(result.text for result in results))]  # no room for tags around each
        notice = self._with_question(
            partial(self.prompts.notice, "last_turn" if self._last_turn else "next_turn"), budget // 2
        )
        room = budget - len(results) * _TAG_TOKENS - count(notice)
        texts = fit([result.text for result in results], room, count, cut_note)
        self._observation_tokens = min(budget, sum(map(len, texts)))
        # Inside the result: Qwen3's template erases earlier reasoning at a user turn, and Mistral refuses one here.
        texts[-1] = "\n\n".join(filter(None, [texts[-1], notice]))
        self.conversation.observe([replace(result, text=text) for result, text in zip(results, texts, strict=True)])

    def _with_question(self, wording: Callable[[str], str], budget: int) -> str:
        """A notice that repeats the question, if that is short and fits."""
        notice = wording(self.question if len(self.question) <= _LONGEST_REMINDER_CHARS else "")
        return notice if self.conversation.count(notice) <= budget else wording("")


def _cut_while_thinking(limit: int) -> str:
    return (
        f"A reply was cut off before it had said anything, its reasoning unfinished. Raise --max_new_tokens ({limit})."
    )


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
