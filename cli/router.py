"""`thinkrelay router`."""

import asyncio
import dataclasses
import os
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from thinkrelay.cli import capture_flags, process
from thinkrelay.cli.help import Server
from thinkrelay.cli.options import (
    FILE,
    PORT,
    SECONDS,
    SIZE,
    check_certificate,
    link_options,
    link_security,
    model_options,
    option,
    process_options,
    prompt_options,
    require_authentication,
    secret_option,
)
from thinkrelay.cli.served_models import load_served_models, model_flags, models_file
from thinkrelay.cli.setting_types import Address, ImageHost, ModelName, Origin
from thinkrelay.cli.store_flags import store_config, store_options
from thinkrelay.router.admission.tenants import Tenant
from thinkrelay.router.limits import Limits
from thinkrelay.telemetry.environment import tracer_from_environment


def _limit(flag: str, summary: str) -> Callable[[Any], Any]:
    """A flag for the field of `Limits` that has its name. The name also says what it measures."""
    name = flag.removeprefix("--").removeprefix("max-").replace("-", "_")
    kind = SIZE if flag.endswith("-bytes") else click.IntRange(1) if flag.startswith("--max-") else SECONDS
    count = "N" if type(kind) is click.IntRange else None
    return option(flag, name, type=kind, metavar=count, default=getattr(Limits, name), help=summary)


@click.command(cls=Server)
@option("--config", type=FILE, help="A TOML file of models and their workers.")
@model_options()
@option(
    "--served-model-name",
    type=ModelName(),
    multiple=True,
    help="What clients call the model. Repeatable.  [default: --model]",
)
@option("--port", type=PORT, default=8000, help="The port of the HTTP APIs.")
@option("--grpc-port", type=PORT, help="The port of the gRPC API.  [default: none]")
@option("--metrics-port", type=PORT, help="A port that serves all metrics with no key.  [default: none]")
@option(
    "--prefill", type=Address(), multiple=True, help="A prefill shim, or a DNS name for several. Repeatable."
)
@option("--decode", type=Address(), multiple=True, help="The same for decode shims.")
@option("--worker", type=Address(), multiple=True, help="The same for shims of engines that do both.")
@option(
    "--routing",
    type=click.Choice(["cost", "round-robin"]),
    default="cost",
    help="How a prompt's worker is chosen.",
)
@option(
    "--skip-prefill-below",
    type=click.IntRange(0),
    default=0,
    metavar="TOKENS",
    help="A prompt with fewer uncached tokens goes straight to a decode worker, if its engine allows.",
)
@option("--dns-interval", type=SECONDS, default=5, help="The time between look-ups of workers' names.")
@prompt_options
@option(
    "--reasoning-field",
    type=click.Choice(["reasoning_content", "reasoning"]),
    default="reasoning_content",
    metavar="[reasoning_content|reasoning]",
    help="Where Chat Completions puts a thought.",
)
@option(
    "--default-chat-template-kwargs", metavar="JSON", help="Template variables that a request may override."
)
@option(
    "--strict-fields", is_flag=True, help="Refuse a request with an unknown field, instead of ignoring it."
)
@option(
    "--cors-origin", type=Origin(), multiple=True, help="An origin whose pages may call the APIs. Repeatable."
)
@option(
    "--image-host",
    type=ImageHost(),
    multiple=True,
    help="A host that images are fetched from, by HTTPS. Repeatable.",
)
@option(
    "--note-unseen-images",
    is_flag=True,
    help="Put a note for a user's image that the model cannot see, instead of a 400.",
)
@process_options
@secret_option("--api-key", multiple=True, help="A key that clients may use. Repeatable.")
@option("--tenants", type=FILE, protects=True, help="A TOML file of named keys and their limits.")
@option(
    "--separate-caches/--no-separate-caches",
    default=None,
    help="Keep tenants' prefix caches apart, with a cache salt.  [default: if --tenants has several]",
)
@option(
    "--usage-log",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Append a line of JSON here for each request, for billing.",
)
@option(
    "--rollouts",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Record every turn's tokens and logprobs here, for training. They hold users' text.",
)
@secret_option("--admin-key", help="The key of the admin API, which is off without it.")
@option("--tls-cert", type=FILE, help="A certificate, for TLS to clients.")
@option("--tls-key", type=FILE, help="The private key of --tls-cert.")
@link_options
@option("--link-server-name", metavar="NAME", help="What shims' certificates name, if not their address.")
@capture_flags.capture_options
@store_options
@_limit("--max-body-bytes", "The largest body. A larger one gets a 413.")
@_limit("--max-choices", "The largest n, times the prompts of a batch.")
@_limit("--max-open-requests", "The most requests at once. Further ones get a 429.")
@_limit("--max-open-bytes", "The room for open requests' bodies and images. Further requests get a 429.")
@_limit(
    "--max-answer-bytes",
    "The room for answers that are held in memory. Past it, the largest ends with a 413.",
)
@_limit("--max-helper-bytes", "The memory that preparing a request may take, besides four times its size.")
@_limit("--max-images", "The most images in a request.")
@_limit("--max-image-bytes", "The largest file of an image.")
@_limit("--max-image-pixels", "The most pixels in an image.")
@_limit("--image-timeout", "The time for fetching a request's images.")
@_limit("--queue-timeout", "The longest wait for a worker or a helper, before a 503.")
@_limit("--compile-timeout", "The CPU time for compiling a request's grammar.")
@_limit("--first-token-timeout", "The longest wait for a first token, before a retry.")
@_limit("--token-timeout", "The longest wait for a later token, before the stream moves.")
@_limit("--reader-timeout", "How long a client may stall, sending or reading, before it is dropped.")
def router(**flags: Any) -> None:
    """Serve the APIs from a fleet of workers."""
    wanted = model_flags(flags)
    _check(flags)
    tenants = _tenants(flags)
    link, response_store = link_security(flags), store_config(flags)
    process.set_up_logging(flags)
    served = load_served_models(wanted)

    from thinkrelay.cli.tenants import tenants_file
    from thinkrelay.model.memory import release_large_blocks_at_once
    from thinkrelay.router.api.services import ApiOptions
    from thinkrelay.router.prepare.image_fetch import ImageOptions
    from thinkrelay.router.records.captures import CaptureConfig
    from thinkrelay.router.server import RouterConfig, helpers_for, running_router

    release_large_blocks_at_once()
    helpers = helpers_for(served)
    helpers.start()  # This forks, so it comes after the imports and before gRPC or the tracer have threads.

    captures = CaptureConfig(flags["capture"], flags["capture_keep"], flags["capture_max_bytes"])
    config = RouterConfig(
        tracer=click.get_current_context().with_resource(tracer_from_environment("thinkrelay-router")),
        models=served,
        models_file=models_file(flags, wanted, served) if flags["config"] else None,
        host=flags["host"],
        port=flags["port"],
        grpc_port=flags["grpc_port"],
        metrics_port=flags["metrics_port"],
        allow_unauthenticated=flags["allow_unauthenticated"],
        drain_timeout=flags["drain_timeout"],
        tls=(flags["tls_cert"], flags["tls_key"]) if flags["tls_cert"] else None,
        api_keys=flags["api_key"],
        tenants=tenants,
        tenants_file=flags["tenants"]
        and tenants_file(flags["tenants"], flags["api_key"], flags["admin_key"]),
        separate_caches=flags["separate_caches"],
        admin_key=flags["admin_key"],
        captures=captures if flags["capture"] else None,
        usage_log=flags["usage_log"],
        rollouts=flags["rollouts"],
        inspector=bool(flags["inspector"]),
        keeps_requests=flags["capture_requests"],
        link=link,
        response_store=response_store,
        turn_memory=flags["turn_memory"],
        limits=Limits(**{field.name: flags[field.name] for field in dataclasses.fields(Limits)}),
        api=ApiOptions(flags["reasoning_field"], flags["cors_origin"]),
        images=ImageOptions(flags["image_host"], flags["note_unseen_images"]),
        strict_fields=flags["strict_fields"],
    )

    async def serve(stop: asyncio.Event) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, config.reloader.reload_now)
        async with running_router(config, helpers):
            await stop.wait()

    process.run_until_signalled(serve)


