"""Refusing a request that is past what an engine can take."""

from collections.abc import Iterable

from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.router.errors import ContextOverflow, invalid
from thinkrelay.router.request import Sampling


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
