"""A pytest plugin that makes vLLM plan as for a GPU, and run our tag worker. It must load before the rest of vLLM."""

import os

os.environ |= {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_USE_V2_MODEL_RUNNER": "1",  # a GPU's default
    "OMP_NUM_THREADS": "1",
}


def pytest_configure():
    import vllm.platforms
    from vllm.platforms import Platform, PlatformEnum

    class TagPlatform(Platform):
        _enum = PlatformEnum.OOT
        device_name = device_type = "cuda"

        @classmethod
        def check_and_update_config(cls, vllm_config):
            vllm_config.parallel_config.worker_cls = "tests.vllm_api.tag_worker.TagWorker"

        @classmethod
        def import_kernels(cls):
            """None runs here, and the CPU build's default ones crash a processor without AVX-512."""

    vllm.platforms.current_platform = TagPlatform()

    from vllm import ModelRegistry
    from vllm.config import vllm as engine_config
    from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM

    engine_config.HAS_TRITON = True  # 0.32 wants it for model runner V2, though no kernel runs here
    # Known by name only, it would be inspected in a further process, which imports all of vLLM again.
    ModelRegistry.register_model("Qwen3ForCausalLM", Qwen3ForCausalLM)
