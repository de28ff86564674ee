"""A seeded generator of synthesis problems that cannot be solved from the workers' short answers."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from parallel_synthesis.chat.answers import write_answer
from parallel_synthesis.chat.tags import write_calls
from parallel_synthesis.chat.turns import result_messages
from parallel_synthesis.team.prompts import Prompts
from parallel_synthesis.training.vocabulary import SYLLABLES, VOCABULARIES, Split
from parallel_synthesis.transcript.messages import Call, Result
from parallel_synthesis.transcript.records import WORKER_ROLE_PREFIX, AgentRecord, Message

Kind = Literal["find", "combine", "minority", "failed"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_NO_ANSWER = "unknown"
_MADE_UP_SHARE = 0.3
# What a model lacks is telling apart facts at the same positions, so training dwells on the kinds that need it.
_TURNS: dict[Split, tuple[Kind, ...]] = {"test": KINDS, "train": (*KINDS, "find", "combine", "find", "combine")}


@dataclass(frozen=True)
class Finding:
    """What one worker's search returned, and what it then said. A worker that crashed says nothing."""

    result: str
    report: str | None
    answer: str | None


@dataclass(frozen=True)
class Problem:
    kind: Kind
    question: str
    query: str
    findings: list[Finding]
    gold: str
    target: str
    """The reply to train on: the evidence, then the answer."""

    def workers(self, opening: list[Message], prompts: Prompts) -> list[AgentRecord]:
        """As a run would store them: a tool turn, then the final output."""
        call = Call("search", {"query": self.query}, id="call00001")
        notice = prompts.notice("next_turn", self.question)
        workers = []
        for number, finding in enumerate(self.findings, 1):
            worker = AgentRecord(
                name=f"Worker {number}", role=f"{WORKER_ROLE_PREFIX}{number}", kind="worker", input=self.question
            )
            if finding.report is None:
                worker.ending, worker.error = "error", finding.result
            else:
                worker.output, worker.final_answer = (
                    f"{finding.report} {write_answer(finding.answer)}",
                    finding.answer,
                )
                result = Result("\n\n".join(filter(None, [finding.result, notice])), call.id, call.name)
                worker.messages = [
                    *opening,
                    Message(role="assistant", content=write_calls([call], padding="")),
                    *result_messages([result], native=bool(opening[0].tools)),
                    Message(role="assistant", content=worker.output),
                ]
            workers.append(worker)
        return workers

    @property
    def short_answers(self) -> list[str | None]:
        return [None if finding.answer == _NO_ANSWER else finding.answer for finding in self.findings]


def generate(split: Split, count: int, seed: int) -> list[Problem]:
    """The kinds take turns. A problem depends on its number, not on how many are asked for."""
    turns = _TURNS[split]
    return [_Draw(split, f"{split}-{seed}-{n}").problem(turns[n % len(turns)]) for n in range(count)]


class _Draw:
    """The first boat, value and goods are the right ones; the others are look-alikes."""

    def __init__(self, split: Split, seed: str) -> None:
        self.random = random.Random(seed)
        self.words = VOCABULARIES[split]
        self.relation = self.random.choice(list(self.words.relations.values()))
        self.boats = [f"the {name}" for name in self.random.sample(self.words.boats, 5)]
        self.values = self.random.sample(self.relation.values, 5)
        self.goods = [f"the {name}" for name in self.random.sample(self.words.goods, 2)]
        self.facts, self.carried = self.relation.facts, self.words.carried
        self.look_alikes = (1, 2, 2, 3)
        if split == "train":
            self._harden()

    def _harden(self) -> None:
        """Take away the short cuts that a model would learn in place of reading."""
        # Among many wordings, the wording alone would tell the right fact from its look-alikes.
        self.facts = self.random.sample(self.facts, self.random.choice((1, 1, 2)))
        self.carried = self.random.sample(self.carried, self.random.choice((1, 1, 2)))
        self.look_alikes = (2, 3, 3, 4)
        # A closed list of values could be completed from memory; made-up ones must be copied.
        if self.values[0].isalpha() and self.random.random() < _MADE_UP_SHARE:
            starts = self.random.sample(SYLLABLES, len(self.values))
            made_up = [start + self.random.choice(SYLLABLES) for start in starts]
            self.values = [word.title() for word in made_up] if self.values[0].istitle() else made_up

    def problem(self, kind: Kind) -> Problem:
        makers: dict[Kind, Callable[[], list[Finding]]] = {
            "find": lambda: [self._fact(n) for n in range(1, self.random.choice(self.look_alikes) + 1)],
            "combine": self._links,
            "minority": self._guesses,
            "failed": self._failures,
        }
        right, others = self._fact(0), makers[kind]()
        subject, query, evidence = self.boats[0], self.boats[0], [right]
        if kind == "combine":
            subject, query = self.random.choice(self.words.carrier).format(s=self.goods[0]), self.goods[0]
            evidence.insert(0, others[0])
        findings = [right, *others]
        self.random.shuffle(findings)
        question = self.random.choice(self.relation.questions).format(s=subject)
        target = f"{' '.join(finding.result for finding in evidence)} {write_answer(self.values[0])}"
        return Problem(kind, question, query, findings, self.values[0], target)

    def _fact(self, number: int) -> Finding:
        value = self.values[number]
        return self._found(self.random.choice(self.facts).format(s=self.boats[number], v=value), value)

    def _links(self) -> list[Finding]:
        links = [
            self._found(self.random.choice(self.carried).format(s=goods, v=boat), _NO_ANSWER)
            for goods, boat in zip(self.goods, self.boats, strict=False)
        ]
        return [links[0], self._fact(1), *links[1 : self.random.randint(1, 2)]]

    def _guesses(self) -> list[Finding]:
        """Sometimes the guesses disagree, so that "take the odd one out" is no way to the answer."""
        values = [self.values[1], self.values[self.random.choice((1, 1, 1, 2))]]
        return [
            Finding("No results.", f"{self.random.choice(self.words.guesses).format(v=value)}.", value)
            for value in values
        ]

    def _failures(self) -> list[Finding]:
        gave_up = Finding("Error: timed out.", f"{self.random.choice(self.words.failures)}.", _NO_ANSWER)
        crashed = Finding("The engine failed a request.", None, None)
        return [self._fact(1), gave_up, *[crashed] * self.random.randint(0, 1)]

    def _found(self, sentence: str, answer: str) -> Finding:
        fact = f"{sentence[0].upper()}{sentence[1:]}."
        fillers = self.random.sample(self.words.fillers, self.random.choice((0, 0, 0, 1, 1, 2)))
        return Finding(fact, " ".join([*(f"{filler}." for filler in fillers), fact]), answer)
