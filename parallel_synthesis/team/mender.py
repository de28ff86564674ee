"""Assembles the cache of text_mas's own prompt from the workers' caches, one worker's section after another.

A section depends on those before it and on nothing behind it. So it can be made as soon as its worker and all earlier
ones have ended, and comes out the same whenever that is.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from parallel_synthesis.engines.backend import shared_length
from parallel_synthesis.engines.protocol import KVEngine, Memory, Span
from parallel_synthesis.kv.alignment import Section, align
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.synthesizer_input import InputBuilder, SynthesizerInput
from parallel_synthesis.transcript.messages import Message

# The tokens that an answer rests on grow more slowly in number than a transcript does.
_LEAST_RECOMPUTED, _FURTHER_SHARE = 64, 0.1
_LONGEST_PROBE = 128
_STILL_WORKING = "[still working]"


def tokens_to_recompute(num_cached: int, share: float | None) -> int:
    usual = min(_LEAST_RECOMPUTED + math.ceil(_FURTHER_SHARE * num_cached), num_cached)
    return usual if share is None else math.ceil(share * num_cached)


def is_worth_mending(num_cached: int) -> bool:
    """A shorter text is quicker to compute with what follows it."""
    return num_cached > _LEAST_RECOMPUTED


@dataclass(frozen=True)
class _Step:
    inputs: object
    span: asyncio.Task[Span]


class Mender:
    """For one question. Close it, so that nothing runs on or stays in memory."""

    def __init__(self, engine: KVEngine, builder: InputBuilder, opening: Sequence[Message]) -> None:
        self._engine, self._builder, self._opening = engine, builder, opening
        self._steps: list[_Step] = []

    def stage(self, first_branches: Sequence[Branch], num_others: int) -> None:
        """Begins on the first workers while the others run. If the prompt turns out otherwise, that is done again."""
        self._begin([*first_branches, *_stand_ins(first_branches, num_others)])

    async def finish(self, branches: Sequence[Branch]) -> SynthesizerInput:
        began = time.perf_counter()
        given, sections = self._begin(branches)
        if not sections:  # the engine's own prefix cache then has all that ours would
            return given
        spans = [await step.span for step in self._steps[: 1 + len(sections)]]
        handovers = list(given.given)
        for place, section in sections.items():
            counts = {"cached_tokens": section.num_matched, "recomputed_tokens": section.num_recomputed}
            handovers[place] = handovers[place].model_copy(update=counts | {"text_chars": 0})
        prefilled = sum(span.prefilled_tokens for span in spans)
        memory = Memory(spans, is_mended=True, prepare_sec=time.perf_counter() - began)
        return replace(given, memory=memory, given=handovers, prefilled_tokens=prefilled)

    async def wait(self) -> None:
        """For what has been staged."""
        for step in self._steps:
            await step.span

    async def aclose(self) -> None:
        steps, self._steps = self._steps, []
        for step in steps:
            step.span.cancel()
        await asyncio.gather(*(step.span for step in steps), return_exceptions=True)

    def _begin(self, branches: Sequence[Branch]) -> tuple[SynthesizerInput, dict[int, Section]]:
        """Text's own input, and the sections by their workers' places in it."""
        chat, branches = self._engine.chat, [branch for branch in branches if branch.text.strip()]
        given = self._builder.from_text(self._opening, branches)
        prompt = chat.render(given.messages)
        prompt_ids = chat.encode(prompt)[:-1]  # the engine needs one token to compute
        shared = prompt_ids[: shared_length(prompt_ids, chat.first_prompt(self._opening))]
        prefill = partial(self._engine.prefill, shared, SpanShape.between(0, len(shared)))

        probe_ids, sections, start = self._probe_ids(branches), dict[int, Section](), len(shared)
        for place, (branch, stop) in enumerate(zip(branches, self._ends(prompt, given.texts), strict=True)):
            if not (span := branch.span):
                continue
            matches = tuple(align(prompt_ids, range(start, min(stop, len(prompt_ids))), span.token_ids, span.shape))
            num_cached = sum(match.num_tokens for match in matches)
            if not is_worth_mending(min(num_cached, span.shape.num_tokens)):
                continue
            count = tokens_to_recompute(num_cached, self._builder.config.recompute_share)
            section = Section(start, tuple(prompt_ids[start : matches[-1].stop]), matches, count, probe_ids)
            sections[place], start = section, matches[-1].stop
            self._take_step(0, shared, prefill)
            mend = partial(self._mend, self._steps[: len(sections)], span, section)
            self._take_step(len(sections), (section, span), mend)
        return given, sections

    def _take_step(self, number: int, inputs: object, make: Callable[[], Coroutine[Any, Any, Span]]) -> None:
        if number < len(self._steps) and self._steps[number].inputs == inputs:
            return
        for step in self._steps[number:]:
            step.span.cancel()
        self._steps[number:] = [_Step(inputs, asyncio.create_task(make()))]

    async def _mend(self, earlier: Sequence[_Step], span: Span, section: Section) -> Span:
        context = [await asyncio.shield(step.span) for step in earlier]
        return await self._engine.mend(context, span, section)

    def _probe_ids(self, branches: Sequence[Branch]) -> tuple[int, ...]:
        """What follows the last worker's text, and the first words of an answer."""
        chat = self._engine.chat
        blank = self._builder.from_text(self._opening, _stand_ins(branches, len(branches)))
        behind = chat.render(blank.messages).rpartition(_STILL_WORKING)[2]
        return tuple(chat.encode(behind + self._builder.prompts.nudge("reply_start"))[-_LONGEST_PROBE:])

    def _ends(self, prompt: str, texts: Sequence[str]) -> list[int]:
        """Where each text ends among the prompt's tokens, give or take one. Nothing behind it has a say."""
        ends, done = [0], 0
        for text in texts:
            found = prompt.find(text, done)
            end = found + len(text) if found >= 0 else done
            ends.append(ends[-1] + len(self._engine.chat.encode(prompt[done:end])))
            done = end
        return ends[1:]


def _stand_ins(like: Sequence[Branch], count: int) -> list[Branch]:
    are_parts = any(branch.assignment is not None for branch in like)
    return [Branch(_STILL_WORKING, None, assignment="" if are_parts else None)] * count
