"""`thinkrelay replay --send`: picks HTTP or gRPC for a capture's request, by how it first came."""

import asyncio
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict, ParseError

from thinkrelay.client.answers import Collector
from thinkrelay.client.connection import Connection
from thinkrelay.client.errors import from_rpc
from thinkrelay.diagnostics.capture import Capture
from thinkrelay.diagnostics.send_again import Resent, differences, kept_body, send
from thinkrelay.diagnostics.server_access import CannotAsk, base_url, session
from thinkrelay.parsers import Call, Collected
from thinkrelay.proto import api_pb2, api_pb2_grpc


@dataclass(frozen=True)
class Sender:
    url: str
    model: str | None
    api_key: str | None = field(repr=False)
    tls_ca: Path | None
    tls: ssl.SSLContext
    timeout: float

    def report(self, _: Path, capture: Capture) -> dict[str, Any]:
        try:
            if capture.request and capture.request.api == "grpc":
                resent = self._by_grpc(kept_body(capture, self.model), capture.request.choice)
            else:
                resent = asyncio.run(self._by_http(capture))
            changes = differences(capture, resent)
        except CannotAsk as error:
            return {"verdict": "failed", "problem": str(error)}
        return {
            "verdict": "changed" if changes else "same",
            "problem": resent.problem or None,
            "suspicious": capture.suspicions([], resent.answer) if resent.answer else [],
            "changes": changes,
            "request_id": resent.request_id or None,
        }

    async def _by_http(self, capture: Capture) -> Resent:
        async with session(self.api_key, self.tls, self.timeout) as http:
            return await send(http, base_url(self.url), capture, self.model)

    def _by_grpc(self, body: dict[str, Any], index: int) -> Resent:
        url, collector = base_url(self.url), Collector()
        address, tls = f"{url.host_subcomponent}:{url.port}", url.scheme == "https" and (self.tls_ca or True)
        key = [("authorization", f"Bearer {self.api_key}")] if self.api_key else []
        stubs: Any = api_pb2_grpc
        with Connection(grpc, address, None, tls, None).channel as channel:
            try:
                request = ParseDict(body, api_pb2.ChatRequest())
                for response in stubs.ChatServiceStub(channel).Chat(request, self.timeout, key):
                    collector.add(response)
                answer = collector.answer()
                choice = answer.choices[index]
            except (ParseError, IndexError) as error:
                raise CannotAsk(f"its request is no ChatRequest with such a choice: {error}") from None
            except grpc.RpcError as failure:
                refusal = from_rpc(failure)
                problem = f"the request came by gRPC, and at {address} that failed: {refusal}"
                return Resent(refusal.request_id, None, refusal.code, problem)
        calls = [Call("", call.name, call.arguments) for call in choice.tool_calls]
        ending: Any = choice.finish_reason
        return Resent(answer.request_id, Collected(choice.reasoning, choice.content, calls, ending))
