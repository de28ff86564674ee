"""A vision-language model on an OpenAI-compatible server."""

import base64
import os
from urllib.parse import urlsplit

from parallel_synthesis.engines.protocol import Sampling
from parallel_synthesis.engines.server.engine import ServerEngine
from parallel_synthesis.errors import GenerationError, ServiceError, UserError
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.transcript.messages import Image, Message, Text
from parallel_synthesis.transcript.usage import Charge

_SAMPLING = Sampling(4096)  # room for a model that reasons first
_OUTAGE_SEC = 120
_GREY_SQUARE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAAAAABWESUoAAAAGElEQVR42mNsYMAPmBhGFYwqGFUwQhUAAJe+AMD8WknZAAAAAElFTkSuQmCC"
)


class ServerVision:
    def __init__(self, name: str | None, base_url: str, agents: EngineSettings | None) -> None:
        """With no `name`, the model is the server's only one, or else the `agents`' own."""
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UserError("--vision_base_url must begin with http:// or https://, as in http://localhost:8000/v1.")
        self.name, self._base_url = name or "", base_url
        self._agents_model = agents and agents.model_name
        # The agents' key must not go to another provider.
        is_same_server = bool(agents and agents.base_url and urlsplit(agents.base_url)[:2] == parts[:2])
        shares_key = is_same_server and not os.environ.get("VISION_API_KEY", "").strip()
        self._key_variable = "OPENAI_API_KEY" if shares_key else "VISION_API_KEY"
        self._engine: ServerEngine | None = None

    async def open(self) -> None:
        """Shows it one picture, so that a wrong address, key or model stops the run before it has spent anything."""
        self.name = self.name or await self._choose_model()
        self._engine = self._connect(self.name)
        try:
            await self.answer(Image.of(_GREY_SQUARE), "Name this colour in one word.")
        except ServiceError as error:
            raise UserError(f"--vision_base_url: {error}") from None

    async def close(self) -> None:
        if self._engine:
            await self._engine.close()

    async def answer(self, image: Image, question: str) -> tuple[str, list[Charge]]:
        assert self._engine
        text = self._engine.plain(question)
        conversation = self._engine.start([Message(role="user", content=text, parts=[Text(text), image])])
        try:
            reply = await conversation.reply(_SAMPLING)
        except (GenerationError, UserError) as error:
            raise ServiceError(f"The vision model failed. {error}") from error
        return self._engine.client.without_key(reply.reading.text.strip()), [reply.charge("vision", self.name)]

    async def _choose_model(self) -> str:
        engine = self._connect("")
        try:
            names = [str(entry.get("id")) for entry in await engine.client.list_models()]
        finally:
            await engine.close()
        if len(names) == 1:
            return names[0]
        if self._agents_model and (not names or self._agents_model in names):
            return self._agents_model
        raise UserError("Name the model on the server at --vision_base_url with --vision_model.")

    def _connect(self, name: str) -> ServerEngine:
        settings = EngineSettings(name, "openai", base_url=self._base_url, outage_timeout=_OUTAGE_SEC)
        return ServerEngine(settings, key_variable=self._key_variable, url_flag="--vision_base_url", asks_once=True)
