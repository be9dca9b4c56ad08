"""`thinkrelay prefill`, `decode` and `worker`."""

import pkgutil
from typing import Any

import click

from thinkrelay.cli import models, process
from thinkrelay.cli.engines import check_engine_flags, engine_options, make_engine
from thinkrelay.cli.help import Server
from thinkrelay.cli.options import (
    PORT,
    link_options,
    link_security,
    model_options,
    option,
    process_options,
    require_authentication,
)
from thinkrelay.cli.setting_types import ModelName
from thinkrelay.relay.addresses import join_address
from thinkrelay.telemetry.environment import tracer_from_environment


def _shim_command(name: str, role_class: str, port: int, summary: str) -> click.Command:
    @click.command(name, cls=Server, help=summary)
    @model_options(required=True)
    @option(
        "--served-model-name",
        type=ModelName(),
        multiple=True,
        help="The only served model that may use this worker. Of several names, the first counts.",
    )
    @option("--port", type=PORT, default=port, help="The port that routers connect to.")
    @option("--health-port", type=PORT, help="Also serve gRPC health here, with no TLS, for probes.")
    @engine_options
    @process_options
    @link_options
    def command(**flags: Any) -> None:
        security = link_security(flags)
        require_authentication(flags, security.authenticates, "--link-secret or mutual TLS")
        check_engine_flags(flags, name)
        for own_port in filter(None, (flags["port"], flags["health_port"])):
            process.require_free_port(flags["host"], own_port)
        process.set_up_logging(flags)
        folder = models.locate(flags["model"], flags["revision"], weights=flags["engine"] == "embedded")
        tokenizer = models.fingerprint(folder)

        from thinkrelay.engines.protocol import EngineError
        from thinkrelay.relay.checkpoint import read_shape
        from thinkrelay.worker.shim import ShimConfig, serve_shim

        config = ShimConfig(
            role=pkgutil.resolve_name(role_class)(),
            tokenizer=tokenizer,
            address=join_address(flags["host"], flags["port"]),
            health_address=flags["health_port"] and join_address(flags["host"], flags["health_port"]),
            shape=read_shape(folder),
            link=security,
            engine_timeout=flags["engine_timeout"],
            drain_timeout=flags["drain_timeout"],
            model_name=next(iter(flags["served_model_name"]), ""),
            tracer=click.get_current_context().with_resource(tracer_from_environment(f"thinkrelay-{name}")),
        )
        try:
            process.run_until_signalled(
                lambda stop: serve_shim(make_engine(flags, config.role.kind, folder), config, stop)
            )
        except EngineError as error:
            raise click.ClickException(str(error)) from None

    return command


prefill = _shim_command(
    "prefill", "thinkrelay.prefill_worker_shim.role:PrefillRole", 8101, "Run a shim beside a prefill engine."
)
decode = _shim_command(
    "decode", "thinkrelay.decode_worker_shim.role:DecodeRole", 8102, "Run a shim beside a decode engine."
)
worker = _shim_command(
    "worker", "thinkrelay.worker.role:PlainRole", 8103, "Run a shim beside an engine that does both."
)
