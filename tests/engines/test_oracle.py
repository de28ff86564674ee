"""Both engines against the independent oracle, in float32."""

import asyncio
from dataclasses import replace

import pytest

from parallel_synthesis.engines.protocol import Memory, Sampling
from parallel_synthesis.kv.layout import SpanShape
from parallel_synthesis.transcript.messages import Message, Result
from tests.engines.conftest import marked
from tests.support.oracle import TOLERANCE, gap

pytestmark = pytest.mark.parametrize("rig", marked(), indirect=True)

GREEDY = Sampling(6, ignore_eos=True, logprobs=True)
OPENING = [
    Message(role="system", content="Be brief."),
    Message(role="user", content="Where does the ferry go?"),
]
TIMETABLE = {"name": "timetable", "description": "Read it.", "parameters": {"type": "object", "properties": {}}}
INSTRUCTION = Message(role="user", content="Merge the reports.")


def opening_with(tools):
    return [OPENING[0].model_copy(update={"tools": tools}), OPENING[1]]


async def work(engine, seed, length, tool_turn, tools=(), reply_start=""):
    """Returns the span that the worker left as it generated, and the same span for the oracle."""
    conversation = engine.start(opening_with(tools), capture=True)
    if tool_turn:
        await conversation.reply(Sampling(5, 1.0, seed=seed, ignore_eos=True))
        conversation.observe([Result("The ferry goes to Tessel.", "call00001", "timetable")])
    if reply_start:
        conversation.tell("Answer now.", reply_start)
    reply = await conversation.reply(Sampling(length, 1.0, seed=seed, ignore_eos=True))
    conversation.close()
    ids = conversation.token_ids
    # The last token's cache too, although the limit ended the turn.
    assert reply.span.shape.num_tokens == len(engine.chat.encode(reply_start)) + length
    return reply.span, (ids, list(range(reply.prompt_tokens, len(ids))), reply.prompt_tokens)


async def anchor_of(engine, tools=()):
    ids = engine.chat.first_prompt(opening_with(tools))
    return await engine.prefill(ids, SpanShape.between(0, len(ids))), ids


@pytest.mark.parametrize("tools", [[], [TIMETABLE]], ids=["tags", "native"])
@pytest.mark.parametrize("layout", ["paper", "anchored"])
@pytest.mark.slow
async def test_two_synthesizer_turns_match_while_a_worker_runs_without_the_lora(rig, layout, tools):
    engine = rig.engine
    if tools and not engine.takes_tools:
        pytest.skip("SmolLM2's template takes no tools")
    workers = await asyncio.gather(
        work(engine, 1, 19, False, tools),
        work(engine, 2, 37, True, tools),
        work(engine, 3, 11, True, tools, "It is **"),
    )
    spans, definitions = zip(*workers, strict=True)
    anchor, shared = await anchor_of(engine, tools) if layout == "anchored" else (None, [])
    messages = [INSTRUCTION.model_copy(update={"tools": tools})] if anchor else [opening_with(tools)[0], INSTRUCTION]
    synthesizer = engine.start(messages, memory=Memory(spans, anchor, rig.checkpoint.mapper), lora=rig.checkpoint.lora)
    bystander = engine.start(OPENING)

    first, beside = await asyncio.gather(synthesizer.reply(GREEDY), bystander.reply(GREEDY))
    synthesizer.observe([Result("It leaves at noon.", "call00001", "timetable")])
    second = await synthesizer.reply(GREEDY)
    synthesizer.close()
    bystander.close()

    expected = rig.oracle.logprobs(definitions, synthesizer.token_ids, shared)
    gaps = [gap(expected, synthesizer.token_ids, reply) for reply in (first, second)]
    print(f"largest gap in log-probability: {max(gaps):.1e}")
    assert max(gaps) < TOLERANCE
    assert gap(rig.oracle.plain_logprobs(bystander.token_ids), bystander.token_ids, beside) < TOLERANCE
    # The engine's own count: the synthesizer's prompt was computed, and not one worker token.
    assert first.prefilled_tokens == first.prompt_tokens
    assert second.prefilled_tokens < second.prompt_tokens + 32


