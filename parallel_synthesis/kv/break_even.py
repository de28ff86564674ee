"""The length from which a worker's cache gives the synthesizer its first token sooner than the worker's text does.

It follows from the model's sizes and the kind of device, never from a timing, so that it is the same in every run.
"""

import math
from typing import Any

from parallel_synthesis.kv.architecture import parameter_counts

# An H100's, in bfloat16. A slower GPU gains from caches a little sooner than these say.
GPU_FLOPS, GPU_WEIGHT_BYTES_A_SEC, LAUNCH_SEC, REQUEST_SEC = 620e12, 2.8e12, 12e-6, 3e-3
_LAUNCHES_A_LAYER = 24
# A lone worker takes two passes of ours, the probe's and the recomputation's, and two more of the engine's steps.
_PASSES, _STEPS = 2, 2
_SHARE_SPARED = 0.85  # of its tokens, less the time to move them
# A CPU's time goes with the tokens computed: the least that are recomputed, the probe, and labels. The passes' other
# work is the same for a wide layer as for a narrow one, and takes as long as so many multiplications.
_CPU_COMPUTED_TOKENS, _CPU_PRODUCTS_A_LAYER = 128, 6e8
_ROUNDED_TO = 64


def break_even_tokens(config: Any, device_type: str, num_ranks: int = 1) -> int:
    stored, active = (count / num_ranks for count in parameter_counts(config))
    if device_type == "cpu":
        cost_in_tokens = _CPU_COMPUTED_TOKENS + config.num_hidden_layers * _CPU_PRODUCTS_A_LAYER / active
    else:
        step_sec = 2 * stored / GPU_WEIGHT_BYTES_A_SEC
        pass_sec = max(step_sec, config.num_hidden_layers * _LAUNCHES_A_LAYER * LAUNCH_SEC)
        cost_in_tokens = (_PASSES * pass_sec + _STEPS * (step_sec + REQUEST_SEC)) / (2 * active / GPU_FLOPS)
    return math.ceil(cost_in_tokens / _SHARE_SPARED / _ROUNDED_TO) * _ROUNDED_TO
