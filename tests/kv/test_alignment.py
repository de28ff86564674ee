import random

import pytest

from parallel_synthesis.kv.alignment import Match, align
from parallel_synthesis.kv.layout import SpanShape


@pytest.mark.parametrize("seed", range(50))
def test_matches_hold_the_same_tokens_and_cover_all_but_the_edits(seed):
    draw = random.Random(seed)
    passages = [draw.choices(range(50), k=draw.randint(10, 60)) for _ in range(4)]
    kept = draw.choices(passages, k=8)  # with repeats, as when a page is read twice
    span = [token for passage in kept for token in (*passage, 60, 61)]
    prompt = [70] * 5 + [token for passage in kept[draw.randint(0, 3) :] for token in (*passage, 80, 81, 82)]
    matches = align(prompt, range(5, len(prompt)), span, SpanShape.between(100, 100 + len(span)))
    covered = [position for match in matches for position in range(match.position, match.stop)]
    assert covered == [position for position, token in enumerate(prompt) if token < 50]
    for match in matches:
        assert prompt[match.position : match.stop] == span[match.offset :][: match.num_tokens]
        assert match.position - match.shift == 100 + match.offset


def test_a_match_ends_where_the_span_has_a_gap_or_the_section_ends():
    tokens, shape = list(range(40)), SpanShape((range(100, 110), range(200, 230)), 100)
    assert align(tokens, range(30), tokens, shape) == [Match(0, 0, 10, -100), Match(10, 10, 20, -190)]
