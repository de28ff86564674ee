"""Telling the user, before anything is spent, that tasks need sight which the agents lack."""

import logging
import zipfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from parallel_synthesis.documents.formats import IMAGE, format_of

log = logging.getLogger(__name__)

_VIDEOS = ".mp4", ".mov", ".mkv", ".webm", ".avi"


def warn_if_blind(attachments: Sequence[Sequence[Path]], tool_names: Collection[str]) -> None:
    """`attachments` are those of each task."""
    if "look" not in tool_names and (count := sum(any(map(_needs_sight, paths)) for paths in attachments)):
        log.warning(
            "%d of %d tasks have pictures or video, of which agents get at most the words. "
            "Pass --vision_model, --vision_base_url or --send_images.",
            count,
            len(attachments),
        )


def _needs_sight(path: Path) -> bool:
    names = [path.name]
    if path.suffix.lower() == ".zip":
        with suppress(OSError, ValueError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    return any(format_of(name) is IMAGE or PurePath(name).suffix.lower() in _VIDEOS for name in names)
