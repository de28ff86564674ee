"""What we rely on in the parts of vLLM that need a GPU to run, read from their source."""

import ast
import inspect
import os
from pathlib import Path

import pytest
import vllm
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
from vllm.forward_context import set_forward_context
from vllm.sampling_params import RequestOutputKind

from parallel_synthesis.engines.vllm.connector import RankCalls, SpanConnector
from parallel_synthesis.engines.vllm.environment import prepare_environment

ROOT = Path(vllm.__file__).parent


def class_in(path, name):
    (found,) = [node for node in ast.parse((ROOT / path).read_text()).body if getattr(node, "name", None) == name]
    return found


def methods_of(path, name):
    return {node.name: node for node in class_in(path, name).body if isinstance(node, ast.FunctionDef)}


def assigned_in(node):
    return {ast.unparse(each) for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store)}


def public_methods(kind):
    return {name for name, value in vars(kind).items() if callable(value) and not name.startswith("_")}


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]


def test_the_release_under_test_is_the_one_imported():
    assert ROOT.parent.samefile(os.environ["PYTHONPATH"])


@pytest.mark.parametrize("hook", sorted(public_methods(SpanConnector) - {"open_store", "open_host_store"}))
def test_each_of_our_hooks_is_still_one_of_vllm(hook):
    assert positional(getattr(SpanConnector, hook)) == positional(getattr(KVConnectorBase_V1, hook))


@pytest.mark.parametrize(
    ("module", "name"),
    [("flash_attn", "FlashAttentionImpl"), ("flashinfer", "FlashInferImpl"), ("triton_attn", "TritonAttentionImpl")],
)
def test_each_attention_backend_writes_its_cache_as_we_call_it(module, name):
    update = methods_of(f"v1/attention/backends/{module}.py", name)["do_kv_cache_update"]
    assert [arg.arg for arg in update.args.args] == ["self", "layer", "key", "value", "kv_cache", "slot_mapping"]
    assert assigned_in(class_in(f"v1/attention/backends/{module}.py", name)) >= {"self.scale", "self.sinks"}


def test_an_attention_layer_registers_itself_and_has_its_backend():
    setup = methods_of("model_executor/layers/attention/attention.py", "Attention")["__init__"]
    assert assigned_in(setup) >= {"self.impl", "compilation_config.static_forward_context[prefix]"}
    assert assigned_in(setup) >= {"self.kv_cache_dtype", "self.head_size", "self.sliding_window", "self.has_sink"}


def test_a_latent_layer_has_what_our_own_attention_reads():
    layer = class_in("model_executor/layers/attention/mla_attention.py", "MLAAttention")
    assert all(name in ast.unparse(layer) for name in ("self.kv_lora_rank", "W_UK_T", "W_UV", "self.impl"))
    forward = methods_of("model_executor/layers/attention/mla_attention.py", "MLAAttention")["forward"]
    assert [arg.arg for arg in forward.args.args[:4]] == ["self", "q", "kv_c_normed", "k_pe"]


def test_mending_can_run_the_model_with_an_attention_of_its_own():
    attention = methods_of("model_executor/layers/attention/attention.py", "Attention")
    assert [arg.arg for arg in attention["forward"].args.args[:4]] == ["self", "query", "key", "value"]
    assert "get_model" in methods_of("v1/worker/gpu_worker.py", "Worker")
    assert "skip_compiled" in positional(set_forward_context)
    assert "skip_compiled" in (ROOT / "compilation/decorators.py").read_text()


def test_our_calls_do_not_clash_with_those_of_the_gpu_worker():
    assert not public_methods(RankCalls) & methods_of("v1/worker/gpu_worker.py", "Worker").keys()


def test_vllm_knows_each_variable_that_we_set(model, settings, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    prepare_environment(model.device, settings)
    assert {name for name in os.environ if name.startswith("VLLM_")} <= vllm.envs.environment_variables.keys()
    assert vllm.envs.environment_variables["VLLM_USE_FLASHINFER_SAMPLER"]() is False


def test_workers_can_ask_for_the_final_output_only():
    assert "FINAL_ONLY" in RequestOutputKind.__members__
