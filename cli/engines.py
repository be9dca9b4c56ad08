"""From the `--engine` flags to an adapter."""

import pkgutil
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from thinkrelay.cli.options import SECONDS, option, options, require_authentication, secret_option
from thinkrelay.cli.setting_types import EngineUrl, Port
from thinkrelay.relay.addresses import is_loopback

if TYPE_CHECKING:
    from thinkrelay.engines.protocol import Engine
    from thinkrelay.engines.remote import Target
    from thinkrelay.proto.relay_pb2 import Role

# By engine, and then by the scheme of its URL.
_ADAPTERS = {
    "vllm": {"http": "vllm.http:VllmHttp", "grpc": "vllm.grpc:VllmGrpc"},
    "sglang": {"http": "sglang.http:SglangHttp", "grpc": "sglang.scheduler:SglangScheduler"},
    "trtllm": {"grpc": "trtllm.openengine:TrtllmOpenEngine"},
}
REMOTE_ENGINES = tuple(_ADAPTERS)

engine_key_option = secret_option("--engine-key", help="The --api-key of an engine at an http:// URL.")
engine_options = options(
    option(
        "--engine",
        type=click.Choice(["embedded", *_ADAPTERS]),
        default="embedded",
        help="The engine beside this shim; trtllm is experimental.",
    ),
    option(
        "--engine-url",
        type=EngineUrl(),
        help="The engine's http://HOST:PORT or grpc://HOST:PORT.",
    ),
    engine_key_option,
    option(
        "--engine-timeout",
        type=SECONDS,
        default=10,
        help="How long an engine may be silent before it counts as hung.",
    ),
    option(
        "--advertise-host", metavar="HOST", help="Where decode workers reach this prefill worker's KV blocks."
    ),
    option(
        "--kv-port",
        type=Port(0, 65535),
        default=0,
        help="Where embedded prefill serves its caches. 0 is any free port.",
    ),
    option(
        "--kv-lease",
        type=SECONDS,
        default=30,
        help="How long prefill keeps a hand-off's blocks. It must not exceed the engine's own setting.",
    ),
    option(
        "--dtype",
        type=click.Choice(["auto", "float32", "bfloat16", "float16"]),
        default="auto",
        help="The embedded engine's type. Auto is float32 on a CPU with room, or else the checkpoint's.",
    ),
    option(
        "--device",
        type=str.lower,
        metavar="DEVICE",
        default="auto",
        help="The embedded engine's device: auto, cpu, cuda or cuda:N.",
    ),
)


def check_engine_flags(flags: dict[str, Any], role_name: str) -> None:
    url = flags["engine_url"]
    if flags["engine"] == "embedded":
        if url:
            raise click.UsageError("--engine-url needs --engine to say which engine is there")
        if role_name == "prefill":  # its KV transfer has a port of its own, outside the links' TLS
            require_authentication(flags, bool(flags["link_secret"]), "--link-secret")
    else:
        check_engine_url(flags["engine"], url or "", flags["engine_key"])


def check_engine_url(name: str, url: str, key: str | None) -> None:
    if _scheme(url) not in (schemes := _ADAPTERS[name]):
        forms = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
        raise click.UsageError(f"--engine {name} needs --engine-url {forms}")
    if key and _scheme(url) != "http":
        raise click.UsageError("--engine-key needs an http:// engine, since no engine checks a key over gRPC")


def make_engine(flags: dict[str, Any], role: "Role", folder: Path) -> "Engine":
    """Call this on the event loop."""
    if flags["engine"] == "embedded":
        from thinkrelay.engines.embedded import EmbeddedEngine

        return EmbeddedEngine(
            folder,
            role,
            host=flags["host"],
            advertise_host=_advertised_host(flags),
            kv_port=flags["kv_port"],
            secret=flags["link_secret"],
            dtype=flags["dtype"],
            device=flags["device"],
            lease_seconds=flags["kv_lease"],
        )
    from thinkrelay.engines.remote import Target

    host = _advertised_host(flags)
    target = Target(flags["engine_url"], role, folder, host, flags["kv_lease"], flags["engine_key"])
    return remote_engine(flags["engine"], target)


def remote_engine(name: str, target: "Target") -> "Engine":
    """Call this on the event loop."""
    try:
        adapter_class = pkgutil.resolve_name(f"thinkrelay.engines.{_ADAPTERS[name][_scheme(target.url)]}")
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}: install thinkrelay with its `{name}` extra") from None
    engine: Engine = adapter_class(target)
    return engine


def _scheme(url: str) -> str:
    """Empty unless the URL has a host and a port."""
    try:
        parts = urlsplit(url)
        return parts.scheme if parts.hostname and parts.port else ""
    except ValueError:
        return ""


def _advertised_host(flags: dict[str, Any]) -> str:
    """The engine's own host, unless that is loopback: then it is on this machine, wherever the shim is."""
    engine_host = urlsplit(flags["engine_url"] or "").hostname
    if flags["advertise_host"] or (engine_host and not is_loopback(engine_host)):
        return str(flags["advertise_host"] or engine_host)
    return socket.gethostname() if flags["host"] in ("0.0.0.0", "::") else str(flags["host"])
