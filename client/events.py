"""The steps of an answer. Each names its choice, from 0 to n - 1."""

from dataclasses import dataclass

from thinkrelay.proto import api_pb2 as api


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Content:
    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class CallStart:
    index: int
    id: str
    name: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class CallArguments:
    """The next piece of a call's JSON text."""

    index: int
    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class CallEnd:
    """A call that was cut has none."""

    index: int
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    piece: bytes  # UTF-8, perhaps only part of a character
    logprob: float


@dataclass(frozen=True, slots=True)
class Logprob:
    token: Token
    alternatives: tuple[Token, ...]
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Tokens:
    """The next ids, under `return_token_ids`."""

    ids: tuple[int, ...]
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Finish:
    reason: str  # "stop", "length" or "tool_calls"; "unknown" for one that is newer than these bindings
    stop_string: str | None = None
    choice: int = 0


Event = Reasoning | Content | CallStart | CallArguments | CallEnd | Logprob | Tokens | Finish

_REASONS = {
    api.FINISH_REASON_STOP: "stop",
    api.FINISH_REASON_LENGTH: "length",
    api.FINISH_REASON_TOOL_CALLS: "tool_calls",
}


def read_logprob(entry: api.Logprob, choice: int = 0) -> Logprob:
    drawn, *others = (Token(one.id, one.piece, one.logprob) for one in [entry.token, *entry.alternatives])
    return Logprob(drawn, tuple(others), choice)


def read_event(event: api.Event) -> Event | None:
    """None for a kind that is newer than these bindings."""
    choice = event.choice
    match event.WhichOneof("kind"):
        case "reasoning":
            return Reasoning(event.reasoning, choice)
        case "content":
            return Content(event.content, choice)
        case "call_start":
            return CallStart(event.call_start.index, event.call_start.id, event.call_start.name, choice)
        case "call_arguments":
            return CallArguments(event.call_arguments.index, event.call_arguments.text, choice)
        case "call_end":
            return CallEnd(event.call_end.index, choice)
        case "logprob":
            return read_logprob(event.logprob, choice)
        case "tokens":
            return Tokens(tuple(event.tokens.ids), choice)
        case "finish":
            reason = _REASONS.get(event.finish.reason, "unknown")
            return Finish(reason, event.finish.stop_string or None, choice)
    return None
