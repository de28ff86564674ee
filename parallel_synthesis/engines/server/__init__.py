"""An OpenAI-compatible server as an engine. It has text only, so it cannot do parallel_kv."""

from parallel_synthesis.engines.server.conversation import estimate_tokens
from parallel_synthesis.engines.server.engine import ServerEngine

__all__ = ["ServerEngine", "estimate_tokens"]
