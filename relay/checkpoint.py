"""What a router and a shim compare to be sure that they serve one model: its vocabulary and its shape."""

import hashlib
import json
from pathlib import Path
from typing import Any

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.vocabulary import read_tokenizer

# A model that also sees or hears keeps its language model's settings under these, perhaps several deep.
_INNER_CONFIGS = ("thinker_config", "text_config", "llm_config", "language_config")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_WIDTH = ("hidden_size", "n_embd", "d_model", "dim")


def tokenizer_fingerprint(folder: Path) -> str:
    """Return a digest that is equal for two folders whose ids mean the same tokens, however laid out."""
    tokenizer = read_tokenizer(folder)
    tokens = {number: token for token, number in tokenizer.get_vocab(with_added_tokens=False).items()}
    tokens.update((number, added.content) for number, added in tokenizer.get_added_tokens_decoder().items())
    digest = hashlib.sha256()
    for number in sorted(tokens):
        digest.update(f"{number}:{tokens[number]}\0".encode())
    return digest.hexdigest()[:16]


def read_shape(folder: Path) -> wire.Shape:
    """Read the language model's shape from `config.json`. What that does not tell is left unknown."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError):
        return wire.Shape()
    if not isinstance(config, dict):
        return wire.Shape()
    for name in _INNER_CONFIGS:
        config = config[name] if isinstance(config.get(name), dict) else config
    # A copy without the vision tower may call itself either `gemma3` or `gemma3_text`.
    kind = str(config.get("model_type") or "").removesuffix("_text")
    return wire.Shape(type=kind, layers=_count(config, _LAYERS), width=_count(config, _WIDTH))


def read_engine_shape(checkpoint: str) -> wire.Shape:
    """Read the shape of the folder or Hub model that an engine names, if this machine has its files."""
    if Path(checkpoint).is_absolute():
        return read_shape(Path(checkpoint))
    if checkpoint.count("/") != 1:
        return wire.Shape()

    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(checkpoint, "config.json")
    except (OSError, ValueError):
        return wire.Shape()
    return read_shape(Path(cached).parent) if isinstance(cached, str) else wire.Shape()


def shape_difference(worker: wire.Shape, router: wire.Shape) -> str:
    """Say how two shapes differ in what both of them know, or return an empty text."""
    return ", ".join(
        f"{field.name} {value} and not {expected}"
        for field, value in worker.ListFields()
        if (expected := getattr(router, field.name)) and value != expected
    )


def _count(config: dict[str, Any], names: tuple[str, ...]) -> int:
    return next((value for name in names if type(value := config.get(name)) is int and 0 < value < 2**32), 0)
