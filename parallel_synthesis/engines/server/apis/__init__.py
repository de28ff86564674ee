"""The APIs that a server may speak. All else here thinks in Chat Completions, and each API translates."""

from parallel_synthesis.engines.server.apis.base import NATIVE, Api
from parallel_synthesis.engines.server.apis.messages import MESSAGES
from parallel_synthesis.engines.server.apis.responses import RESPONSES

CHAT = Api("/chat/completions")

__all__ = ["CHAT", "MESSAGES", "NATIVE", "RESPONSES", "Api"]
