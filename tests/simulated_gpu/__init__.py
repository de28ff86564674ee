"""An H100 for the official CUDA wheel of vLLM, simulated on the CPU. `scripts/setup --simulated` installs it.

Real: the CUDA platform's choices, the GPU worker and its model runner, async scheduling, torch.compile, the pool that
is sized after warm-up, and every Triton kernel, vLLM's and ours, through Triton's interpreter.
Stand-ins: the driver, streams, memory counters, and the compiled kernels in `kernels.py`.
Not covered: CUDA graphs, races between streams, pinned memory, NCCL, FlashInfer, and speed.
"""

import ctypes
import os
import sys
from pathlib import Path

DRIVER = Path(sys.prefix, "lib", "libcuda-simulated.so")
_SWITCH = "PARALLEL_SYNTHESIS_SIMULATED_GPU"


def switch_on():
    """Makes --device auto mean the simulated GPU, here and in vLLM's processes. It must come before vLLM's import."""
    root = str(Path(__file__).parents[2])
    os.environ |= {_SWITCH: "1", "TRITON_INTERPRET": "1", "VLLM_LORA_DISABLE_PDL": "1", "CUDA_VISIBLE_DEVICES": ""}
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    import torch

    from parallel_synthesis.engines import devices, model_files
    from parallel_synthesis.engines.vllm.environment import set_defaults
    from parallel_synthesis.spec.engine import EngineSettings

    set_defaults(torch.device("cuda"), EngineSettings())
    devices.torch_sees_gpu = lambda: True
    model_files.pick_device = lambda name: torch.device("cuda" if name == "auto" else name)


def find_platform():
    """vLLM calls this in each of its processes, through the entry point that `install.py` writes."""
    if _SWITCH not in os.environ:
        return None
    import torch

    torch.cuda.is_available()  # torch remembers that there is no driver, and never calls ours
    sys.modules["flashinfer"] = None  # as where there is no nvcc to build its kernels
    ctypes.CDLL(str(DRIVER), ctypes.RTLD_GLOBAL)
    return "tests.simulated_gpu.platform_plugin.SimulatedH100"
