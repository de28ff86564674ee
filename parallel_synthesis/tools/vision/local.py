"""A vision-language model in our own process, through transformers."""

import asyncio
import io
import threading
from pathlib import Path
from typing import Any

from parallel_synthesis.chat.control_tokens import ControlTokens
from parallel_synthesis.errors import ServiceError, UserError, describe
from parallel_synthesis.system.concurrency import start_thread
from parallel_synthesis.system.hub import fetch_folder, revision_of
from parallel_synthesis.transcript.messages import Image
from parallel_synthesis.transcript.usage import Charge

_DESCRIPTION_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]
_LONGEST_REPLY_TOKENS = 512


class LocalVision:
    def __init__(self, name: str, device: str) -> None:
        """Checks the model, and loads no weights yet."""
        from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig, AutoProcessor

        self.name, self._device = name, device
        folder = self._fetch(_DESCRIPTION_FILES)
        try:
            if type(AutoConfig.from_pretrained(folder)) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
                raise UserError(f"--vision_model {name} takes no images.")
            self._processor = AutoProcessor.from_pretrained(folder)
        except (OSError, ValueError, ImportError) as error:
            raise UserError(f"--vision_model {name} cannot be used: {describe(error)[:300]}") from error
        if not self._processor.chat_template:
            raise UserError(f"--vision_model {name} has no chat template. Use an instruction-tuned model.")
        added = self._processor.tokenizer.get_added_vocab()
        self._control_tokens, self._revision = ControlTokens(added, list(added)), revision_of(folder)
        self._model: Any = None
        self._turn = asyncio.Lock()
        self._working = threading.Lock()  # a call that is cancelled leaves its thread running

    async def open(self) -> None:
        import torch
        from transformers import AutoModelForImageTextToText

        device = self._device or ("cuda" if torch.cuda.is_available() else "cpu")
        folder = self._fetch([*_DESCRIPTION_FILES, "*.safetensors"], self._revision)
        try:
            self._model = AutoModelForImageTextToText.from_pretrained(
                folder, dtype=torch.float32 if device == "cpu" else "auto", device_map=device
            )
        except (OSError, ValueError, RuntimeError, AssertionError) as error:
            raise UserError(f"--vision_model {self.name} did not load on {device}: {describe(error)[:300]}") from error

    async def close(self) -> None:
        self._model = None

    async def answer(self, image: Image, question: str) -> tuple[str, list[Charge]]:
        async with self._turn:
            try:
                return await asyncio.wrap_future(start_thread(lambda: self._generate(image, question))), []
            except RuntimeError as error:  # such as a GPU that is out of memory
                raise ServiceError(f"The vision model failed: {describe(error)[:200]}") from error

    def _generate(self, image: Image, question: str) -> str:
        import PIL.Image

        picture = PIL.Image.open(io.BytesIO(image.content))
        # SmolVLM would enlarge a small picture and cut it into a dozen tiles, which takes a dozen times as long.
        tile = getattr(self._processor.image_processor, "max_image_size", None)
        options = {"do_image_splitting": False} if tile and max(picture.size) <= tile["longest_edge"] else {}
        parts = [{"type": "image", "image": picture}, {"type": "text", "text": self._control_tokens.defuse(question)}]
        with self._working:
            inputs = self._processor.apply_chat_template(
                [{"role": "user", "content": parts}],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs=options,
            ).to(self._model.device, self._model.dtype)
            token_ids = self._model.generate(**inputs, max_new_tokens=_LONGEST_REPLY_TOKENS, do_sample=False)[0]
            return self._processor.decode(token_ids[inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    def _fetch(self, patterns: list[str], revision: str | None = None) -> Path:
        return fetch_folder(self.name, patterns, "vision model", revision=revision)
