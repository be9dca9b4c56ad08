"""The router's end of a link, when it reads several frames at once."""

import asyncio
from unittest import mock

from support.deployment import until
from thinkrelay.net.grpc_client import Connection
from thinkrelay.proto import relay_pb2 as wire
from thinkrelay.relay.link import Leg, Link
from thinkrelay.relay.security import LinkSecurity


async def test_a_backlog_reaches_each_leg_in_one_piece_before_its_end_or_a_later_status():
    connection, seen = mock.Mock(), mock.Mock()
    connection.call.return_value.ended = asyncio.Future()
    with mock.patch.object(Connection, "open", return_value=connection):
        link = Link("127.0.0.1:1", LinkSecurity(), seen, "router")
        await until(lambda: connection.call.called)

    def read(*frames):
        seen.reset_mock()
        for frame in frames:
            connection.call.call_args.args[2](wire.LinkResponse(**frame).SerializeToString())
        connection.after_read()
        return seen.mock_calls

    read({"status": {}})
    for on_tokens in (seen.first, seen.second):
        link.start(wire.Start(), Leg(seen.end, seen.fault, on_tokens))
    assert read(
        {"legs": [1, 2], "counts": [1, 2], "tokens": [10, 20, 21]},
        {"legs": [1], "counts": [1], "tokens": [11], "ends": [{"leg": 1}]},
        {"legs": [2], "counts": [1], "tokens": [22]},
        {"status": {"weight_version": "v2"}, "legs": [2], "counts": [1], "tokens": [23]},
    ) == [
        mock.call.first([10, 11]),
        mock.call.second([20, 21, 22]),
        mock.call.end(wire.End(leg=1)),
        mock.call.reported(wire.Status(weight_version="v2")),
        mock.call.second([23]),
    ]
    await link.close()
