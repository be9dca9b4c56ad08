"""Linear layers that keep narrow weights but multiply in float32, for processors that only emulate them.

For a layer of SmolLM3-3B on one AVX2 core, that is 1.6 times as fast for a batch of 6, and 7 times as fast
for 256 prompt tokens. benchmarks/widening.py measures it.
"""

from functools import partial

import torch
from torch.nn.functional import linear

_FEWEST_TOKENS = 4  # below this, widening a weight costs more than it saves
_BLOCK_ROWS = 256  # widened at a time, so that they are still in the processor's cache when they are used


def widen_products(network: torch.nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype in (torch.bfloat16, torch.float16):
            layer.forward = partial(widened_linear, weight=layer.weight, bias=layer.bias)  # type: ignore[method-assign]


def widened_linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    height, width = weight.shape
    if inputs.numel() < _FEWEST_TOKENS * width:
        return linear(inputs, weight, bias)
    columns = inputs.flatten(end_dim=-2).float().T
    # One buffer serves every block, since fresh memory costs more than the product does.
    block = columns.new_empty(_BLOCK_ROWS, width)
    outputs = columns.new_empty(height, columns.shape[1])
    for start in range(0, height, _BLOCK_ROWS):
        rows = weight[start : start + _BLOCK_ROWS]
        torch.mm(block[: len(rows)].copy_(rows), columns, out=outputs[start : start + _BLOCK_ROWS])
    if bias is not None:
        outputs += bias[:, None]
    return outputs.to(inputs.dtype).T.contiguous().view(*inputs.shape[:-1], -1)
