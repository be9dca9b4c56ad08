"""A client for each API. Answers are kept raw while timing, and read afterwards."""

import json
import time
from dataclasses import dataclass, field

from thinkrelay.proto import api_pb2 as pb

MAX_TOKENS = 20_000


@dataclass
class Stream:
    sent: float = field(default_factory=time.monotonic)
    pieces: list = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def add(self, piece):
        self.pieces.append(piece)
        self.times.append(time.monotonic())

    def events(self):
        if (body := b"".join(self.pieces)).startswith(b"{"):  # It was not streamed.
            return [json.loads(body)]
        lines = body.split(b"\n")
        return [
            json.loads(line[5:]) for line in lines if line.startswith(b"data:") and b"[DONE]" not in line[:13]
        ]


class _Http:
    def body(self, request, model):
        return json.dumps({"model": model, "stream": True, **self.fields(request)}).encode()

    async def stream(self, gateway, body):
        stream, headers = Stream(), {"Content-Type": "application/json"}
        async with gateway.http.post(gateway.url + self.path, data=body, headers=headers) as response:
            async for piece in response.content.iter_any():
                stream.add(piece)
        return stream


class Chat(_Http):
    path = "/v1/chat/completions"

    def fields(self, request):
        return {**request, "max_tokens": MAX_TOKENS}

    def read(self, stream):
        thought = "".join(part.get("reasoning_content") or "" for part in self._parts(stream))
        return thought, "".join(call["function"].get("arguments") or "" for call in self.calls(stream))

    def calls(self, stream):
        return [call for part in self._parts(stream) for call in part.get("tool_calls") or ()]

    def _parts(self, stream):
        choices = (choice for event in stream.events() for choice in event.get("choices", ()))
        return [choice.get("delta") or choice.get("message") or {} for choice in choices]


class Responses(_Http):
    path = "/v1/responses"

    def fields(self, request):
        tools = [{"type": "function", "strict": False, **tool["function"]} for tool in request["tools"]]
        return {"input": request["messages"], "tools": tools, "max_output_tokens": MAX_TOKENS, "store": False}

    def read(self, stream):
        events = stream.events()
        return tuple(
            "".join(event["delta"] for event in events if event["type"] == f"response.{kind}.delta")
            for kind in ("reasoning_text", "function_call_arguments")
        )


class Messages(_Http):
    path = "/v1/messages"

    def fields(self, request):
        functions = [tool["function"] for tool in request["tools"]]
        tools = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in functions
        ]
        return {
            "messages": request["messages"],
            "tools": tools,
            "max_tokens": MAX_TOKENS,
            "thinking": {"type": "adaptive"},
        }

    def read(self, stream):
        deltas = [event["delta"] for event in stream.events() if event["type"] == "content_block_delta"]
        return tuple("".join(delta.get(key, "") for delta in deltas) for key in ("thinking", "partial_json"))


class Grpc:
    def body(self, request, model):
        functions = [tool["function"] for tool in request["tools"]]
        return pb.ChatRequest(
            model=model,
            messages=[
                pb.Message(role=pb.ROLE_USER, content=message["content"]) for message in request["messages"]
            ],
            tools=[
                pb.Tool(
                    name=f["name"], description=f["description"], parameters_json=json.dumps(f["parameters"])
                )
                for f in functions
            ],
            sampling=pb.Sampling(max_tokens=MAX_TOKENS),
        ).SerializeToString()

    async def stream(self, gateway, body):
        stream = Stream()
        async for message in gateway.channel.unary_stream("/thinkrelay.v1.ChatService/Chat")(body):
            stream.add(message)
        return stream

    def read(self, stream):
        events = [event for piece in stream.pieces for event in pb.ChatResponse.FromString(piece).events]
        return "".join(event.reasoning for event in events), "".join(
            event.call_arguments.text for event in events
        )


CHAT = Chat()
APIS = {"Chat Completions": CHAT, "Responses": Responses(), "Messages": Messages(), "gRPC": Grpc()}


def check(api, stream, work):
    thought, arguments = api.read(stream)
    right = thought.strip() == work.thought and arguments and json.loads(arguments) == {"text": work.argument}
    assert right, f"wrong answer: {stream.pieces[:3]!r:.600}"
