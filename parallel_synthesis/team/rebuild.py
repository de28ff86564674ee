"""Recomputes the caches of stored workers, so that a synthesizer can read them as if they had just finished."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import dropwhile

from parallel_synthesis.chat.control_tokens import PROTOCOL_TAGS
from parallel_synthesis.chat.template import ChatFormat
from parallel_synthesis.chat.turns import portable_text, result_messages
from parallel_synthesis.context import last_context
from parallel_synthesis.engines.protocol import KVEngine, Sampling, Span
from parallel_synthesis.team.branch import Branch
from parallel_synthesis.team.memory_modes import Transcript
from parallel_synthesis.team.solver import Solver
from parallel_synthesis.transcript.messages import Result, ToolSchema
from parallel_synthesis.transcript.records import AgentRecord, Message


async def rebuild(
    solver: Solver,
    opening: Sequence[Message],
    workers: Sequence[AgentRecord],
    *,
    use_tokens: bool,
    warm_up: bool = True,
) -> tuple[list[Branch], Span | None]:
    """The branches, and the anchor if the layout has one."""
    workers = [worker for worker in workers if worker.has_finished and solver.text_branch(worker, ()).text.strip()]
    branches = [solver.text_branch(worker, opening) for worker in workers]
    if warm_up and not solver.config.is_side_by_side and isinstance(solver.engine, KVEngine):
        # A live synthesizer finds the workers' shared prompt cached, so its TTFT gets that here too.
        with closing(solver.engine.start(opening, lora=solver.config.lora)) as conversation:
            await conversation.reply(Sampling(0))
    if not solver.config.layout or not workers:
        return branches, None

    engine = solver.kv_engine
    workers = [_in_format_of(opening, worker) for worker in workers]
    transcripts = [transcript_of(worker, engine.chat, use_tokens=use_tokens and not worker.model) for worker in workers]

    async def with_span(branch: Branch, worker: AgentRecord, transcript: Transcript) -> Branch:
        shape = solver.span_choice(worker.messages)(transcript.outputs)
        if shape and solver.config.layout == "mended" and shape.num_tokens < solver.config.min_cached_tokens:
            return replace(branch, span=Span(None, shape))  # its cache would never be read
        return replace(branch, span=await engine.prefill(transcript.token_ids, shape)) if shape else branch

    has_own_prompt = workers[0].assignment or solver.config.read_transcripts
    anchor = await solver.anchor(engine.chat.first_prompt(opening) if has_own_prompt else transcripts[0].first_prompt)
    return await asyncio.gather(*map(with_span, branches, workers, transcripts)), anchor


def _in_format_of(opening: Sequence[Message], worker: AgentRecord) -> AgentRecord:
    """A worker that was offered its tools in another format gets this prompt, or its cache would contradict ours."""
    if bool(worker.messages[0].tools) == bool(opening[0].tools):
        return worker
    messages = [*opening, *dropwhile(lambda message: message.role != "assistant", last_context(worker).messages)]
    return worker.model_copy(update={"messages": messages, "token_ids": [], "set_aside": []})


def transcript_of(worker: AgentRecord, chat: ChatFormat, *, use_tokens: bool) -> Transcript:
    """From the very tokens that were used if they are this model's, else from the messages."""
    context = last_context(worker)
    if use_tokens and worker.token_ids:
        return Transcript(context.token_ids, context.outputs)
    return Transcript(*tokenise(context.messages, chat))


def tokenise(messages: Sequence[Message], chat: ChatFormat) -> tuple[list[int], list[range]]:
    """The tokens, and where each reply lies among them."""
    token_ids: list[int] = []
    outputs: list[range] = []
    waiting: list[Message] = []
    for message in messages:
        # What was plain text to the model that wrote it may be a control token to this one.
        text = chat.control_tokens.defuse(portable_text(message), keep=PROTOCOL_TAGS)
        if message.role != "assistant":
            waiting.append(message.model_copy(update={"content": text}))
            continue
        token_ids += between_replies(waiting, messages[0].tools, chat) if outputs else chat.first_prompt(waiting)
        start = len(token_ids)
        token_ids += chat.encode(text)
        outputs.append(range(start, len(token_ids)))
        waiting = []
    return token_ids, outputs


def between_replies(messages: Sequence[Message], tools: Sequence[ToolSchema], chat: ChatFormat) -> list[int]:
    """Results that were returned natively go into tags for a conversation that has no native tools."""
    if not tools and any(message.result for message in messages):
        messages = result_messages([Result(message.content) for message in messages], native=False)
    return chat.continuation(messages, tools)
