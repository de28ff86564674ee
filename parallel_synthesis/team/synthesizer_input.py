"""What the synthesizer is given: the workers' text, or their caches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from parallel_synthesis.chat.control_tokens import REPLY_TAGS
from parallel_synthesis.context.fitting import fair_shares, fit
from parallel_synthesis.engines.protocol import Conversation, Engine, Memory, Span
from parallel_synthesis.errors import ContextOverflow
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.memory_modes import WHOLE_TRANSCRIPTS
from parallel_synthesis.team.method_config import MethodConfig
from parallel_synthesis.team.prompts import Prompts, Report
from parallel_synthesis.transcript.messages import Message
from parallel_synthesis.transcript.records import Handover

_LONGEST_REPEATED_ANSWER = 200


@dataclass(frozen=True)
class SynthesizerInput:
    messages: list[Message]
    memory: Memory | None = None
    given: Sequence[Handover] = ()
    texts: Sequence[str] = ()
    """The workers', as the messages have them."""
    prefilled_tokens: int | None = None
    """Computed to make the memory."""
    as_text: Callable[[], "SynthesizerInput"] | None = None
    """Makes the same workers' text, for when there turns out to be no room for the memory."""

    def start(self, engine: Engine, config: MethodConfig) -> Conversation:
        return engine.start(self.messages, memory=self.memory, lora=config.lora, urgent=True)


@dataclass(frozen=True)
class InputBuilder:
    engine: Engine
    prompts: Prompts
    config: MethodConfig
    reserve: int
    """Tokens that must stay free for the synthesizer's own turns."""
    question: str

    def build(self, opening: Sequence[Message], branches: Sequence[Branch], anchor: Span | None) -> SynthesizerInput:
        """`opening` is the workers' prompt. A failed or empty worker is left out.

        Outputs that do not fit the context lose their start, since a worker concludes at its end.
        """
        spoke = [branch for branch in branches if branch.text.strip()]
        cached = [branch for branch in spoke if branch.span]
        if self.config.layout and cached:
            return self._from_caches(opening, cached, anchor)
        return self.from_text(opening, spoke)

    def from_text(self, opening: Sequence[Message], branches: Sequence[Branch]) -> SynthesizerInput:
        texts = whole = [self.engine.plain(branch.text.strip(), keep=REPLY_TAGS) for branch in branches]
        blank = [
            Report(number, "", self._answer(branch), self._assignment(branch))
            for number, branch in enumerate(branches, 1)
        ]
        probe = self.engine.start(self._messages(opening, blank))
        budget = probe.room() - self.reserve

        def messages() -> list[Message]:
            return self._messages(opening, [replace(each, text=text) for each, text in zip(blank, texts, strict=True)])

        # No token is shorter than a byte. A local engine remembers the whole prompt's tokens, which it needs anyway.
        if sum(len(text.encode()) for text in texts) > budget and self.engine.start(messages()).room() < self.reserve:
            texts = fit(texts, budget, probe.count, partial(self.prompts.notice, "cut"), keep_end=True)
        given = [Handover(role=branch.role, text_chars=len(text)) for branch, text in zip(branches, texts, strict=True)]
        for handover, before, after in zip(given, whole, texts, strict=True):
            if after != before:
                handover.dropped_tokens = max(probe.count(before) - probe.count(after), 1)
        return SynthesizerInput(messages(), given=given, texts=texts)

    def _from_caches(
        self, opening: Sequence[Message], branches: Sequence[Branch], anchor: Span | None
    ) -> SynthesizerInput:
        reports = [
            Report(number, None, self._repeated(each) or self._answer(each), self._assignment(each))
            for number, each in enumerate(branches, 1)
        ]
        if anchor:
            messages = [Message(role="user", content=self._instruction(None, reports), tools=opening[0].tools)]
        else:
            messages = self._messages(opening, reports)
        budget = self.engine.start(messages, memory=Memory([], anchor)).room() - self.reserve
        if budget < len(branches):
            raise ContextOverflow("The question leaves no room in the context for the workers' caches.")
        spans = [branch.span for branch in branches if branch.span]
        shares = fair_shares([span.shape.num_tokens for span in spans], budget)
        given = [
            Handover(
                role=branch.role,
                cached_tokens=share,
                dropped_tokens=span.shape.num_tokens - share,
                answer_repeated=report.answer is not None,
            )
            for branch, span, share, report in zip(branches, spans, shares, reports, strict=True)
        ]
        spans = [span.tail(share) for span, share in zip(spans, shares, strict=True)]
        as_text = partial(self.from_text, opening, [replace(branch, span=None) for branch in branches])
        return SynthesizerInput(messages, Memory(spans, anchor, self.config.mapper), given, as_text=as_text)

    def _messages(self, opening: Sequence[Message], reports: Sequence[Report]) -> list[Message]:
        system, task = opening
        return [system, Message(role="user", content=self._instruction(task.content, reports))]

    def _instruction(self, task: str | None, reports: Sequence[Report]) -> str:
        if any(report.assignment is not None for report in reports):
            return self.prompts.join(task, reports, self.question)
        # Behind whole transcripts, the question lies many pages back.
        return self.prompts.synthesizer(
            task, reports, self.question if self.config.memory_mode in WHOLE_TRANSCRIPTS else None
        )

    def _assignment(self, branch: Branch) -> str | None:
        return branch.assignment and self.engine.plain(branch.assignment)

    def _answer(self, branch: Branch) -> str | None:
        """For a template of the user's own."""
        template = "synthesizer" if branch.assignment is None else "join"
        return None if self.prompts.repeats_answers(template) else branch.answer and self.engine.plain(branch.answer)

    def _repeated(self, branch: Branch) -> str | None:
        if not self.config.repeat_answers or branch.answer is None or not self.prompts.answers.is_short:
            return None
        return self.engine.plain(branch.answer[:_LONGEST_REPEATED_ANSWER])
