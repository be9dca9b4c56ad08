"""A LoRA adapter of seeded random weights, in the layout that PEFT saves."""

import json
import re

import safetensors
import safetensors.torch
import torch

_RANK = 8


def generate_adapter(model, folder):
    """It changes the keys and values of every layer, so a cache made without it is wrong with it."""
    random, weights = torch.Generator().manual_seed(0), {}
    with safetensors.safe_open(model / "model.safetensors", "pt") as base:
        for name in base.keys():  # noqa: SIM118 - it is no mapping
            if re.search(r"self_attn\.[kv]_proj\.weight$", name) and "vision" not in name:
                outputs, inputs = base.get_slice(name).get_shape()
                layer = f"base_model.model.{name.removesuffix('.weight')}"
                weights[f"{layer}.lora_A.weight"] = 0.15 * torch.randn(_RANK, inputs, generator=random)
                weights[f"{layer}.lora_B.weight"] = 0.15 * torch.randn(outputs, _RANK, generator=random)
    safetensors.torch.save_file(weights, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": _RANK, "lora_alpha": _RANK, "target_modules": ["k_proj", "v_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder
