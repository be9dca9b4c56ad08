"""A small trained model that really calls tools, on real vLLM."""

from pathlib import Path

from huggingface_hub import snapshot_download

from support.real_engines.fleet import serve_roles
from support.real_engines.vllm import Vllm

GRANITE = "ibm-granite/granite-4.0-350m"
BLOCK_TOKENS = 32  # A call is about this long, so a turn that was written anew misses a block.
_FLAGS = f"--max-model-len 4096 --kv-cache-memory-bytes 1000000000 --block-size {BLOCK_TOKENS}"


def granite_folder():
    return Path(snapshot_download(GRANITE, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))


def serve_granite(*router_flags, roles=("worker",)):
    """Gives a `Fleet`. It has one engine, or a pair if `roles` names "prefill" and "decode"."""
    return serve_roles(Vllm("http", _FLAGS), granite_folder(), roles, *router_flags)
