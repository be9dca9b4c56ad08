"""What a request may ask that a worker's engine cannot give: a feature, or more than its limits."""

from collections.abc import Iterable

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.errors import ContextOverflow, invalid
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


def strictest(limits: Iterable[wire.EngineLimits]) -> wire.EngineLimits:
    """Take the least of each limit, since any worker may have to take over any stream."""
    least: dict[str, int] = {}
    for one in limits:
        for field, value in one.ListFields():
            least[field.name] = min(value, least.get(field.name, value))
    return wire.EngineLimits(**least)


def require_within(limits: wire.EngineLimits, sampling: Sampling, prompt_tokens: int) -> None:
    if limits.HasField("prompt_tokens") and prompt_tokens > limits.prompt_tokens:
        raise ContextOverflow(prompt_tokens, limits.prompt_tokens)
    if limits.HasField("logit_biases") and (count := len(sampling.logit_bias)) > limits.logit_biases:
        most = f"at most {limits.logit_biases}" if limits.logit_biases else "none"
        raise invalid("logit_bias", f"has {count} entries, and this model's engines take {most}")
