"""vLLM's CUDA platform, told that it has H100s, with its tensors on the CPU."""

import torch
from vllm.platforms.cuda import CudaPlatformBase
from vllm.platforms.interface import DeviceCapability

MOST_SEQUENCES, MOST_TOKENS_A_STEP = 4, 256  # or the warm-up alone would keep the interpreter busy for an hour


def always(value):
    return classmethod(lambda cls, *_, **__: value)


class SimulatedH100(CudaPlatformBase):
    device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"

    get_device_name = always("NVIDIA H100 80GB HBM3")
    get_device_capability = always(DeviceCapability(9, 0))
    get_device_total_memory = always(80 * 2**30)
    num_compute_units = always(132)
    device_count = always(2)
    get_current_memory_usage = always(0)
    get_device_communicator_cls = always("tests.simulated_gpu.worker.Communicator")
    is_pin_memory_available = is_arch_support_pdl = is_integrated_gpu = always(False)
    is_current_stream_capturing = use_custom_allreduce = always(False)
    manual_seed_all = set_device = always(None)

    @classmethod
    def free_device_memory(cls, device=None):
        return torch.accelerator.get_memory_info()[0]

    @classmethod
    def apply_config_platform_defaults(cls, config):
        from vllm.config import CUDAGraphMode

        super().apply_config_platform_defaults(config)
        scheduler = config.scheduler_config
        scheduler.max_num_seqs = min(scheduler.max_num_seqs, MOST_SEQUENCES)
        scheduler.max_num_batched_tokens = min(scheduler.max_num_batched_tokens, MOST_TOKENS_A_STEP)
        config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
        config.kernel_config.enable_jit_warmup = False

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "tests.simulated_gpu.worker.SimulatedWorker"
        super().check_and_update_config(config)
