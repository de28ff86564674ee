"""Keeps outside text, such as a web page, from acting as the chat's own markup."""

import re
from collections.abc import Collection, Iterable

from parallel_synthesis.chat import tags
from parallel_synthesis.chat.answers import ANSWER_CLOSE, ANSWER_OPEN
from parallel_synthesis.chat.reader import FAMILIES

REPLY_TAGS = (tags.THOUGHT.opening, tags.THOUGHT.closing, ANSWER_OPEN, ANSWER_CLOSE)
PROTOCOL_TAGS = (*REPLY_TAGS, *tags.TOOL_TAGS)
# The usual shapes of a turn's markers and every family's own tags, for servers whose tokenizer we never see.
_KNOWN = "|".join(
    [r"<[|\uff5c][^<>\s]{1,60}[|\uff5c]>|</?s>", ANSWER_OPEN, ANSWER_CLOSE, *(family.markers for family in FAMILIES)]
)
_KNOWN_STARTS = "<[\uff5c"


class ControlTokens:
    def __init__(self, added_tokens: Iterable[str] = (), special_tokens: Iterable[str] = ()) -> None:
        """The tokens are a tokenizer's. Some also add plain words and runs of spaces, which control nothing."""
        known = re.compile(_KNOWN)
        bracketed = (token for token in added_tokens if token[:1] in "<[" and len(token) > 2)
        own = {
            token for token in (*bracketed, *special_tokens) if len(token.strip()) > 1 and not known.fullmatch(token)
        }
        markers = "|".join([_KNOWN, *map(re.escape, sorted(own))])
        starts = re.escape("".join({*_KNOWN_STARTS, *(token[0] for token in own)}))
        # Only a marker's first character is consumed, so that one which lies inside another is found too.
        self._pattern = re.compile(f"[{starts}](?<=(?=({markers})).)", re.DOTALL)

    def defuse(self, text: str, keep: Collection[str] = ()) -> str:
        """Put a space after each marker's first character.

        That holds on every engine, stays readable, and is ignored by GAIA's scorer. Lone
        surrogates, which no tokenizer or JSON file takes, become question marks.
        """
        text = text.encode("utf-8", "replace").decode()
        return self._pattern.sub(lambda start: start[0] if start[1] in keep else f"{start[0]} ", text)
