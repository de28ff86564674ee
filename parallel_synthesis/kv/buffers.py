"""Large host tensors whose memory is used again.

The first touch of fresh pages costs several times more than copying a cache into them, and the
allocator hands large blocks back to the kernel at once. Pinning pages for a GPU costs more still.
"""

import errno
import math
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress

import numpy
import torch

from parallel_synthesis.errors import CacheLost
from parallel_synthesis.system.memory import available_bytes

_SMALLEST_BYTES = 2**20
_SIZE_STEP = 1.25
_KEPT_BYTES = available_bytes() // 10
_MOST_PINNED_BYTES = 2**34  # a few seconds of start-up
_ALIGNMENT = 512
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


class HostArena:
    """Host memory for caches that leave a device.

    Beside a GPU, one block is pinned at start-up, so that copies run at full speed and no step waits for an allocation.
    What does not fit into it gets ordinary memory. Only copies on the GPU's own stream may touch a pinned tensor,
    since its place is handed out again while the last of them may still run.
    """

    def __init__(self, pinned: torch.Tensor | None = None) -> None:
        self._memory = numpy.empty(0, numpy.uint8) if pinned is None else pinned.numpy()
        self._taken: dict[int, int] = {}
        """The end of each stretch in use, by its start. Any thread may free one."""

    @classmethod
    def beside(cls, device: torch.device, budget_bytes: int) -> "HostArena":
        if device.type == "cuda" and budget_bytes:
            size = 2 ** (min(budget_bytes, _MOST_PINNED_BYTES).bit_length() - 1)  # or torch would round it up
            with suppress(RuntimeError):  # some systems let a process pin only a little
                return cls(torch.empty(size, dtype=torch.uint8, pin_memory=True))
        return cls()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        num_bytes, start = math.prod(shape) * dtype.itemsize, 0
        for begin, end in sorted(self._taken.copy().items()):
            if begin - start >= num_bytes:
                break
            start = end + -end % _ALIGNMENT
        if not 0 < num_bytes <= len(self._memory) - start:
            return empty(shape, dtype, torch.device("cpu"))
        self._taken[start], array = start + num_bytes, self._memory[start : start + num_bytes]
        weakref.finalize(array, self._taken.pop, start).atexit = False
        return torch.from_numpy(array).view(dtype).view(*shape)


def is_out_of_memory(error: BaseException) -> bool:
    """On a device or on the host, now or when a span was to be saved."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    # torch has no type of its own for its allocator on a CPU.
    is_of_host = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return is_of_host or isinstance(error, torch.OutOfMemoryError | MemoryError | CacheLost)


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
