"""Large host tensors whose memory is used again.

The first touch of fresh pages costs several times more than copying a cache into them, and the
allocator hands large blocks back to the kernel at once. A GPU's allocator keeps them by itself.
"""

import math
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy
import psutil
import torch

_SMALLEST_BYTES = 2**20
_SIZE_STEP = 1.25
_KEPT_BYTES = psutil.virtual_memory().total // 10
# Oldest first. Any thread may add or take one, each of which is a single dict operation.
_free: dict[int, mmap.mmap] = {}


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    num_bytes = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or num_bytes < _SMALLEST_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    block = _take(int(_SIZE_STEP ** math.ceil(math.log(num_bytes + 1, _SIZE_STEP))) + 1)
    # The tensor and all its views keep the array alive, so the block is free only when none is left.
    array = numpy.frombuffer(block, numpy.uint8, num_bytes)
    weakref.finalize(array, _give_back, block).atexit = False
    return torch.from_numpy(array).view(dtype).view(*shape)


def on_host(shape: Sequence[int], dtype: torch.dtype, beside: torch.device) -> torch.Tensor:
    """Beside a GPU the memory is pinned, so that copies run at full speed and hold up no thread."""
    if beside.type == "cuda":
        return torch.empty(shape, dtype=dtype, pin_memory=True)
    return empty(shape, dtype, torch.device("cpu"))


def _take(size: int) -> mmap.mmap:
    for key, block in reversed(_free.copy().items()):
        if len(block) == size and _free.pop(key, None) is block:
            return block
    block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # not every kernel has huge pages, which make the first touch cheap
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def _give_back(block: mmap.mmap) -> None:
    _free[id(block)] = block
    kept = 0
    for key, other in reversed(_free.copy().items()):
        kept += len(other)
        if kept > _KEPT_BYTES:
            _free.pop(key, None)
