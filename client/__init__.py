"""Python bindings for the router's gRPC API. See docs/grpc.md."""

from thinkrelay.client.aio import AsyncClient, AsyncParser, AsyncStream
from thinkrelay.client.answers import Answer, Choice, ToolCall, Usage
from thinkrelay.client.errors import (
    Cancelled,
    ContextOverflow,
    DeadlineExceeded,
    GenerationFailed,
    InvalidRequest,
    ModelNotFound,
    Overloaded,
    ThinkRelayError,
    Unauthenticated,
    Unavailable,
)
from thinkrelay.client.events import (
    CallArguments,
    CallEnd,
    CallStart,
    Content,
    Event,
    Finish,
    Logprob,
    Reasoning,
    Token,
    Tokens,
)
from thinkrelay.client.prepared import Constraint, Image, Prepared, ReasoningPrefill
from thinkrelay.client.requests import Messages, Options
from thinkrelay.client.sync import Client, Parser, Stream

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncParser",
    "AsyncStream",
    "CallArguments",
    "CallEnd",
    "CallStart",
    "Cancelled",
    "Choice",
    "Client",
    "Constraint",
    "Content",
    "ContextOverflow",
    "DeadlineExceeded",
    "Event",
    "Finish",
    "GenerationFailed",
    "Image",
    "InvalidRequest",
    "Logprob",
    "Messages",
    "ModelNotFound",
    "Options",
    "Overloaded",
    "Parser",
    "Prepared",
    "Reasoning",
    "ReasoningPrefill",
    "Stream",
    "ThinkRelayError",
    "Token",
    "Tokens",
    "ToolCall",
    "Unauthenticated",
    "Unavailable",
    "Usage",
]
