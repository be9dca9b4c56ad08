"""Real SGLang on the CPU, with Mooncake between prefill and decode."""

from pathlib import Path

from thinkrelay.engines.sglang.http import SglangHttp

_FLAGS = (
    "--host 127.0.0.1 --device cpu --attention-backend torch_native --dtype float32 --context-length 1024 "
    "--max-total-tokens 1536 --disable-overlap-schedule --sleep-on-idle --incremental-streaming-output "
    "--reasoning-parser deepseek-r1 --enable-metrics "
    "--chunked-prefill-size 128"  # A step then takes a second or so, as it does with a large model on a GPU.
)
_ROLE_FLAGS = {
    "prefill": "--disaggregation-mode prefill",
    "decode": "--disaggregation-mode decode --disaggregation-decode-retraction-backup cpu_tensor",
    "plain": "",
}


class Sglang:
    name, scheme, adapter = "sglang", "http", SglangHttp
    block_tokens = 1

    def command(self, folder, role, port):
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        assert not routes, "Mooncake listens on every interface: run this in a network namespace of its own"
        return [
            *("python", "-m", "sglang.launch_server", "--model-path", folder, "--port", port),
            *f"{_FLAGS} {_ROLE_FLAGS[role]}".split(),
        ]

    def environment(self):
        return {
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
            "MC_FORCE_TCP": "1",
            "MOONCAKE_PROTOCOL": "tcp",
        }

    def whole_engine(self, fleet):
        """The URL of an engine that serves a request alone, as neither of SGLang's pair will."""
        fleet.add_engine("plain")
        return fleet.engines["plain"]

    async def usage(self, fleet, role):
        """How many tokens an engine holds for requests, by its own account."""
        async with fleet.http.get(f"{fleet.engines[role]}/v1/loads?include=core") as response:
            return (await response.json())["loads"][0]["num_used_tokens"]
