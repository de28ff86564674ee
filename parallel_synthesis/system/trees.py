"""Walks and removes folders in which untrusted code may have left anything: great depth, links, or no permissions."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

DEEPEST = 64


def walk(folder: Path) -> Iterator[tuple[os.DirEntry[str], int]]:
    """Each entry that can be listed, with its depth from 1 to DEEPEST. No link is followed."""
    waiting = [(str(folder), 1)]
    while waiting:
        path, depth = waiting.pop()
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                yield entry, depth
                if depth < DEEPEST and entry.is_dir(follow_symlinks=False):
                    waiting.append((entry.path, depth + 1))


def usable_folder(path: Path) -> Path:
    """Makes it again if it is gone, locked or replaced. A link is never kept, since the folder may be mounted."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    path.mkdir(parents=True, exist_ok=True)
    if ~(mode := path.stat().st_mode) & stat.S_IRWXU:
        path.chmod(mode | stat.S_IRWXU)
    return path


def remove_tree(path: Path) -> None:
    """A file, a link or a folder, as far as it can be removed."""
    with suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.unlink()
        with suppress(OSError, RecursionError):
            return shutil.rmtree(path)
        for words in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):  # these take any depth
            subprocess.run([*words, "--", path], capture_output=True)
