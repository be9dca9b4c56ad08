"""Why a request failed, in terms that every API can put in its own shape."""

from collections.abc import Mapping
from typing import Any

# These have a 5xx status, yet sending the request again would only repeat them, at a whole generation's cost.
_WOULD_REPEAT = {"constraint_unmet", "request_crashes_workers", "worker_mismatch"}


class ApiError(Exception):
    """`status` is the HTTP status, `code` a stable word for programs, and `field` the part at fault."""

    def __init__(
        self, status: int, code: str, message: str, field: str | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.field, self.retry_after = field, retry_after

    @property
    def would_repeat(self) -> bool:
        """Whether clients must be told not to retry, as they do by default after a server's error."""
        return self.code in _WOULD_REPEAT

    def detached(self) -> "ApiError":
        """This error without its traceback and its context, which hold the memory of the work that failed."""
        self.__traceback__ = self.__context__ = None
        return self

    def __reduce__(self) -> tuple[object, ...]:
        """Errors come back from helpers, and each subclass has a constructor of its own."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class ContextOverflow(ApiError):
    """Clients recognise this by its wording, so each API words it again from the two numbers."""

    extras: Any = None  # An API that tells of an overflow inside a stream finds its `Prepared.extras` here.

    def __init__(self, tokens: int, limit: int) -> None:
        message = (
            f"This model's maximum context length is {limit} tokens. However, your messages resulted in "
            f"{tokens} tokens, which leaves no room for an answer. Please reduce the length of the messages."
        )
        super().__init__(400, "context_length_exceeded", message, "messages")
        self.tokens, self.limit = tokens, limit


def invalid(field: str | None, problem: str) -> ApiError:
    return ApiError(400, "invalid_request", f"{field}: {problem}" if field else problem, field)


def unhonoured(problems: Mapping[str, str]) -> ApiError:
    """One refusal that names every field, so that a client can mend them all at once."""
    message = "; ".join(f"{field}: {problem}" for field, problem in problems.items())
    return ApiError(400, "invalid_request", message, next(iter(problems)))


def unavailable(code: str, message: str) -> ApiError:
    return ApiError(503, code, message, retry_after=1)


def too_many(message: str) -> ApiError:
    return ApiError(429, "too_many_requests", message, retry_after=1)


def behind(problem: str) -> ApiError:
    return too_many(f"The router is overloaded: {problem}.")


def internal() -> ApiError:
    return ApiError(500, "internal_error", "The router failed on this request. Its log has the cause.")
