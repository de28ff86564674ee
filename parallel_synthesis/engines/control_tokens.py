"""Keeping outside text from acting as the chat's own markup."""

import re
from collections.abc import Collection, Iterable

# The agents' own tags, and the markers of common chat templates, for servers whose tokenizer we never see.
_KNOWN = (
    r"<[|\uff5c][^<>\s]{1,60}[|\uff5c]>"
    r"|</?(?:tool_response|tool_call|tools|think|answer|s|bos|eos|start_of_turn|end_of_turn)>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]"
)
REPLY_TAGS = ("<think>", "</think>", "<answer>", "</answer>")
PROTOCOL_TAGS = (
    *REPLY_TAGS,
    "<tools>",
    "</tools>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
)


class ControlTokens:
    def __init__(self, added_tokens: Iterable[str] = ()) -> None:
        known = re.compile(_KNOWN)
        # Some tokenizers also add plain words and runs of spaces, which control nothing.
        own = [token for token in added_tokens if token[:1] in "<[" and len(token) > 2 and not known.fullmatch(token)]
        self._pattern = re.compile("|".join([_KNOWN, *map(re.escape, own)]))

    def defuse(self, text: str, keep: Collection[str] = ()) -> str:
        """Put a space after each marker's first character.

        That holds on every engine, stays readable, and is ignored by GAIA's scorer. Lone
        surrogates, which no tokenizer or JSON file takes, become question marks.
        """
        text = text.encode("utf-8", "replace").decode()
        return self._pattern.sub(lambda tag: tag[0] if tag[0] in keep else f"{tag[0][0]} {tag[0][1:]}", text)
