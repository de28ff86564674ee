import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from parallel_synthesis.engines.factory import EnginePlan
from parallel_synthesis.errors import UserError
from parallel_synthesis.kv.checkpoint import Checkpoint
from parallel_synthesis.kv.mapper import IDENTITY, CacheMapper
from parallel_synthesis.spec.engine import EngineSettings
from parallel_synthesis.spec.team import MethodSettings
from parallel_synthesis.team.method_config import resolve
from tests.support.models import SMALL


def plan_for(model):
    return EnginePlan(EngineSettings(model, "transformers"), with_spans=True)


@pytest.fixture
def folder(tmp_path, tiny_checkpoint):
    return shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint")


def add_embeddings(folder, model, change=0.0):
    """As in the published adapter: whole tensors, with fewer rows than the model's padded ones."""
    file = folder / "judger_lora/adapter_model.safetensors"
    rows = load_file(f"{model}/model.safetensors")["model.embed_tokens.weight"][:-267]
    head = rows.clone()
    head[-1, -1] += change
    extra = {"base_model.model.model.embed_tokens.weight": rows, "base_model.model.lm_head.weight": head}
    save_file({name: tensor.clone() for name, tensor in (load_file(file) | extra).items()}, file)


def test_copies_of_the_embeddings_are_skipped(folder, tiny_model):
    add_embeddings(folder, tiny_model)
    assert len(plan_for(tiny_model).load_checkpoint(str(folder)).lora.factors) == 3 * 4


def test_changed_embeddings_are_refused(folder, tiny_model):
    add_embeddings(folder, tiny_model, change=0.5)
    with pytest.raises(UserError, match=r"lm_head\.weight differs"):
        plan_for(tiny_model).load_checkpoint(str(folder))


def test_a_checkpoint_for_another_model_is_refused_by_name_and_by_size(tiny_checkpoint):
    with pytest.raises(UserError, match=f"is for .*tiny-qwen3, not {SMALL}"):
        plan_for(SMALL).load_checkpoint(tiny_checkpoint)
    with pytest.raises(UserError, match="_proj does not fit"):
        plan_for(SMALL).load_checkpoint(tiny_checkpoint, check_name=False)


@pytest.mark.parametrize("file", ["cache_mapper.pt", "judger_lora/adapter_model.safetensors"])
def test_a_damaged_file_is_named_as_such(folder, file):
    (folder / file).write_bytes(b"version https://git-lfs")
    with pytest.raises(UserError, match="damaged"):
        Checkpoint.load(str(folder))


@pytest.mark.parametrize(("features", "inputs"), [("length", 2), ("num_agents", 2), ("none", 1)])
def test_a_mapper_alone_with_fewer_inputs(tmp_path, features, inputs):
    state = {"net.0.weight": torch.ones(8, inputs), "net.0.bias": torch.zeros(8)}
    state |= {"net.2.weight": torch.full((4, 8), 0.02), "net.2.bias": torch.zeros(4)}
    torch.save(state, tmp_path / "cache_mapper.pt")
    (tmp_path / "cache_mapper_config.json").write_text(f'{{"hidden_dim": 8, "metadata_features": "{features}"}}')
    mapper = Checkpoint.load(str(tmp_path)).mapper
    assert torch.allclose(mapper([5], 2), mapper([50], 2)) == (features != "length")
    assert torch.allclose(mapper([5], 2), mapper([5, 5], 2)[:1]) == (features != "num_agents")


def test_a_new_mapper_is_the_identity():
    assert CacheMapper()([5, 9], 3).reshape(-1, 4).tolist() == [list(IDENTITY)] * 6


def test_auto_is_the_checkpoints_layout_or_mended(tiny_model, tiny_checkpoint, caplog):
    trained = resolve(MethodSettings(parallel_kv_load_dir=tiny_checkpoint), plan_for(tiny_model))
    assert (trained.layout, trained.repeat_answers, caplog.text) == ("paper", False, "")
    untrained = resolve(MethodSettings(), plan_for(tiny_model))
    assert (untrained.layout, untrained.repeat_answers, caplog.text) == ("mended", False, "")
    assert resolve(MethodSettings(kv_layout="anchored"), plan_for(tiny_model)).repeat_answers


@pytest.mark.parametrize("flags", [{"kv_layout": "mended"}, {"recompute_share": 0}])
def test_a_checkpoint_is_never_mended(tiny_model, tiny_checkpoint, flags):
    with pytest.raises(UserError, match=f"--{next(iter(flags))}"):
        resolve(MethodSettings(parallel_kv_load_dir=tiny_checkpoint, **flags), plan_for(tiny_model))
