"""`thinkrelay serve`. It takes the router's own flags, so a flag added there works here too."""

import signal
from collections.abc import Iterable
from typing import Any

import click

from thinkrelay.cli.capture_flags import local_inspector
from thinkrelay.cli.help import Server
from thinkrelay.cli.options import model_options, require_authentication
from thinkrelay.cli.router import router
from thinkrelay.cli.shims import decode

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"  # It is quick on a CPU, and was trained to call tools.

_SET_BY_SERVE = (
    "--config",
    "--model",
    "--revision",
    "--prefill",
    "--decode",
    "--worker",
    "--routing",
    "--dns-interval",
    "--link-",
)
_ROUTER_FLAGS = [flag for flag in router.params if not flag.opts[0].startswith(_SET_BY_SERVE)]
ENGINE_FLAGS = [flag for flag in decode.params if flag.name in ("dtype", "device")]
_LOG_FLAGS = [flag for flag in router.params if flag.opts[0].startswith("--log-")]


@click.command(cls=Server, short_help="Serve a model on this machine, with the embedded engine.")
@model_options(default=DEFAULT_MODEL)
def serve(**flags: Any) -> None:
    """Serve a model on this machine: a router and both shims, with the embedded engine."""
    from thinkrelay.cli.serve_fleet import local_fleet

    require_authentication(flags, bool(flags["api_key"] or flags["tenants"]), "--api-key")
    inspector_flags, page = local_inspector(flags)
    router_flags = [*given(_ROUTER_FLAGS), *inspector_flags]
    engine = {name: flags[name] for name in ("revision", "dtype", "device")}
    model, tls = flags["model"], bool(flags["tls_cert"])
    with local_fleet(
        model, flags["host"], flags["port"], router_flags, given(_LOG_FLAGS), tls, **engine
    ) as fleet:
        signal.signal(signal.SIGHUP, lambda *_: fleet.children["router"].reload())
        try:
            click.echo(f"Serving {', '.join(flags['served_model_name']) or model} at {fleet.url}/v1")
            if page:
                click.echo(f"Inspect its answers at {fleet.url}{page}")
            fleet.show_logs()
        except KeyboardInterrupt:
            click.echo("Stopping once open requests have finished. Ctrl-C again stops at once.", err=True)
            fleet.children["router"].drain()  # After that the shims hold nothing.


serve.params += _ROUTER_FLAGS + ENGINE_FLAGS


def given(flags: Iterable[click.Parameter]) -> list[str]:
    """Those of the running command's flags that the user has set, as arguments for a child."""
    context = click.get_current_context()
    arguments = []
    for flag in flags:
        assert flag.name is not None
        if context.get_parameter_source(flag.name) is click.core.ParameterSource.DEFAULT:
            continue
        value = context.params[flag.name]
        if isinstance(flag, click.Option) and flag.is_flag:
            arguments += (flag.opts if value else flag.secondary_opts)[:1]
        else:
            arguments += [f"{flag.opts[0]}={one}" for one in (value if flag.multiple else [value])]
    return arguments