async def test_one_anchored_worker_is_plain_continuation(rig):
    span, (worker_ids, _, _) = await work(rig.engine, 4, 21, False)
    anchor, _ = await anchor_of(rig.engine)
    synthesizer = rig.engine.start([INSTRUCTION], memory=Memory([span], anchor))
    reply = await synthesizer.reply(GREEDY)
    synthesizer.close()

    as_text = worker_ids + synthesizer.token_ids
    shifted = replace(reply, prompt_tokens=len(worker_ids) + reply.prompt_tokens)
    assert gap(rig.oracle.plain_logprobs(as_text), as_text, shifted) < TOLERANCE


async def test_rebuilt_spans_with_gaps_and_cut_starts_match(rig):
    engine = rig.engine
    ids = engine.chat.encode("The morning ferry sails to Tessel, and the night ferry sails to Quarnby. " * 3)
    gapped = await engine.prefill(ids, SpanShape((range(4, 9), range(20, 41)), 4))
    cut = (await engine.prefill(ids[::-1], SpanShape.between(10, 45))).tail(7)
    memory = Memory([gapped, cut], mapper=rig.checkpoint.mapper)
    synthesizer = engine.start(OPENING, memory=memory, lora=rig.checkpoint.lora)
    reply = await synthesizer.reply(GREEDY)
    synthesizer.close()

    definitions = [(ids, [*range(4, 9), *range(20, 41)], 4), (ids[::-1], list(range(38, 45)), 38)]
    assert gap(rig.oracle.logprobs(definitions, synthesizer.token_ids), synthesizer.token_ids, reply) < TOLERANCE
    # The comparison can fail: one position off is noticed.
    definitions[1] = (*definitions[1][:2], 37)
    assert gap(rig.oracle.logprobs(definitions, synthesizer.token_ids), synthesizer.token_ids, reply) > TOLERANCE


@pytest.mark.parametrize(("last_tokens", "is_reused"), [(290, True), (270, False)])
async def test_staged_spans_serve_only_if_the_last_is_the_longest(rig, last_tokens, is_reused):
    engine, mapper, lora = rig.engine, rig.checkpoint.mapper, rig.checkpoint.lora
    if not engine.backend.gains_from_staging:
        pytest.skip("this engine moves spans when it needs them")
    anchor, shared = await anchor_of(engine)
    # The staged ones end one slot short of a block, which the staging request's own token then fills.
    lengths = [last_tokens, 285, 290 - len(shared)]
    workers = [shared + list(range(1000 * n, 1000 * n + length)) for n, length in enumerate(lengths, 1)]
    spans = [await engine.prefill(ids, SpanShape.between(len(shared), len(ids))) for ids in workers]
    staged = await engine.stage(Memory(spans[1:], anchor, mapper), lora)
    memory = Memory(spans, anchor, mapper).using(staged)
    synthesizer = engine.start([INSTRUCTION], memory=memory, lora=lora)
    reply = await synthesizer.reply(GREEDY)
    synthesizer.close()

    assert (memory.session == staged.session) == is_reused
    definitions = [(ids, list(range(len(shared), len(ids))), len(shared)) for ids in workers]
    assert (
        gap(rig.oracle.logprobs(definitions, synthesizer.token_ids, shared), synthesizer.token_ids, reply) < TOLERANCE
    )


async def test_speculation_is_shown_the_workers_own_tokens(rig, monkeypatch):
    engine, prompts = rig.engine, []
    if not (llm := getattr(engine.backend, "_llm", None)):
        pytest.skip("only vLLM speculates")
    span, (token_ids, kept, _) = await work(engine, 5, 21, False)
    real = llm.generate
    monkeypatch.setattr(
        llm, "generate", lambda prompt, *rest, **how: prompts.append(prompt) or real(prompt, *rest, **how)
    )
    synthesizer = engine.start(OPENING, memory=Memory([span.tail(15)]))
    await synthesizer.reply(GREEDY)
    synthesizer.close()
    assert prompts[0]["prompt_token_ids"][1:15] == [token_ids[place] for place in kept[-14:]]