def _tenants(flags: dict[str, Any]) -> tuple[Tenant, ...]:
    if not flags["tenants"]:
        return ()
    from thinkrelay.cli.tenants import read_tenants

    return read_tenants(flags["tenants"], flags["api_key"], flags["admin_key"])


def _check(flags: dict[str, Any]) -> None:
    if flags["admin_key"] in flags["api_key"]:
        raise click.UsageError("--admin-key must differ from every --api-key")
    if flags["separate_caches"] and not (flags["api_key"] or flags["tenants"]):
        raise click.UsageError("--separate-caches tells clients apart by key: set --api-key or --tenants")
    if bool(flags["tls_cert"]) != bool(flags["tls_key"]):
        raise click.UsageError("TLS needs both --tls-cert and --tls-key")
    if flags["tls_cert"]:
        check_certificate("--tls-cert and --tls-key", flags["tls_cert"], flags["tls_key"])
    ports = list(filter(None, (flags["port"], flags["grpc_port"], flags["metrics_port"])))
    if len(set(ports)) < len(ports):
        raise click.UsageError("--metrics-port, --port and --grpc-port must differ")
    capture_flags.check(flags)
    if flags["usage_log"]:
        _check_usage_log(flags["usage_log"])
    if flags["rollouts"]:
        _check_rollouts(flags["rollouts"])
    require_authentication(flags, bool(flags["api_key"] or flags["tenants"]), "--api-key")
    for port in ports:
        process.require_free_port(flags["host"], port)


def _check_usage_log(file: Path) -> None:
    from thinkrelay.router.records.usage_log import open_for_appending

    try:
        os.close(open_for_appending(file))
    except OSError as error:
        raise click.UsageError(f"--usage-log: cannot write to {file}: {error.strerror}") from None


def _check_rollouts(folder: Path) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise click.UsageError(f"--rollouts: cannot write in {folder}: {error.strerror}") from None
