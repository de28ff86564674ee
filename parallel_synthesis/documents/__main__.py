"""Reads one file into another, as a child process.

A parser that hangs or eats memory can then be stopped, and none competes with the transformers
engine for the interpreter lock.
"""

import gc
import sys
from pathlib import Path

from parallel_synthesis.documents.formats import read_file
from parallel_synthesis.errors import ToolError

gc.set_threshold(100_000)  # a sheet is very many small objects that all stay
source, target = map(Path, sys.argv[1:3])
try:
    text, status = read_file(source, sys.argv[3] or None), 0
except ToolError as error:
    text, status = str(error), 3
target.write_bytes(text.encode("utf-8", "replace"))
sys.exit(status)
