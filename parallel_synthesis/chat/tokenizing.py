"""Tokenises a long text in pieces, which the tokenizer spreads over the cores.

On a GPU, one core would take a fifth of the time to a synthesizer's first token to tokenise its prompt.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

_PIECE_CHARS, _CHECKED_CHARS = 4096, 48
_BETWEEN_WORDS = re.compile(r"(?<=[A-Za-z]) (?=[a-z])")


@dataclass(frozen=True)
class _Piece:
    start: int
    token_ids: Sequence[int]


def encode(tokenizer: Any, text: str) -> list[int]:
    return list(chain.from_iterable(piece.token_ids for piece in _pieces(tokenizer, text)))


def tokens_before(tokenizer: Any, text: str, offset: int) -> int:
    """The number of the text's tokens before that character, give or take one."""
    *whole, last = (piece for piece in _pieces(tokenizer, text) if piece.start <= offset)
    return sum(len(piece.token_ids) for piece in whole) + len(_encode_each(tokenizer, [text[last.start : offset]])[0])


@lru_cache(maxsize=32)  # a synthesizer's prompt is needed several times on the way to its first token
def _pieces(tokenizer: Any, text: str) -> list[_Piece]:
    starts = [0, *_cuts(tokenizer, text)]
    texts = [text[start:stop] for start, stop in pairwise([*starts, len(text)])]
    return list(map(_Piece, starts, _encode_each(tokenizer, texts)))


def _cuts(tokenizer: Any, text: str) -> Iterator[int]:
    """Places between two words, where the text on both sides is seen to give the same tokens apart as together."""
    for start in range(_PIECE_CHARS, len(text), _PIECE_CHARS):
        if space := _BETWEEN_WORDS.search(text, start, start + _PIECE_CHARS):
            cut = space.start()
            sides = text[cut - _CHECKED_CHARS : cut], text[cut : cut + _CHECKED_CHARS]
            left, right, both = _encode_each(tokenizer, [*sides, "".join(sides)])
            if left + right == both:
                yield cut


def _encode_each(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)["input_ids"]
