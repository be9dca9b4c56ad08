"""Outcomes that hang on a race, which only a scripted peer loses every time."""

import asyncio

import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame, RstStreamFrame, SettingsFrame
from smg_grpc_proto.generated import vllm_engine_pb2 as pb

from thinkrelay.engines.protocol import EngineError
from thinkrelay.engines.transport.grpc import GrpcTransport
from thinkrelay.proto import relay_pb2 as wire


@pytest.mark.parametrize(
    ("last_words", "outcome"),
    [
        (GoAwayFrame(0, last_stream_id=0), wire.OUTCOME_REFUSED),
        (RstStreamFrame(1, ErrorCodes.REFUSED_STREAM), wire.OUTCOME_REFUSED),
        (GoAwayFrame(0, last_stream_id=1), wire.OUTCOME_CRASHED),
        (RstStreamFrame(1, ErrorCodes.INTERNAL_ERROR), wire.OUTCOME_CRASHED),
    ],
)
async def test_a_call_that_a_stopping_engine_never_began_is_no_crash(last_words, outcome):
    async def stop(reader, writer):
        server.close()
        writer.write(SettingsFrame(0).serialize())
        await reader.readuntil(b"the request")
        writer.write(last_words.serialize())
        writer.close()

    server = await asyncio.start_server(stop, "127.0.0.1", 0)
    url = f"grpc://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    transport = GrpcTransport("engine", url, pb.DESCRIPTOR.services_by_name["VllmEngine"], "")
    with pytest.raises(EngineError) as raised:
        await transport.generate(b"the request", {}, pytest.fail, pytest.fail)
    await transport.close()
    assert raised.value.outcome == outcome
