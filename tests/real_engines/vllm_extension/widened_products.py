"""Gives vLLM's worker the embedded engine's matrix product, where it would fall back on torch's own.

On a processor that only emulates bfloat16, vLLM otherwise times out on a 3B model's prompts.
"""

import runpy
from pathlib import Path

import torch

# thinkrelay is not installed in vLLM's environment.
_WIDENING = Path(__file__).parents[3] / "engines/embedded/widening.py"
torch.nn.functional.linear = runpy.run_path(str(_WIDENING))["widened_linear"]


class Extension:
    """`--worker-extension-cls` names this, so that the worker imports the module."""
