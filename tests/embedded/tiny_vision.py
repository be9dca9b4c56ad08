"""Seeded random-weight models that see, of real architectures and with their real processors."""

import json

import tokenizers
import torch
import transformers
from embedded import tiny

_QWEN_TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
}
_QWEN_VISION = {"depth": 2, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 16}
_QWEN_PIXELS = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "patch_size": 16,
    "size": {"shortest_edge": 1024, "longest_edge": 65536},
}
_GRID_POSITIONS = {"rope_type": "default", "partial_rotary_factor": 1.0, "mrope_section": [4, 2, 2]}
_GEMMA_TOKENS = ("image_token", "boi_token", "eoi_token", "audio_token", "boa_token", "eoa_token")
_LAYERS = {"num_hidden_layers": 1, "num_attention_heads": 2}
# Each has its special tokens, and settings for the whole, the text, the encoder and the image processor.
ARCHITECTURES = {
    "idefics3": (  # SmolVLM's, which cuts an image into tiles
        {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"},
        {"scale_factor": 2, "pad_token_id": None},
        {"model_type": "llama"},
        {**_LAYERS, "image_size": 32, "patch_size": 8},
        {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 64},
            "max_image_size": {"longest_edge": 32},
        },
    ),
    "qwen3_5": (  # positions by row and column, and recurrent layers
        _QWEN_TOKENS,
        {},
        {**tiny.ARCHITECTURES["qwen3_5_text"], "rope_parameters": _GRID_POSITIONS},
        _QWEN_VISION,
        _QWEN_PIXELS,
    ),
    "qwen3_vl": (  # an image feeds several layers
        _QWEN_TOKENS,
        {},
        {"rope_parameters": _GRID_POSITIONS},
        {**_QWEN_VISION, "deepstack_visual_indexes": [0]},
        _QWEN_PIXELS,
    ),
    "gemma4": (  # an image's tokens see each other
        {name: f"<{name}>" for name in _GEMMA_TOKENS},
        {"tie_word_embeddings": False},
        {
            **tiny.ARCHITECTURES["gemma3_text"],
            "use_bidirectional_attention": "vision",
            "hidden_size_per_layer_input": 0,
            "pad_token_id": 0,
        },
        {**_LAYERS, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 128},
        {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70},
    ),
}


def build(folder, architecture):
    """Save a model in the folder, and return it with its image placeholder."""
    markers, whole, text, vision, pixels = ARCHITECTURES[architecture]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tiny.TOKENIZER.to_str()),
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        extra_special_tokens=markers,
    )
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        architecture,
        text_config=tiny.SETTINGS | {"max_position_embeddings": 1024} | text,
        vision_config={"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.3} | vision,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(marker) for name, marker in markers.items()},
        **whole,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    if architecture == "idefics3":
        (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 4}))
    return model.to(tiny.DEVICE), markers["image_token"]
