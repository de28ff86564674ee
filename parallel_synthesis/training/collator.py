"""Turns training examples into tokens and caches, with the same code that prepares the synthesizer in a run."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from parallel_synthesis.agent.prompts import Prompts
from parallel_synthesis.agent.settings import AgentSettings
from parallel_synthesis.engines.hf.scheduler import KeptSpan
from parallel_synthesis.engines.local import LocalEngine
from parallel_synthesis.engines.protocol import Memory, Span
from parallel_synthesis.errors import ContextOverflow, UserError
from parallel_synthesis.synthesis.method_config import MethodConfig
from parallel_synthesis.synthesis.rebuild import between_replies, rebuild, text_branches
from parallel_synthesis.synthesis.solver import Solver
from parallel_synthesis.synthesis.synthesizer_input import Branch
from parallel_synthesis.training.examples import Example

Branches = tuple[list[Branch], Span | None]


@dataclass(frozen=True)
class TokenizedExample:
    memory: Memory | None
    token_ids: list[int]
    targets: list[int]
    """Indices of the tokens that the loss is taken on: the replies, and the stop token after each."""


class Collator:
    def __init__(self, engine: LocalEngine, config: MethodConfig, prompts: Prompts, budget_bytes: float) -> None:
        self._engine = engine
        self._solver = Solver(engine, config, prompts, AgentSettings())
        self._room = budget_bytes
        self._kept: dict[Example, Branches] = {}

    def make(self, examples: Sequence[Example], order: random.Random, *, keep: bool) -> list[TokenizedExample]:
        """Call with the LoRA off and no gradients. `keep` is for examples that will come again."""

        async def all_branches() -> list[Branches]:
            return await asyncio.gather(*(self._branches(example, keep) for example in examples))

        batch = []
        for example, (branches, anchor) in zip(examples, asyncio.run(all_branches()), strict=True):
            batch.append(self._tokenize(example, order.sample(branches, len(branches)), anchor))
        return batch

    async def _branches(self, example: Example, keep: bool) -> Branches:
        if example in self._kept:
            return self._kept[example]
        if not self._solver.config.layout:
            return text_branches(example.workers, "final_output"), None
        try:
            async with rebuild(
                self._solver, example.opening, example.workers, "final_output", use_tokens=False
            ) as made:
                branches, anchor = made
        except ContextOverflow as error:
            raise UserError(f"The example '{example.question[:60]}' is too long: {error}") from error
        handles = [span.handle for span in (anchor, *(branch.span for branch in branches)) if span]
        caches = [handle for handle in handles if isinstance(handle, KeptSpan)]
        # Filled once and never evicted: when epochs cycle through more than fits, eviction would only ever miss.
        if keep and (size := sum(cache.tensor.nbytes for cache in caches)) <= self._room:
            self._room -= size
            for cache in caches:
                cache.tensor = cache.tensor.cpu()
            self._kept[example] = made
        return made

    def _tokenize(self, example: Example, branches: list[Branch], anchor: Span | None) -> TokenizedExample:
        synthesizer_input = self._solver.input_builder.build(example.opening, branches, anchor)
        conversation = synthesizer_input.start(self._engine, self._solver.config)
        chat, token_ids = self._engine.chat, list(conversation.token_ids)
        targets: list[int] = []
        longest = len(token_ids) + conversation.room()
        for is_reply, turns in groupby(example.turns, key=lambda turn: turn.role == "assistant"):
            if is_reply:
                reply = chat.encode("".join(turn.content for turn in turns))
                targets += range(len(token_ids), len(token_ids) + len(reply) + 1)
                token_ids += reply
            else:
                token_ids += between_replies(list(turns), example.opening[0].tools, chat)
        token_ids.append(chat.end_of_turn or chat.tokenizer.eos_token_id)
        return TokenizedExample(
            synthesizer_input.memory, token_ids[:longest], [index for index in targets if index < longest]
        )
