"""The request fields that a worker may not honour, because its engine lacks them."""

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.request import Sampling

Needs = frozenset[wire.Feature | str]  # A string is the name of a LoRA adapter.
IMAGES: Needs = frozenset({wire.FEATURE_IMAGES})

# Each has its attribute of `Sampling`, and the name that a client knows it by.
_FEATURES = {
    wire.FEATURE_MIN_TOKENS: ("min_tokens", "min_tokens"),
    wire.FEATURE_PRIORITY: ("priority", "priority"),
    wire.FEATURE_CACHE_SALT: ("cache_salt", "cache_salt"),
    wire.FEATURE_PROMPT_LOGPROBS: ("scores_prompt", "echo"),
    wire.FEATURE_BAD_WORDS: ("bad_words", "bad_words"),
    wire.FEATURE_EXPANDED_PROMPT: ("reports_images", "return_token_ids with images"),
    wire.FEATURE_ROUTED_EXPERTS: ("demands_experts", "return_routed_experts"),
}


def needs_of(sampling: Sampling) -> Needs:
    return frozenset(feature for feature, (name, _) in _FEATURES.items() if getattr(sampling, name))


def in_words(needs: Needs) -> str:
    adapters = [f"has the adapter {need!r}" for need in needs if isinstance(need, str)]
    fields = ", ".join(field_names(needs))
    return " and ".join([*adapters, f"honours {fields}"] if fields else adapters)


def field_names(features: Needs) -> list[str]:
    names = [field for feature, (_, field) in _FEATURES.items() if feature in features]
    return [*names, "images"] if features >= IMAGES else names
