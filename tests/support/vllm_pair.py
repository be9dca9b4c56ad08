"""Two real vLLM processes on the CPU with NIXL between them, and a model for them to serve."""

import json
import os
import shutil
import signal
from importlib.resources import files
from pathlib import Path

from huggingface_hub import snapshot_download

from support.models import BASE
from support.processes import free_port

LEASE_SECONDS = 900  # longer than the tests, so that blocks which come free were not merely left to expire
END, CLOSER = 2, 4  # token ids
_ENVIRONMENT = {
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "UCX_NET_DEVICES": "lo",
    "UCX_TLS": "tcp,self",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",  # or the first request with logprobs waits for a compiler
    "SMG_VLLM_SERVICER_KV_EVENTS": "0",  # or a publisher binds every interface
    "SMG_VLLM_SERVICER_WARMUP": "0",
}
_TRANSPORT_FLAGS = {
    "grpc": "--grpc",
    "http": "--enable-scale-out --reasoning-parser deepseek_r1 --enable-prompt-tokens-details "
    "--enable-server-load-tracking",
}
_FLAGS = (
    "--host 127.0.0.1 --dtype float32 --max-model-len 1024 --max-num-seqs 8 --enforce-eager "
    "--kv-cache-memory-bytes 400000000 --gpu-memory-utilization 0.1"
)


def thinking_model(folder):
    """SmolLM2 with the demo's template, and two spare tokens renamed as a thought's markers."""
    source = Path(
        snapshot_download(BASE, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"])
    )
    shutil.copy(source / "model.safetensors", folder)
    for name in ("config", "generation_config", "tokenizer", "tokenizer_config"):
        text = (source / f"{name}.json").read_text()
        (folder / f"{name}.json").write_text(
            text.replace("<repo_name>", "<think>").replace("<reponame>", "</think>")
        )
    (folder / "chat_template.jinja").write_text(files("thinkrelay.cli").joinpath("demo.jinja").read_text())
    return folder


def start_engine(processes, stack, folder, scheme, kv_role):
    """Returns its URL."""
    port = free_port()
    connector = {
        "kv_connector": "NixlConnector",
        "kv_role": kv_role,
        "kv_buffer_device": "cpu",
        "kv_connector_extra_config": {"kv_lease_duration": LEASE_SECONDS},
    }
    command = [
        *(Path(os.environ["VLLM_VENV"], "bin/vllm"), "serve", folder, "--port", port),
        *f"{_FLAGS} {_TRANSPORT_FLAGS[scheme]}".split(),
        *("--kv-transfer-config", json.dumps(connector)),
    ]
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VLLM_VENV")}
    environment = inherited | _ENVIRONMENT | {"VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port())}
    engine = processes.spawn(command, env=environment, start_new_session=True)
    stack.callback(os.killpg, engine.pid, signal.SIGKILL)  # its core and its worker are processes too
    return f"{scheme}://127.0.0.1:{port}"
