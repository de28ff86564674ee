"""The checks here replace vLLM's platform, so tests/engines/test_vllm_releases.py runs them in another process."""

from dataclasses import replace

import pytest
import torch

from parallel_synthesis.engines.model_files import ModelFiles
from parallel_synthesis.spec.engine import EngineSettings
from tests.support.models import save_tiny


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tags"
    name = save_tiny(folder, "qwen3", head_dim=32, num_hidden_layers=1, num_key_value_heads=1)
    return EngineSettings(name, "vllm", device="cpu")


@pytest.fixture(scope="session")
def model(settings):
    """Said to be on a GPU, so that vLLM gets the arguments for one."""
    return replace(ModelFiles.read(settings), device=torch.device("cuda"))
