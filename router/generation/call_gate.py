"""Holds back whatever would tell a client to run a call, until that call has passed its check."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence

from thinkrelay.parsers import Arguments, Call, CallEnd, Collected, Content, Finish, Reasoning
from thinkrelay.parsers.demands import is_json
from thinkrelay.router.errors import ApiError
from thinkrelay.router.event_stream import AnswerEvent, BrokenCallEnd, Logprob
from thinkrelay.router.generation.answer_check import AnswerCheck


class CallGate:
    """Some clients run a call when it ends, some when the next begins, and some once its arguments parse.

    So a strict tool's arguments pass but for their last brace, and all from there on waits. If the answer
    goes on, that call is checked meanwhile. Anything else waits for `open`, and so does the `Finish`.
    """

    def __init__(
        self, check: AnswerCheck, calls: Sequence[Call], send: Callable[[Sequence[AnswerEvent]], None]
    ) -> None:
        """`calls` is the choice's growing list. A call has its arguments there once it is over."""
        self._answer_check, self._calls, self._send = check, calls, send
        self._strict_tools = {tool.name for tool in check.spec.callable_tools if tool.strict}
        self._holds_every_call = False  # The answer has lost its grammar, and may yet fail as a whole.
        self._waiting: deque[AnswerEvent] = deque()
        self._guarded: int | None = None  # This call has begun to pass, and has not been checked.
        self._passed = -1  # The calls up to this one need no more checking.
        self._brace = ""  # The guarded call's arguments so far end in this.
        self._check: asyncio.Task[None] | None = None  # One that has failed stays, and keeps the gate shut.

    def write(self, events: Sequence[AnswerEvent]) -> None:
        if len(events) == 1 and type(events[0]) in (Reasoning, Content) and self._guarded is None:
            self._send(events)
            return
        self._waiting += events
        self._send(self._take_free())
        self._check_early()

    def hold_every_call(self) -> None:
        self._holds_every_call = True
        self._cancel_check()

    def open(self) -> None:
        """Send all that waits, since the whole answer has passed its check."""
        self._cancel_check()
        events = self._take_free()
        while self._guarded is not None:
            events += self._take_end_of_call() + self._take_free()
        self._send([*events, *self._waiting])
        self.clear()

    def clear(self) -> None:
        self._cancel_check()
        self._waiting.clear()
        self._guarded, self._passed, self._brace = None, -1, ""

    def _take_free(self) -> list[AnswerEvent]:
        """Take the waiting events up to the `Finish`, or to the end of a guarded call."""
        free: list[AnswerEvent] = []
        while self._waiting:
            event = self._waiting[0]
            if (
                self._guarded is None
                and isinstance(event, (Arguments, CallEnd))
                and self._guards(event.index)
            ):
                self._guarded = event.index
            if type(event) is Arguments and event.index == self._guarded:
                text, self._brace = _split_off_brace(self._brace + event.text)
                free += [Arguments(event.index, text)] if text else []
            elif type(event) is Finish or (self._guarded is not None and type(event) is not Logprob):
                break
            else:
                free.append(event)
            self._waiting.popleft()
        return free

    def _guards(self, index: int) -> bool:
        return index > self._passed and (
            self._holds_every_call or self._calls[index].name in self._strict_tools
        )

    def _take_end_of_call(self) -> list[AnswerEvent]:
        """Take the guarded call's last brace, unless the call was cut and that would make it look whole."""
        assert self._guarded is not None
        index, brace, self._guarded, self._brace = self._guarded, self._brace, None, ""
        self._passed = index
        ended = isinstance(self._waiting[0], CallEnd | BrokenCallEnd)
        if brace and (ended or not is_json(self._calls[index].arguments)):
            return [Arguments(index, brace)]
        return []

    def _check_early(self) -> None:
        if self._check or self._holds_every_call or len(self._waiting) < 2:
            return
        first, last = self._waiting[0], self._waiting[-1]
        if type(first) is CallEnd and not isinstance(last, Finish | Logprob):
            self._check = asyncio.create_task(self._let_pass(self._calls[first.index]))

    async def _let_pass(self, call: Call) -> None:
        try:
            found = await self._answer_check.strict_breaches(Collected(calls=[call]))
        except ApiError:  # No helper was to be had, so the call waits for the check of the whole answer.
            return
        if not found:
            self._check = None
            self._send(self._take_end_of_call() + self._take_free())
            self._check_early()

    def _cancel_check(self) -> None:
        if self._check:
            self._check.cancel()
        self._check = None


def _split_off_brace(text: str) -> tuple[str, str]:
    """Divide the text before its last character, if that is a closing brace. Whitespace does not count."""
    stripped = text.rstrip()
    cut = len(stripped) - 1 if stripped.endswith("}") else len(text)
    return text[:cut], text[cut:]
