"""vLLM's GPU worker over the CPU's memory. Importing this replaces what would ask the driver."""

import ctypes
import mmap
from collections import defaultdict
from contextlib import nullcontext

import torch
import vllm.v1.worker.cpu.shm  # noqa: F401 (vLLM's own stand-ins for streams and events, before all that uses them)

# isort: split
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase
from vllm.utils import extensible_tensor, torch_utils, vmm_driver
from vllm.utils.mem_utils import MemorySnapshot
from vllm.v1.sample.ops import topk_topp_triton
from vllm.v1.worker import gpu_worker

from tests.simulated_gpu import kernels  # noqa: F401

MEMORY_BYTES = 2 * 2**30
"""For the pool. Weights and activations are not counted."""
_FIXED = 0x10

_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]


def _map_pages(address, size, protection):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (_FIXED if address else 0)
    return _libc.mmap(address, size, protection, flags, -1, 0)


class VirtualMemory:
    """The driver's. As on a GPU, touching what is reserved and not yet mapped is a fault."""

    mapped_bytes = 0

    def granularity(self, *_):
        return 2 * 2**20

    def reserve(self, size):
        return _map_pages(None, size, 0)

    def create(self, *_):
        return "a handle"

    def map(self, address, size, handle):
        _map_pages(address, size, mmap.PROT_READ | mmap.PROT_WRITE)
        VirtualMemory.mapped_bytes += size

    def unmap(self, address, size):
        _map_pages(address, size, 0)
        VirtualMemory.mapped_bytes -= size

    def __getattr__(self, name):
        return _nothing


def _nothing(*_, **__):
    return None


def _replace_the_driver():
    accelerator, growing = torch.accelerator, extensible_tensor.ExtensibleTensor
    accelerator.get_memory_info = lambda *_: (MEMORY_BYTES - VirtualMemory.mapped_bytes, MEMORY_BYTES)
    accelerator.memory_stats = lambda *_: defaultdict(int)
    for counter in ("memory_reserved", "memory_allocated", "max_memory_allocated", "current_device_index"):
        setattr(accelerator, counter, lambda *_: 0)
    accelerator.reset_peak_memory_stats = torch.cuda.set_per_process_memory_fraction = _nothing
    torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = _nothing
    torch.cuda.get_device_capability, torch.cuda.is_current_stream_capturing = lambda *_: (9, 0), lambda: False
    torch_utils._current_stream_tls.value = torch.cuda.current_stream()

    vmm_driver.get_vmm_driver = extensible_tensor.get_vmm_driver = VirtualMemory
    vmm_driver.vmm_unavailable_reason = _nothing
    extensible_tensor.uint8_tensor_from_ptr = lambda address, size, _: torch.frombuffer(
        (ctypes.c_uint8 * size).from_address(address), dtype=torch.uint8
    )
    begin = growing.__init__
    growing.__init__ = lambda self, max_num_bytes, device=None, *a, **k: begin(self, max_num_bytes, "cuda:0", *a, **k)
    growing.device = torch.device("cpu")

    gpu_worker.kernel_warmup = _nothing
    topk_topp_triton.is_supported = lambda *_: False  # it insists on a CUDA tensor, and vLLM has a torch version


_replace_the_driver()


class Communicator(DeviceCommunicatorBase):
    def all_reduce(self, tensor):
        """Into a new tensor, as NCCL's is, and as the compiler is told."""
        return super().all_reduce(tensor.clone())


class SimulatedWorker(gpu_worker.Worker):
    def init_device(self):
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        gpu_worker.set_random_seed(self.model_config.seed)
        self.init_snapshot, self.init_free_memory = MemorySnapshot(device=self.device), MEMORY_BYTES
        self.requested_memory = gpu_worker.request_memory(self.init_snapshot, self.cache_config)
        self._init_workspace_and_model_runner()

    def shutdown(self):
        """vLLM's own would load an allocator that needs the real driver."""

    def _scoped_allocator_max_split(self, *_, **__):
        return nullcontext()
