import random

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from parallel_synthesis.kv import cpu_attention

pytestmark = pytest.mark.skipif(not cpu_attention.HAS_ONEDNN, reason="torch has oneDNN on x86 only")


@pytest.mark.parametrize("seed", range(8))
@torch.no_grad()
def test_it_gives_what_torch_gives_for_scattered_tokens(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    kv_heads, group, length = draw.randint(1, 3), draw.choice([1, 3, 4]), draw.randint(900, 1500)
    positions = torch.tensor(sorted(draw.sample(range(length), draw.randint(80, 400))))
    queries, cache = torch.randn(kv_heads, group, len(positions), 64), torch.randn(2, kv_heads, length, 64)
    keys, values = cache[:, :, None].expand(-1, -1, group, -1, -1)
    assert cpu_attention.suits(queries, length)

    expected = scaled_dot_product_attention(
        queries, keys, values, torch.arange(length) <= positions[:, None], scale=0.2
    )
    torch.testing.assert_close(
        cpu_attention.attend(queries, cache, cpu_attention.blocks_of(positions, group), 0.2),
        expected,
        atol=1e-4,
        rtol=0,
    )
    torch.testing.assert_close(cpu_attention.times(queries, cache[0].mT), queries @ keys.mT, atol=1e-4, rtol=0)


def test_training_keeps_the_attention_that_has_gradients():
    queries = torch.zeros(1, 4, 200, 64)
    with torch.no_grad():
        assert cpu_attention.suits(queries, 2000)
    assert not cpu_attention.suits(queries, 2000)
