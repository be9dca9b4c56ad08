"""The command's entry point. A subcommand's module is imported only when it is needed."""

import os
import pkgutil
import signal
import sys

import click

from thinkrelay.cli.setting_types import usual_spelling
from thinkrelay.cli.variables import warn_of_unknown_variables

COMMANDS = {
    "demo": "demo:demo",
    "serve": "serve:serve",
    "router": "router:router",
    "prefill": "shims:prefill",
    "decode": "shims:decode",
    "worker": "shims:worker",
    "check": "check:check",
    "explain": "explain:explain",
    "replay": "replay:replay",
    "rollouts": "rollouts:rollouts",
    "status": "status:status",
    "probe": "probe:probe",
}
SERVERS = ("serve", "router", "prefill", "decode", "worker")
SMALL_INSTALL = (
    "A small install runs only a router, or only shims for remote engines; "
    "`pip install .` in thinkrelay's source adds everything else."
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return _command(name) if name in COMMANDS else None


def _command(name: str) -> click.Command:
    command: click.Command = pkgutil.resolve_name(f"thinkrelay.cli.{COMMANDS[name]}")
    return command


@click.group(
    cls=_Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        "token_normalize_func": usual_spelling,
    },
)
@click.version_option(package_name="thinkrelay", message="thinkrelay %(version)s")
def thinkrelay() -> None:
    """Serve reasoning models with prefill and decode on different machines.

    Every flag of the commands that serve can also come from a variable: --served-model-name from
    THINKRELAY_SERVED_MODEL_NAME.
    """
    invoked = str(click.get_current_context().invoked_subcommand)
    warn_of_unknown_variables(map(_command, [invoked, *COMMANDS]))


def main() -> None:
    if sys.argv[1:] and usual_spelling(sys.argv[1]) in SERVERS:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it asks for a reload, which must not end a start
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its core would repeat our errors, less clearly
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # or gRPC would start its threads again in a forked helper
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        raise SystemExit(thinkrelay.main(prog_name="thinkrelay", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        raise SystemExit(error.exit_code) from None
    except click.ClickException as error:
        click.echo(f"thinkrelay: {' '.join(error.format_message().split())}", err=True)
        raise SystemExit(error.exit_code) from None
    except ModuleNotFoundError as error:
        click.echo(f"thinkrelay: {error}. {SMALL_INSTALL}", err=True)
        raise SystemExit(1) from None
    except click.Abort:
        raise SystemExit(130) from None
