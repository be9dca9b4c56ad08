"""The gRPC API through its generated stubs."""

import asyncio

import grpc
import pytest

from thinkrelay.client.errors import from_rpc
from thinkrelay.proto import api_pb2 as api

HI = [{"role": "ROLE_USER", "content": "Hello"}]


def ask(**fields):
    return api.ChatRequest(**{"messages": HI} | fields)


async def read_all(call):
    return [response async for response in call]


async def failure(call):
    """The error that a call ends in, with its details read."""
    with pytest.raises(grpc.RpcError) as raised:
        await (read_all(call) if hasattr(call, "read") else call)
    return from_rpc(raised.value)


async def for_ever(engine, position):
    await asyncio.Event().wait()


def idle(d):
    return not (d.router.admission.open_requests or any(shim.engine.running for shim in d.shims))
