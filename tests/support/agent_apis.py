"""Responses and Messages on the wire: every answer is checked against the SDKs' types and the API's order."""

import asyncio
import json
import re
from functools import cache

from pydantic import TypeAdapter

from support.deployment import HELLO, MODEL

_PART = r"content_part.added (?:{0}.delta )+{0}.done content_part.done "
_CALL = r"(?:{0}.delta )*(?:{0}.done )?"
_ITEM = "|".join(
    [
        *map(_PART.format, ["reasoning_text", "output_text"]),
        *map(_CALL.format, ["function_call_arguments", "custom_tool_call_input"]),
    ]
)
RESPONSES_ORDER = re.compile(
    rf"created (?:in_progress |output_item.added (?:{_ITEM})output_item.done "
    r"|output_item.added (?:custom_tool_call_input.delta )*)*"
    r"(?:completed|incomplete|(?:output_item.added (?:content_part.added )?(?:\w+.delta )*)?failed)"
)
_BLOCK = r"content_block_start (?:content_block_delta )*"
_MAYBE_OPEN = rf"(?:{_BLOCK}(?:content_block_stop )?)*"
MESSAGES_ORDER = re.compile(rf"message_start {_MAYBE_OPEN}(?:message_delta message_stop|error)")


@cache
def _validator(kind):
    return TypeAdapter(kind).validate_python


def called(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def write_all_but_the_end(d, output):
    """The engine holds its last ten tokens until the event that this returns is set."""
    released, held_from = asyncio.Event(), len(d.encode(output)) - 10

    async def hold(engine, position):
        if position >= held_from:
            await asyncio.wait_for(released.wait(), 60)

    d.write(output, before_step=hold)
    return released


def last_prompt(d):
    return d.model.decode(d.script.decodes[-1].prompt)


async def post(d, path, **body):
    """The status, and the body or the list of its named events."""
    async with d.http.post(d.url + path, json={"model": MODEL, **body}) as response:
        if response.content_type != "text/event-stream":
            return response.status, await response.json()
        events = []
        for block in (await response.text()).split("\n\n")[:-1]:
            name, data = block.split("\n")
            events.append(json.loads(data.removeprefix("data: ")))
            assert name == f"event: {events[-1]['type']}"
        return response.status, events


async def respond(d, **body):
    """The final response object."""
    from openai.types.responses import Response, ResponseStreamEvent

    status, answer = await post(d, "/v1/responses", **{"input": "Hello", **body})
    assert status == 200, answer
    if not body.get("stream"):
        _validator(Response)(answer, strict=True)
        return answer
    assert RESPONSES_ORDER.fullmatch(" ".join(event["type"].removeprefix("response.") for event in answer))
    assert [event["sequence_number"] for event in answer] == list(range(len(answer)))
    final = answer[-1]["response"]
    written = [""] * len(final["output"])
    for event in answer:
        _validator(ResponseStreamEvent)(event, strict=True)
        if "output_index" in event:
            item = final["output"][event["output_index"]]
            assert (event.get("item_id") or event["item"]["id"]) == item["id"]
            assert event["type"] != "response.output_item.done" or event["item"] == item
            written[event["output_index"]] += event.get("delta", "")
    for index, item in enumerate(final["output"]):
        done = [e["type"] for e in answer if e.get("output_index") == index and e["type"].endswith(".done")]
        assert len(done) >= 2 or item["status"] == "incomplete"
    assert written == [item_text(item) for item in final["output"]]
    return final


def item_text(item):
    return item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))


async def message_events(d, **body):
    from anthropic.types import ErrorResponse, RawMessageStreamEvent

    status, events = await post(d, "/v1/messages", **{"messages": HELLO, "stream": True, **body})
    assert status == 200, events
    spoken = [event for event in events if event["type"] != "ping"]
    assert MESSAGES_ORDER.fullmatch(" ".join(event["type"] for event in spoken))
    opened = {event["index"]: event["content_block"]["type"] for event in spoken if "content_block" in event}
    closed = {event["index"] for event in spoken if event["type"] == "content_block_stop"}
    if spoken[-1]["type"] != "error" and (left_open := {opened[index] for index in opened.keys() - closed}):
        assert left_open == {"tool_use"} and spoken[-2]["delta"]["stop_reason"] != "tool_use"
    for event in spoken:
        _validator(ErrorResponse if event["type"] == "error" else RawMessageStreamEvent)(event, strict=True)
    return events
