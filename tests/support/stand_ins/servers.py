"""The gRPC and HTTP servers that stand-ins listen with. `crash` drops every connection at once."""

import contextlib
import functools
import io
import json
import zipfile

import grpc
from aiohttp import web
from smg_grpc_proto.generated import common_pb2

from support.stand_ins.core import Refusal, StandIn, logprobs_of, prompt_logprobs_of, require

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    412: grpc.StatusCode.FAILED_PRECONDITION,
    500: grpc.StatusCode.INTERNAL,
    501: grpc.StatusCode.UNIMPLEMENTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


class GrpcStandIn(StandIn):
    scheme = "grpc"

    async def start(self):
        self._server = grpc.aio.server()
        self.register(self._server)
        self.port = self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        await self._server.start()
        return self

    async def crash(self):
        await self._server.stop(0)

    async def Generate(self, request, context):
        metadata = dict(context.invocation_metadata())
        try:
            async with contextlib.aclosing(self.generate(request, metadata)) as responses:
                async for response in responses:
                    await context.write(response)
        except Refusal as refusal:
            await context.abort(_CODES[refusal.status], str(refusal))


class SmgStandIn(GrpcStandIn):
    """The two servers of smg-grpc-servicer 0.14.1."""

    shares_tokenizer = True

    async def GetTokenizer(self, request, context):
        if not self.shares_tokenizer:
            await context.abort(grpc.StatusCode.INTERNAL, "No tokenizer files found")
        yield common_pb2.GetTokenizerChunk(data=_bundle(self.stage.folder))

    scored = staticmethod(prompt_logprobs_of)

    def chunk(self, seen, token):
        chunk = {"token_ids": [token], "cached_tokens": 0, "prompt_tokens": seen.length}
        if seen.top_logprobs is not None:
            logprob, top = logprobs_of(token, seen.top_logprobs)
            columns = [{"token_ids": [other for other, _ in top], "values": [value for _, value in top]}]
            chunk["output_logprobs"] = {"token_logprobs": [logprob], "top_logprobs": columns if top else []}
        if seen.prompt_logprobs is not None:
            own, tops = zip(*(self.scored(one, seen.prompt_logprobs) for one in seen.prompt[1:]), strict=True)
            columns = [{"token_ids": [one for one, _ in top], "values": [v for _, v in top]} for top in tops]
            values = [{"value": value} for value in own]
            chunk["input_logprobs"] = {"token_logprobs": [{}, *values], "top_logprobs": [{}, *columns]}
        return chunk


@functools.cache
def _bundle(folder):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.write(folder / "tokenizer.json", "tokenizer.json")
    return content.getvalue()


class HttpStandIn(StandIn):
    scheme = "http"
    key = None
    access_log = ()

    async def start(self):
        @web.middleware
        async def errors(request, handler):
            self.access_log += (request.path,)
            try:
                has_key = not self.key or request.headers.get("Authorization") == f"Bearer {self.key}"
                require(has_key or not self.guards(request.path), "Unauthorized", 401)
                return await handler(request)
            except Refusal as refusal:
                return web.json_response(_error(refusal), status=refusal.status)

        app = web.Application(middlewares=[errors], client_max_size=2**30)
        app.add_routes([web.get("/health", self._health), *self.routes()])
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def crash(self):
        if self._runner.server:
            for connection in self._runner.server.connections:
                if connection.transport:
                    connection.transport.abort()
            await self._runner.cleanup()

    async def _health(self, request):
        return web.Response(status=200 if self.healthy else 503)

    async def events(self, request, events):
        """Once a stream has begun, an error is one of its events."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    data = f"data: {json.dumps(event)}\n\n".encode()
                    await response.write(data[:9])  # TCP may cut it anywhere
                    await response.write(data[9:])
        except Refusal as refusal:
            await response.write(f"data: {json.dumps(_error(refusal))}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response


def answer(make):
    """A route from a function of the request's JSON."""

    async def handler(request):
        return web.json_response(make(await request.json() if request.can_read_body else None))

    return handler


def _error(refusal):
    return {"error": {"message": str(refusal), "code": refusal.status}}
