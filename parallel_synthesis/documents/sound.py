"""Audio, and a video's sound, transcribed by Whisper."""

import os
import subprocess
from pathlib import Path

import numpy

from parallel_synthesis.errors import ToolError, UserError
from parallel_synthesis.system.hub import fetch_folder

_RATE = 16_000
_LONGEST_SEC = 1800
_WINDOW_SEC = 30
_SILENCE = 1e-3
# Containers only. A playlist under a sound file's name would make ffmpeg open other files and URLs.
_CONTAINERS = "mp3,wav,mov,flac,ogg,aac,matroska,avi"
FFMPEG = ("ffmpeg", "-nostdin", "-v", "error", "-protocol_whitelist", "file", "-format_whitelist", _CONTAINERS)


def read(path: Path) -> str:
    samples = _decode(path)
    seconds = len(samples) / _RATE
    cut = f" (only the first {_LONGEST_SEC} s are read)" if seconds >= _LONGEST_SEC else ""
    if not len(samples) or numpy.abs(samples).max() < _SILENCE:  # Whisper invents words for silence
        return f"Sound, {seconds:.1f} s{cut}. It is silent."
    return f"Sound, {seconds:.1f} s{cut}. Transcript, which can mishear:\n{_transcribe(samples)}"


def _decode(path: Path) -> numpy.ndarray:
    command = [
        *FFMPEG,
        "-i",
        f"file:{path}",
        "-vn",
        "-t",
        str(_LONGEST_SEC),
        "-ac",
        "1",
        "-ar",
        str(_RATE),
        "-f",
        "f32le",
        "-",
    ]
    decoded = subprocess.run(command, capture_output=True, check=False)
    if decoded.returncode:
        if b"does not contain any stream" in decoded.stderr:
            raise ToolError("The video has no sound.")
        raise ValueError("ffmpeg finds no sound in it")
    return numpy.frombuffer(decoded.stdout, numpy.float32)


def _transcribe(samples: numpy.ndarray) -> str:
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    try:
        folder = fetch_folder(os.environ["WHISPER_MODEL"], ["*.json", "*.txt", "model.safetensors"], "speech model")
    except UserError as error:
        raise ToolError(str(error)) from error
    processor = WhisperProcessor.from_pretrained(folder)
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    is_long = len(samples) > _WINDOW_SEC * _RATE
    features = processor(
        samples,
        sampling_rate=_RATE,
        return_tensors="pt",
        return_attention_mask=True,
        truncation=False,
        padding="longest" if is_long else "max_length",
    )
    tokens = model.generate(**features, return_timestamps=is_long)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
