"""Why a call failed, by what the caller can do about it."""

from typing import Any

import grpc
from google.rpc import status_pb2  # type: ignore[import-untyped]

from thinkrelay.client.answers import Answer
from thinkrelay.proto import api_pb2 as api


class ThinkRelayError(Exception):
    """Raised as it is for a fault in the router."""

    status: grpc.StatusCode = grpc.StatusCode.UNKNOWN
    code: str = ""  # the router's stable word for it; empty if the router did not say
    field: str | None = None  # the part of the request that is at fault
    retry_after: int | None = None  # in seconds
    request_id: str = ""
    partial: Answer | None = None  # what a stream or a parser had received


class InvalidRequest(ThinkRelayError):
    """The request must be changed."""


class ContextOverflow(InvalidRequest):
    """The conversation must be shortened."""


class ModelNotFound(InvalidRequest):
    """The router serves another model."""


class Unauthenticated(ThinkRelayError):
    """The API key is missing or wrong."""


class Unavailable(ThinkRelayError):
    """The router cannot be reached, is shutting down or has no worker. Try again."""


class Overloaded(Unavailable):
    """The router or its workers are full. Try again after `retry_after`."""


class GenerationFailed(ThinkRelayError):
    """Workers took the request and could not finish it. `code` says why."""


class DeadlineExceeded(ThinkRelayError):
    """The call's timeout passed, or the router gave up on a client that stood still."""


class Cancelled(ThinkRelayError):
    """The call was closed before its end."""

    status = grpc.StatusCode.CANCELLED


_BY_CODE = {
    "context_length_exceeded": ContextOverflow,
    "model_not_found": ModelNotFound,
    "too_many_requests": Overloaded,
    "overloaded": Overloaded,
    "worker_failed": GenerationFailed,
    "request_crashes_workers": GenerationFailed,
    "constraint_unmet": GenerationFailed,
    "constrained_answer_lost": GenerationFailed,
}
_BY_STATUS = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.FAILED_PRECONDITION: InvalidRequest,
    grpc.StatusCode.RESOURCE_EXHAUSTED: InvalidRequest,  # with no code of ours, the message was too large
    grpc.StatusCode.UNAUTHENTICATED: Unauthenticated,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceeded,
    grpc.StatusCode.CANCELLED: Cancelled,
}


def from_rpc(failure: Any, partial: Answer | None = None) -> ThinkRelayError:
    """`failure` is a `grpc.RpcError` of the blocking or the asyncio kind."""
    detail = api.ErrorDetail()
    for key, value in failure.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            for packed in status_pb2.Status.FromString(value).details:
                packed.Unpack(detail)  # does nothing with another type
    kind = _BY_CODE.get(detail.code) or _BY_STATUS.get(failure.code(), ThinkRelayError)
    error = kind(failure.details())
    error.status, error.code, error.field = failure.code(), detail.code, detail.field or None
    error.retry_after, error.partial = detail.retry_after_seconds or None, partial
    error.request_id = detail.request_id or (partial.request_id if partial else "")
    return error


def invalid(field: str, problem: str) -> InvalidRequest:
    """For a request that cannot even be sent."""
    error = InvalidRequest(f"{field}: {problem}")
    error.status, error.code, error.field = grpc.StatusCode.INVALID_ARGUMENT, "invalid_request", field
    return error


def closed_early(partial: Answer) -> Cancelled:
    error = Cancelled("The call was closed before its answer was complete.")
    error.partial, error.request_id = partial, partial.request_id
    return error
