"""A Responses answer, streamed and whole."""

import time
from dataclasses import dataclass

from orjson import Fragment, dumps
from pydantic_core import to_json

from thinkrelay.parsers import CallStart, Finish, Reasoning
from thinkrelay.router.api.blocks import BlockStream, Closing, Json, Opener, named_event
from thinkrelay.router.api.fields import explanation
from thinkrelay.router.api.message_parts import seal
from thinkrelay.router.api.responses.custom_input import CustomInput
from thinkrelay.router.api.responses.ids import Place, item_id, new_response_id
from thinkrelay.router.api.responses.tools import Callee, Toolbox
from thinkrelay.router.errors import ApiError, ContextOverflow
from thinkrelay.router.event_stream import Collector, Usage, merged
from thinkrelay.router.generation.generation import Generation


@dataclass(frozen=True)
class _Kind:
    """A kind of output item."""

    type: str
    events: str  # The names of its delta and done events begin with this.
    text_key: str
    part: Json | None = None  # Its text goes here, if not in the item itself.


_REASONING = _Kind("reasoning", "response.reasoning_text", "text", {"type": "reasoning_text"})
_MESSAGE = _Kind("message", "response.output_text", "text", {"type": "output_text", "annotations": []})
_FUNCTION = _Kind("function_call", "response.function_call_arguments", "arguments")
_CUSTOM = _Kind("custom_tool_call", "response.custom_tool_call_input", "input")


class ResponseStream(BlockStream):
    """Keeps the answer's text, which the API sends again when an item and the response end."""

    def __init__(self, id: str, model: str, echo: Json, toolbox: Toolbox, seals_reasoning: bool) -> None:
        super().__init__()
        self.generation: Generation | None = None  # A request that fails early has none.
        self.id, self._callees, self._seals = new_response_id(id), toolbox.callees, seals_reasoning
        # It may be large, and is sent three times. A schema may hold an integer that is too large for orjson.
        self._echo = {name: to_json(value, inf_nan_mode="null") for name, value in echo.items()}
        self._response: Json = {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "store": False,
        }
        self._sequence = -1
        self._text = bytearray()
        self._custom: CustomInput | None = None
        self._left_open = False  # Some item got no `done` event.

    def collect(self, answer: Collector) -> None:
        self.start()
        for event in merged(answer.events(0)):
            self.events(0, [event])
        self.end()

    def snapshot(self) -> Json:
        return self._response | {name: Fragment(text) for name, text in self._echo.items()}

    def say_stored(self, stored: bool) -> None:
        self._response["store"] = stored

    def last_again(self) -> bytes:
        """The last event once more, for when the response has changed before that event was sent."""
        self._sequence -= 1
        return self._status(self._response["status"])

    def ping(self) -> bytes:
        """Send a real event, since Codex's idle timer does not see comments."""
        return self._piece("") if self.in_block else self._status("in_progress")

    def _started(self) -> bytes:
        return self._status("created") + self._status("in_progress")

    def _opened(self, opener: Opener) -> bytes:
        self._kind, fields = self._describe(opener)
        kind, id = self._kind, item_id(self._kind.type, Place(self.id, "output", self.index))
        self._fields = {"id": id, "type": kind.type, **fields}
        self._custom = CustomInput() if kind is _CUSTOM else None
        self._place: Json = {"item_id": id, "output_index": self.index}
        if kind.part:
            self._place["content_index"] = 0
        self._text_place = self._place | {"logprobs": []} if kind is _MESSAGE else self._place
        envelope = named_event(f"{kind.events}.delta", **self._text_place).removesuffix(b"}\n\n")
        self._delta = envelope + b',"delta":%b,"sequence_number":%d}\n\n'

        empty: Json = {"content": []} if kind.part else {kind.text_key: ""}
        item = self._fields | empty | {"status": "in_progress"}
        data = self._event("response.output_item.added", output_index=self.index, item=item)
        if kind.part:
            data += self._event("response.content_part.added", **self._place, part=kind.part | {"text": ""})
        return data

    def _grown(self, text: str) -> bytes:
        if self._custom and not (text := self._custom.feed(text)):
            return b""
        return self._piece(text)

    def _piece(self, text: str) -> bytes:
        self._text += text.encode()
        self._sequence += 1
        return self._delta % (dumps(text), self._sequence)

    def _closed(self, closing: Closing) -> bytes:
        rest = self._custom.finish() if self._custom else ""
        data, kind = self._piece(rest) if rest else b"", self._kind
        intact_input = closing is Closing.BROKEN and self._custom is not None and self._custom.intact
        complete = closing is Closing.WHOLE or intact_input
        text, item = self._take_item(complete)
        if kind is _CUSTOM and not complete:
            # Half of a free text looks whole, and Codex runs any item that is done, whatever its status.
            self._left_open = True
            return data
        if complete or kind.part:
            data += self._event(f"{kind.events}.done", **self._text_place, **{kind.text_key: text})
        if kind.part:
            data += self._event("response.content_part.done", **self._place, part=item["content"][0])
        return data + self._event("response.output_item.done", output_index=self.index, item=item)

    def _ended(self, finish: Finish) -> bytes:
        if finish.reason != "length" and not self._left_open:
            return self._last("completed", completed_at=int(time.time()))
        return self._last("incomplete", incomplete_details={"reason": "max_output_tokens"})

    def _failed(self, error: ApiError, in_block: bool) -> bytes:
        if in_block:
            self._take_item(complete=False)
        # Clients act on the API's few codes, so the router's own goes into `type`.
        code = {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(error.status, "server_error")
        code = "invalid_prompt" if error.would_repeat else code  # Codex retries a `server_error`.
        code = error.code if isinstance(error, ContextOverflow) else code
        return self._last("failed", error={"code": code, "message": error.message, "type": error.code})

    def _describe(self, opener: Opener) -> tuple[_Kind, Json]:
        if isinstance(opener, Reasoning):
            return _REASONING, {"summary": []}
        if not isinstance(opener, CallStart):
            return _MESSAGE, {"role": "assistant"}
        callee = self._callees.get(opener.name) or Callee(opener.name)
        fields = {"call_id": opener.id, "name": callee.name}
        if callee.namespace:
            fields["namespace"] = callee.namespace
        return _CUSTOM if callee.custom else _FUNCTION, fields

    def _take_item(self, complete: bool) -> tuple[str, Json]:
        kind, text = self._kind, self._text.decode()
        self._text.clear()
        filled: Json = {"content": [kind.part | {"text": text}]} if kind.part else {kind.text_key: text}
        item = self._fields | filled | {"status": "completed" if complete else "incomplete"}
        if kind is _REASONING and self._seals:
            item["encrypted_content"] = seal(text)
        self._response["output"].append(item)
        return text, item

    def _last(self, status: str, **fields: object) -> bytes:
        self._response |= {"status": status, **fields}
        if self.generation:
            self._response |= {"usage": _usage(self.generation.usage), **explanation(self.generation)}
        return self._status(status)

    def _status(self, name: str) -> bytes:
        return self._event(f"response.{name}", response=self.snapshot())

    def _event(self, kind: str, **fields: object) -> bytes:
        self._sequence += 1
        return named_event(kind, **fields, sequence_number=self._sequence)


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
