"""Our Triton kernels against plain torch, in every kind of layer, and compiled for an H100."""

import os
import subprocess
import sys

import pytest
import torch

from parallel_synthesis.kv.attention import Kernels, Layer
from parallel_synthesis.kv.rotation import Rotary
from tests.support.commands import succeeded

pytestmark = pytest.mark.simulated

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TOLERANCE = 5e-3 if torch.cuda.is_available() else 1e-5  # a GPU's float32 products round as TF32
HEADS, KV_HEADS, SLOTS = 6, 2, 420
KINDS = {
    "full": {},
    "window": {"window": 70},
    "chunks": {"chunk": 96},
    "sinks": {"sinks": torch.linspace(-1, 4, HEADS).to(DEVICE), "window": 100},
    "cap": {"cap": 2.0},
}
COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from parallel_synthesis.kv import gpu_kernels as ours

tiles = {"GROUP": 5, "SIZE": 128, "PADDED": 128, "HAS_CAP": True, "ROWS": ours.ROWS_A_TILE, "KEYS": ours.KEYS_A_TILE}
turns = {"FIRST": 0, "SECOND": 64, "STEP": 1, "PAIRS": 64, "SIZE": 128, "PADDED": 64, "ROWS": 16}
types = dict.fromkeys(["queries", "cache", "output", "sinks", "keys"], "*bf16") | {"scale": "fp32", "cap": "fp32"}
types |= dict.fromkeys(["log_sums", "paid", "cosines", "sines"], "*fp32") | {"own_slots": "*i64", "hidden": "*i8"}
for kernel, fixed in (
    (ours.attend_kernel, tiles | {"HAS_SINKS": True}),
    (ours.attend_kernel, tiles | {"HAS_SINKS": False, "SIZE": 256, "PADDED": 256}),
    (ours.paid_kernel, tiles),
    (ours.turn_kernel, turns),
):
    signature = {name: "constexpr" if name in fixed else types.get(name, "i32") for name in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, fixed)
    print(triton.compile(source, GPUTarget("cuda", 90, 32), {"num_stages": 2}).metadata.shared)
"""


def attend_to_all(queries, cache, scale):
    keys, values = cache.repeat_interleave(HEADS // KV_HEADS, 1)
    logits = queries @ keys.mT * scale
    return (logits.softmax(-1) @ values).transpose(0, 1).contiguous(), logits.logsumexp(-1)


@pytest.fixture(params=[None, attend_to_all], ids=["alone", "behind a stock kernel"])
def kernels(request):
    from parallel_synthesis.kv.gpu_kernels import gpu_kernels

    return gpu_kernels(request.param)


def inputs(tokens, size):
    torch.manual_seed(0)
    queries, cache = torch.randn(tokens, HEADS, size), torch.randn(SLOTS, 2, KV_HEADS, size)
    return queries.to(DEVICE).transpose(0, 1), cache.to(DEVICE).permute(1, 2, 0, 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("slots", "size"), [(range(262, SLOTS, 6), 24), ([0, 1, 95, 96, 419], 32), ([300], 16)])
def test_attention_of_scattered_tokens(kernels, kind, slots, size):
    layer, (queries, cache) = Layer(0, 0.4, **KINDS[kind]), inputs(len(slots), size)
    found, expected = (
        each.attention(slots, DEVICE, None)(layer, queries, cache[:, :, : slots[-1] + 1])
        for each in (kernels, Kernels())
    )
    torch.testing.assert_close(found, expected, atol=TOLERANCE, rtol=TOLERANCE)


@pytest.mark.parametrize("kind", KINDS)
def test_the_probe_skips_hidden_slots_and_adds_up_what_it_pays(kernels, kind):
    layer, slots, (queries, cache) = Layer(0, 0.4, **KINDS[kind]), range(390, SLOTS), inputs(30, 24)
    results = []
    for each in (kernels, Kernels()):
        paid = torch.ones(KV_HEADS, 120, device=DEVICE)
        results.append((each.attention(slots, DEVICE, range(270, 390, 7))(layer, queries, cache, paid), paid))
    torch.testing.assert_close(*results, atol=TOLERANCE, rtol=TOLERANCE)


@pytest.mark.parametrize("options", [{}, {"is_interleaved": True}, {"latent_dims": 8}])
def test_each_key_is_turned_by_its_own_angle(kernels, options):
    rotary, (_, cache) = Rotary((tuple(0.5**n for n in range(6)),), 24, **options), inputs(1, 24)
    found, expected, angles = cache.clone()[0], cache.clone()[0], rotary.at_each(torch.arange(SLOTS).to(DEVICE), 0)
    kernels.turn(rotary, found, *angles)
    Kernels().turn(rotary, expected, *angles)
    torch.testing.assert_close(found, expected)


def test_they_compile_for_an_h100_and_fit_its_shared_memory(tmp_path):
    (script := tmp_path / "compile.py").write_text(COMPILE)
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    shared = succeeded(subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)).split()
    print(shared)
    assert len(shared) == 4 and max(map(int, shared)) < 227 * 1024
