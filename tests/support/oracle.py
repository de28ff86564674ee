"""The method, from its definition, on stock transformers and PEFT. It shares no code with the product.

No key is ever turned: each worker is run at the positions where its output has to land.
"""

import math

import torch
from peft import PeftModel
from torch.nn.functional import linear, silu
from transformers import DynamicCache

from tests.support.models import load_reference

ON_GPU = torch.cuda.is_available()
TOLERANCE = 0.05 if ON_GPU else 1e-3


class Oracle:
    def __init__(self, model_name, checkpoint):
        self.model = PeftModel.from_pretrained(load_reference(model_name), f"{checkpoint}/judger_lora").eval()
        self.mapper = torch.load(f"{checkpoint}/cache_mapper.pt")
        self.layers = self.model.config.num_hidden_layers
        # MLA caches its latent first. The mapper takes that for a value, and the RoPE part for a key.
        self.order = -1 if getattr(self.model.config, "kv_lora_rank", None) else 1

    @torch.no_grad()
    def logprobs(self, workers, token_ids, shared_prompt=()):
        """The synthesizer's log-probabilities after each of `token_ids`.

        A worker is its token ids, the indices that its span keeps, and the index that counts as its start.
        The paper's layout has no `shared_prompt`; it is run from a negative position, so spans start at 0.
        """
        parts = [self._cache(shared_prompt, -len(shared_prompt))] if shared_prompt else []
        extents = [kept[-1] + 1 - origin for _, kept, origin in workers]
        for (ids, kept, origin), extent in zip(workers, extents, strict=True):
            layers = []
            for layer, (keys, values) in enumerate(self._cache(ids, -origin)):
                key_scale, key_offset, value_scale, value_offset = self._map(extent, len(workers), layer)
                layers.append(
                    (
                        key_scale * keys[:, :, kept] + key_offset,
                        value_scale * values[:, :, kept] + value_offset,
                    )
                )
            parts.append(layers)
        cache = DynamicCache()
        for layer in range(self.layers):
            cache.update(
                *(torch.cat([part[layer][side] for part in parts], dim=2) for side in (0, 1)[:: self.order]), layer
            )
        output = self.model(
            input_ids=torch.tensor([token_ids]),
            position_ids=max(extents) + torch.arange(len(token_ids))[None],
            past_key_values=cache,
            attention_mask=torch.ones(1, cache.get_seq_length() + len(token_ids), dtype=torch.long),
        )
        return output.logits[0].log_softmax(-1)

    @torch.no_grad()
    def plain_logprobs(self, token_ids):
        with self.model.disable_adapter():
            return self.model(input_ids=torch.tensor([token_ids])).logits[0].log_softmax(-1)

    def _cache(self, token_ids, first_position):
        positions = first_position + torch.arange(len(token_ids))[None]
        with self.model.disable_adapter():
            cache = DynamicCache()  # with no config, it keeps what has left a window
            self.model(input_ids=torch.tensor([token_ids]), position_ids=positions, past_key_values=cache)
        return [(layer.keys, layer.values)[:: self.order] for layer in cache.layers]

    def _map(self, length, workers, layer):
        inputs = torch.tensor([math.log(1 + length), math.log(1 + workers), layer / (self.layers - 1)])
        hidden = silu(linear(inputs, self.mapper["net.0.weight"], self.mapper["net.0.bias"]))
        r = linear(hidden, self.mapper["net.2.weight"], self.mapper["net.2.bias"]).tanh()
        return 1 + 0.1 * r[0], 0.1 * r[1], 1 + 0.1 * r[2], 0.1 * r[3]


def gap(expected, token_ids, reply, near_tie=TOLERANCE if ON_GPU else 0):
    """The largest difference in log-probability over a greedy reply; infinite if a token differs."""
    output = token_ids[reply.prompt_tokens : reply.prompt_tokens + reply.output_tokens]
    best = expected[reply.prompt_tokens - 1 :][: len(output)].max(-1)
    chosen = expected[reply.prompt_tokens - 1 :][range(len(output)), output]
    # In half precision, a near tie may fall the other way.
    if (best.values - chosen).max() > near_tie:
        return math.inf
    return (chosen - torch.tensor(reply.logprobs)).abs().max().item()
