"""An agent's loop that a small model can follow, through real clients at temperature 1."""

import json
from typing import NamedTuple

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI

LEAST_TURNS, LEAST_RESULTS, _MOST_TURNS = 6, 3, 16
TOOL = {
    "type": "function",
    "function": {
        "name": "open_locker",
        "description": "Open a locker, and return the note in it.",
        "parameters": {
            "type": "object",
            "properties": {
                "name": {"type": "string", "description": "The name on the locker"},
                "floor": {"type": "integer", "description": "The floor that it is on"},
            },
            "required": ["name", "floor"],
        },
    },
}
_NAMES = ("Ljubljana", "Þórshöfn", "Ouagadougou", "A Coruña", "Szczecin", "Tegucigalpa")


class Reply(NamedTuple):
    id: str  # This is the router's.
    calls: list[str]  # These are the calls' ids.
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int


async def run_loop(client, user):
    """Each locker's note names the next. Returns the replies. Loops of different users share no turn."""
    replies, results = [], 0

    def next_step():
        return f'open the locker named "{_NAMES[results % len(_NAMES)]}" on floor {results + 2}.'

    client.add_question(f"I am {user}. Follow the notes in the lockers. To begin, {next_step()}")
    while len(replies) < LEAST_TURNS or results < LEAST_RESULTS:
        assert len(replies) < _MOST_TURNS, f"the model made only {results} calls"
        replies.append(reply := await client.ask())
        for call in reply.calls:
            results += 1
            client.add_result(call, json.dumps({"note": f"Now {next_step()}"}, ensure_ascii=False))
        if not reply.calls:
            client.add_question(f"Please {next_step()}")
    return replies


class OpenAiSdk:
    def __init__(self, url, streams=False):
        self._chat = AsyncOpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
        self._streams, self._messages = streams, []

    def add_question(self, text):
        self._messages.append({"role": "user", "content": text})

    def add_result(self, call, text):
        self._messages.append({"role": "tool", "tool_call_id": call, "content": text})

    async def ask(self):
        request = {"model": "m", "messages": self._messages, "tools": [TOOL], "temperature": 1}
        if self._streams:
            async with self._chat.stream(**request, stream_options={"include_usage": True}) as stream:
                answer = await stream.get_final_completion()
        else:
            answer = await self._chat.create(**request)
        self._messages.append(message := answer.choices[0].message)
        usage, calls = answer.usage, [call.id for call in message.tool_calls or ()]
        counts = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
        return Reply(answer.id.removeprefix("chatcmpl-"), calls, *counts)


class LangChain:
    """It parses each call's arguments, and writes them anew for the next turn."""

    def __init__(self, url, streams=False):
        settings = {"streaming": True, "stream_usage": True} if streams else {}
        settings |= {"temperature": 1, "include_response_headers": True}
        self._model = ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="none", **settings).bind_tools(
            [TOOL]
        )
        self._messages = []

    def add_question(self, text):
        self._messages.append(HumanMessage(text))

    def add_result(self, call, text):
        self._messages.append(ToolMessage(text, tool_call_id=call))

    async def ask(self):
        self._messages.append(message := await self._model.ainvoke(self._messages))
        usage = message.usage_metadata
        calls = [call["id"] for call in (*message.tool_calls, *message.invalid_tool_calls)]
        counts = usage["input_tokens"], usage["input_token_details"]["cache_read"], usage["output_tokens"]
        return Reply(message.response_metadata["headers"]["x-request-id"], calls, *counts)
