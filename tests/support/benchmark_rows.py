"""Invented rows in each benchmark's real layout, with a right and a wrong reply to each."""

import base64
import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    row: dict
    right: str
    wrong: str
    secret: str
    """What the agents must never be shown."""


HALVE = 'from math import floor\n\n\ndef halve(n: int) -> int:\n    """Half of n, rounded down."""\n'
FERRY = "The night ferry from Orrin lands at Quarnby Quay before dawn."
AIME = {"id": 61, "problem": "Find the remainder when 2033 is divided by 1000.", "solution": "SECRET", "answer": "033"}
LANDING = "Where does the night ferry from Orrin land before dawn?"
_REPLIES = "<answer>quarnby quay</answer>", "<answer>Orrin</answer>", "SECRET"


def encrypted(text, password):
    data = text.encode()
    key = hashlib.sha256(password.encode()).digest() * len(data)
    return base64.b64encode(bytes(data[place] ^ key[place] for place in range(len(data)))).decode()


JUDGED = {
    "browsecomp": Case(
        {
            "problem": encrypted(LANDING, "SECRET canary"),
            "answer": encrypted("Quarnby Quay", "SECRET canary"),
            "problem_topic": "Geography",
            "canary": "SECRET canary",
        },
        *_REPLIES,
    ),
    "hle": Case(
        {"id": "a" * 24, "question": LANDING, "image": "", "answer": "Quarnby Quay", "rationale": "SECRET"}, *_REPLIES
    ),
    "frames": Case({"prompt": LANDING, "answer": "Quarnby Quay", "wiki_links": "['SECRET']"}, *_REPLIES),
}
CASES = JUDGED | {
    "gsm8k": Case(
        {"question": "Six crates hold 200 pears each. How many pears?", "answer": "6*200=<<6*200=1200>>\n#### 1,200"},
        "That is $\\boxed{1200}$ in 6 crates.",
        "That is \\boxed{-1200}.",
        "<<",
    ),
    "aime2024": Case(AIME, "\\boxed{33}", "\\boxed{330}", "SECRET"),
    "aime2025": Case(AIME | {"answer": 33}, "So the answer is 33, below 1000.", "It is 34.", "SECRET"),
    "gpqa": Case(
        {"question": "Which gas is lightest?\n\nA. Argon\nB. Hydrogen\nC. Neon\nD. Xenon", "answer": "B"},
        "\\boxed{\\text{(B)}}",
        "\\boxed{A}",
        "answer:",
    ),
    "medqa": Case(
        {
            "question": "Which bone is longest?",
            "options": {"A": "Tibia", "B": "Ulna", "C": "Femur", "D": "Stapes"},
            "answer_idx": "C",
            "meta_info": "SECRET",
        },
        "A long one. The answer is C.",
        "\\boxed{A}",
        "SECRET",
    ),
    "humanevalplus": Case(
        {
            "task_id": "HumanEval/900",
            "prompt": HALVE,
            "entry_point": "halve",
            "canonical_solution": "    return n >> 1\n",
            "test": "def check(candidate):\n    assert candidate(4711) == 2355\n",
        },
        "```python\ndef halve(n):\n    return floor(n / 2)\n```\nUse it so:\n```python\nprint(halve(3))\n```",
        "```python\ndef halve(n):\n    return n / 2\n```",
        "4711",
    ),
    "mbppplus": Case(
        {
            "task_id": 900,
            "prompt": "Write a function to double a number.",
            "code": "def twice(n): return n + n",
            "test_imports": [],
            "test_list": ["assert twice(2) == 4"],
            "test": "import numpy\nassert numpy.isclose(twice(4711), 9422)",
        },
        "```py\ndef twice(n):\n    return 2 * n\n```",
        "```python\ndef twice(n):\n    return n * n\n```",
        "4711",
    ),
    "squad": Case(
        {
            "id": "q1",
            "title": "Night_ferry",
            "context": FERRY,
            "question": "Where does the ferry land?",
            "answers": {"text": ["Quarnby Quay", "at Quarnby"], "answer_start": [36, 33]},
        },
        "<answer>At Quarnby.</answer>",
        "<answer>Quarnby harbour</answer>",
        "answer_start",
    ),
    "hotpotqa": Case(
        {
            "id": "q1",
            "question": "Where does the ferry land?",
            "answer": "Quarnby Quay",
            "level": "hard",
            "context": {"title": ["Ferry", "Tram"], "sentences": [[FERRY, " It is slow."], ["The tram is green."]]},
        },
        "<answer>the Quarnby quay</answer>",
        "<answer>Orrin</answer>",
        "supporting",
    ),
    "musique": Case(
        {
            "id": "2hop__1_2",
            "question": "Where does the ferry land?",
            "answer": "Quarnby Quay",
            "answer_aliases": ["Quarnby"],
            "answerable": True,
            "paragraphs": [{"idx": 0, "title": "Ferry", "paragraph_text": FERRY, "is_supporting": True}],
        },
        "<answer>Quarnby</answer>",
        "<answer>Orrin</answer>",
        "supporting",
    ),
}
