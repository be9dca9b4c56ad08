"""From an engine's errors to ours."""

import re
from collections.abc import Awaitable

from thinkrelay.engines.protocol import EngineError
from thinkrelay.proto import relay_pb2 as wire

_LONGEST = 300
# Validation errors quote the request: its token ids and images are the prompt, and its KV parameters name
# workers.
_QUOTED_REQUEST = re.compile(r"""['"]input['"]: .*|\[\d+(?:, ?\d+){2}.*|(?<=;base64,)[\w+/=]+""")
_ADDRESS = re.compile(
    r"\w+://[^\s'\"]+|\b\d+(?:\.\d+){3}(?::\d+)?|\[[\da-f:]+\]:\d+|\b[a-z][\w.-]*:\d{2,5}\b", re.IGNORECASE
)
_TOO_LONG = re.compile(r"(?:decoder prompt \(length |Input length \()(\d+)")  # in vLLM's and SGLang's words
# SGLang and TensorRT-LLM call these internal errors, but every worker would fail alike.
PAST_BATCH = "should not exceed max_num_tokens"
_REQUESTS_FAULT = re.compile(f"^Grammar accept_token failed|{PAST_BATCH}")

_BY_STATUS = {
    400: wire.OUTCOME_REJECTED,
    413: wire.OUTCOME_REJECTED,
    422: wire.OUTCOME_REJECTED,
    401: wire.OUTCOME_MISMATCH,
    403: wire.OUTCOME_MISMATCH,
    404: wire.OUTCOME_MISMATCH,
    405: wire.OUTCOME_MISMATCH,
    429: wire.OUTCOME_REFUSED,
    503: wire.OUTCOME_REFUSED,
}


def reported(engine: str, outcome: wire.Outcome, words: object) -> EngineError:
    """An error in the engine's own words, made fit for a log or, if it is a rejection, for the client."""
    text = _QUOTED_REQUEST.sub("...", " ".join(str(words)[: 4 * _LONGEST].split()))
    if outcome == wire.OUTCOME_REJECTED or _REQUESTS_FAULT.search(text):
        outcome, text = wire.OUTCOME_REJECTED, _ADDRESS.sub("(address)", text)
    too_long = _TOO_LONG.search(text)
    return EngineError(outcome, f"{engine}: {text[:_LONGEST]}", int(too_long[1]) if too_long else 0)


def outcome_of_status(status: int | None) -> wire.Outcome:
    return _BY_STATUS.get(status or 0, wire.OUTCOME_FAILED)


def mismatch(remedy: str) -> EngineError:
    return EngineError(wire.OUTCOME_MISMATCH, remedy)


def cannot_carry(parameter: str, transport: str) -> EngineError:
    return EngineError(wire.OUTCOME_REJECTED, f"{parameter} is not supported: {transport} cannot carry it")


async def rejection(request: Awaitable[object]) -> EngineError | None:
    """Why the engine rejected the request, or None if it served it."""
    try:
        await request
    except EngineError as error:
        if error.outcome != wire.OUTCOME_REJECTED:
            raise
        return error
    return None
