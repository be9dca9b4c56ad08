"""A new prefill or decode pod is ready only once the other pool has an engine that matches it."""

import asyncio
import sys

import grpc
import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from support.chart import partner_selector, pods, render, selects
from support.processes import free_port

MODEL = {"name": "a", "model": "org/a", "engine": "vllm", "prefill": {}, "decode": {}}


@pytest.mark.parametrize(
    ("change", "still_matches"),
    [
        ({"pools": {"image": "vllm:next"}}, False),
        ({"decode": {"image": "vllm:next"}}, False),
        ({"pools": {"args": ["--kv-cache-dtype=fp8"]}}, False),
        ({"revision": "next"}, False),
        ({"decode": {"replicas": 5, "args": ["--max-num-seqs=64"]}}, True),
    ],
)
def test_a_pod_waits_for_the_other_role_with_its_own_image_model_and_flags(change, still_matches):
    old, new = (render({"models": [model]}, "ai") for model in (MODEL, MODEL | change))
    for pool, partner in (("ai-a-prefill", "ai-a-decode"), ("ai-a-decode", "ai-a-prefill")):
        selector = partner_selector(new, pods(new)[pool])
        assert [name for name, pod in pods(new).items() if selects(selector, pod)] == [partner]
        assert selects(selector, pods(old)[partner]) == still_matches
    assert (pods(old)["ai-a-prefill"] == pods(new)["ai-a-prefill"]) == still_matches


@pytest.mark.parametrize(
    ("pools", "unavailable", "surge"),
    [
        ({}, 1, 0),
        ({"replicas": 1}, 0, 1),
        ({"replicas": 1, "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}, 1, 0),
    ],
)
def test_a_pools_only_engine_stays_until_it_is_replaced_unless_its_user_says(pools, unavailable, surge):
    strategy = render({"models": [MODEL], "pools": pools}, "ai")["Deployment", "ai-a-decode"]["spec"][
        "strategy"
    ]
    assert strategy["rollingUpdate"] == {"maxUnavailable": unavailable, "maxSurge": surge}


async def test_the_probe_passes_only_once_a_partner_serves():
    (shim,) = pods(render({"models": [MODEL]}, "ai"))["ai-a-decode"]["spec"]["containers"]
    _, *script, _, its_port = shim["startupProbe"]["exec"]["command"]
    assert f"--health-port={its_port}" in shim["args"]
    port, server, partner = free_port(), grpc.aio.server(), health.aio.HealthServicer()

    async def passes():
        probe = await asyncio.create_subprocess_exec(sys.executable, *script, "localhost", str(port))
        return await probe.wait() == 0

    assert not await passes()
    health_pb2_grpc.add_HealthServicer_to_server(partner, server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    try:
        await partner.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
        assert not await passes()
        await partner.set("", health_pb2.HealthCheckResponse.SERVING)
        assert await passes()
    finally:
        await server.stop(None)
