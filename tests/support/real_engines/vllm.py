"""Real vLLM on the CPU, with NIXL between prefill and decode."""

import json
import re

import grpc
from smg_grpc_proto.generated import vllm_engine_pb2 as pb
from smg_grpc_proto.generated import vllm_engine_pb2_grpc as rpc

from support.processes import free_port
from support.real_engines.fleet import LEASE_SECONDS
from thinkrelay.engines.remote import discard, one_token, probe
from thinkrelay.engines.vllm.grpc import VllmGrpc
from thinkrelay.engines.vllm.http import VllmHttp

_FLAGS = (
    "--host 127.0.0.1 --dtype float32 --max-model-len 1024 --max-num-seqs 8 --enforce-eager "
    "--kv-cache-memory-bytes 400000000 --gpu-memory-utilization 0.1"
)
_TRANSPORT_FLAGS = {
    "grpc": "--grpc",
    "http": "--enable-scale-out --reasoning-parser deepseek_r1 --enable-prompt-tokens-details "
    "--enable-server-load-tracking --scheduling-policy priority",
}


def _connector_flags(role):
    if role == "worker":  # It serves whole requests.
        return ()
    connector = {
        "kv_connector": "NixlConnector",
        "kv_role": {"prefill": "kv_producer", "decode": "kv_consumer"}[role],
        "kv_buffer_device": "cpu",
        "kv_connector_extra_config": {"kv_lease_duration": LEASE_SECONDS},
    }
    return "--kv-transfer-config", json.dumps(connector)


class Vllm:
    name = "vllm"
    block_tokens = 128

    def __init__(self, scheme, flags=""):
        """`flags` come last, so they replace those above, which suit the small model."""
        self.scheme, self._flags = scheme, flags
        self.adapter = {"http": VllmHttp, "grpc": VllmGrpc}[scheme]

    def command(self, folder, role, port):
        return [
            *("vllm", "serve", folder, "--port", port, *_connector_flags(role)),
            *f"{_FLAGS} {_TRANSPORT_FLAGS[self.scheme]} {self._flags}".split(),
        ]

    def environment(self):
        return {
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_LOOPBACK_IP": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
            "UCX_NET_DEVICES": "lo",
            "UCX_TLS": "tcp,self",
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "SMG_VLLM_SERVICER_KV_EVENTS": "0",  # or a publisher binds every interface
            "SMG_VLLM_SERVICER_WARMUP": "0",
        }

    def whole_engine(self, fleet):
        """The URL of an engine that serves a request alone, as vLLM's prefill engine will."""
        return fleet.engines["prefill"]

    async def usage(self, fleet, role):
        """The share of an engine's blocks that is taken, by its own account."""
        adapter, url = fleet.adapter(role), fleet.engines[role]
        await adapter.generate(probe([9], one_token()), None, discard)  # it reports only when it takes a step
        await adapter.close()
        if self.scheme == "http":
            async with fleet.http.get(f"{url}/metrics") as response:
                return float(re.search(r"^vllm:kv_cache_usage_perc\S* (\S+)", await response.text(), re.M)[1])
        async with grpc.aio.insecure_channel(url.removeprefix("grpc://")) as channel:
            return (await rpc.VllmEngineStub(channel).GetLoads(pb.GetLoadsRequest())).loads[0].token_usage
