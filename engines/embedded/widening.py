"""Linear layers that keep narrow weights but multiply in float32, for processors that only emulate them.

docs/engines/embedded.md has the measurements.
"""

from functools import partial

import torch

_FEWEST_TOKENS = 4  # below this, widening a weight costs more than it saves
_BLOCK_ROWS = 256  # widened at a time, so that they are still in the processor's cache when they are used


def widen_products(network: torch.nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is torch.nn.Linear and layer.weight.dtype in (torch.bfloat16, torch.float16):
            layer.forward = partial(_product, layer)  # type: ignore[method-assign]


def _product(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    if inputs.numel() < _FEWEST_TOKENS * layer.in_features:
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    columns = inputs.flatten(end_dim=-2).float().T
    # One buffer serves every block, since fresh memory costs more than the product does.
    block = columns.new_empty(_BLOCK_ROWS, layer.in_features)
    outputs = columns.new_empty(layer.out_features, columns.shape[1])
    for start in range(0, layer.out_features, _BLOCK_ROWS):
        rows = layer.weight[start : start + _BLOCK_ROWS]
        torch.mm(block[: len(rows)].copy_(rows), columns, out=outputs[start : start + _BLOCK_ROWS])
    if layer.bias is not None:
        outputs += layer.bias[:, None]
    return outputs.to(inputs.dtype).T.contiguous().view(*inputs.shape[:-1], -1)
