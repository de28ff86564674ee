"""Puts a file from the web into the agent's folder."""

import re
import threading
from itertools import count
from pathlib import PurePosixPath

from parallel_synthesis.errors import ToolError
from parallel_synthesis.sandbox.child import Limits, disk_excess
from parallel_synthesis.sandbox.workspace import Workspace

_LONGEST_STEM_BYTES = 150
_LONGEST_SUFFIX = 12
_LIMITS = Limits(0, 0)  # those of the agent's Python, which shares the folder
_one_at_a_time = threading.Lock()


def safe_name(name: str) -> str:
    """A site chooses the name, so it may hold no folder, no leading dot or dash, and nothing that needs quoting."""
    path = PurePosixPath(re.sub(r"[^\w .,()+=@-]", "_", re.split(r"[/\\]", name)[-1]).strip(" .-") or "download")
    stem, suffix = (path.stem, path.suffix) if len(path.suffix) <= _LONGEST_SUFFIX else (path.name, "")
    return stem.encode()[:_LONGEST_STEM_BYTES].decode(errors="ignore") + suffix


def save_download(content: bytes, name: str, workspace: Workspace, role: str) -> str:
    """Returns the name that it got. No other file is ever replaced, and no link is followed."""
    folder, wanted = workspace.scratch(role), PurePosixPath(safe_name(name))
    attached = {path.name.casefold() for path in workspace.attachments}
    names = (f"{wanted.stem}{f'-{number}' if number > 1 else ''}{wanted.suffix}" for number in count(1))
    with _one_at_a_time:
        for path in (folder / name for name in names if name.casefold() not in attached):
            try:
                if path.is_symlink() or path.exists():
                    is_like = not path.is_symlink() and path.is_file() and path.stat().st_size == len(content)
                    if is_like and path.read_bytes() == content:
                        break
                    continue
                if disk_excess([folder], _LIMITS, added_bytes=len(content)):
                    raise ToolError(f"your folder is at its limit of {_LIMITS.disk_bytes >> 20} MB or of its files")
                with path.open("xb") as target:
                    target.write(content)
            except OSError as error:
                raise ToolError(error.strerror or "it could not be written") from error
            break
    workspace.downloads.add(path)
    return path.name
