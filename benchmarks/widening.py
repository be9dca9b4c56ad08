"""How much faster the embedded engine's widened product is than torch's own in bfloat16, on one thread."""

import copy
import timeit
from functools import partial

import torch

from thinkrelay.engines.embedded.widening import widen_products


@torch.inference_mode()
def main() -> None:
    torch.set_num_threads(1)
    narrow = torch.nn.Linear(2048, 11008, bias=False, dtype=torch.bfloat16)  # as in SmolLM3-3B
    widened = copy.deepcopy(narrow)
    widen_products(widened)
    for tokens in (1, 4, 6, 16, 256):
        inputs = torch.randn(1, tokens, 2048, dtype=torch.bfloat16)
        own, ours = (
            min(timeit.repeat(partial(one, inputs), number=1, repeat=3)) for one in (narrow, widened)
        )
        print(f"{tokens:3} tokens: {own * 1e3:6.1f} ms, widened {ours * 1e3:5.1f} ms, {own / ours:.1f} times")


if __name__ == "__main__":
    main()
