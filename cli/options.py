"""Flags that several commands share. Each also reads a THINKRELAY_* variable."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from thinkrelay.cli.setting_types import Duration, Port, Secret, Size
from thinkrelay.cli.variables import PREFIX, Setting
from thinkrelay.relay.addresses import is_loopback

if TYPE_CHECKING:
    from thinkrelay.relay.security import LinkSecurity

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PORT = Port(1, 65535)
SECONDS = Duration(0, min_open=True)
SIZE = Size(1)


def json_object(flag: str, text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError as error:
        raise click.UsageError(f"{flag} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise click.UsageError(f"{flag} must be a JSON object")
    return value


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = PREFIX + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, cls=Setting, envvar=variable, **{"show_default": True, **settings})


def secret_option(flag: str, **settings: Any) -> Callable[[Command], Command]:
    return option(flag, type=Secret(), protects=True, **{"metavar": "KEY", **settings})


def options(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


revision_option = option(
    "--revision", metavar="REF", help="A Hub model's branch, tag or commit.  [default: main]"
)


def model_options(
    help: str = "A Hugging Face Hub name or a folder.", **settings: Any
) -> Callable[[Any], Any]:
    return options(option("--model", metavar="NAME|FOLDER", help=help, **settings), revision_option)


prompt_options = options(
    option(
        "--chat-template", type=FILE, help="A template to use instead of the model's, as Jinja or in JSON."
    ),
    option(
        "--format",
        "format_name",
        metavar="NAME|FILE.toml",
        help="The output format, instead of detecting it.",
    ),
    option("--required-first", is_flag=True, help="List required properties first, in prompt and grammar."),
    option(
        "--trust-remote-code", is_flag=True, help="Run the model's own Python encoder, if it has no template."
    ),
)

process_options = options(
    option("--host", default="127.0.0.1", metavar="ADDRESS", help="The address to bind."),
    option("--allow-unauthenticated", is_flag=True, help="Bind beyond loopback with no authentication."),
    option("--drain-timeout", type=SECONDS, default=300, help="How long open requests get after SIGTERM."),
    option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        help="The least severe lines that are logged.",
    ),
    option(
        "--log-format",
        type=click.Choice(["auto", "json", "text"]),
        default="auto",
        help="With auto, it is text on a terminal and otherwise JSON.",
    ),
    option("--log-message-text", is_flag=True, help="Log errors' own words, which may quote requests."),
)

link_options = options(
    secret_option("--link-secret", metavar="SECRET", help="The secret that routers and shims share."),
    option("--link-cert", type=FILE, help="This process's certificate, for mutual TLS on links."),
    option("--link-key", type=FILE, help="The private key of --link-cert."),
    option("--link-ca", type=FILE, help="The authority that signed the other end's certificate."),
)


def link_security(flags: dict[str, Any]) -> "LinkSecurity":
    from thinkrelay.relay.security import LinkSecurity, MutualTls

    certificate, key, authority = files = [flags["link_cert"], flags["link_key"], flags["link_ca"]]
    if not any(files):
        return LinkSecurity(flags["link_secret"])
    if not all(files):
        raise click.UsageError("mutual TLS needs all of --link-cert, --link-key and --link-ca")
    check_certificate("--link-cert, --link-key and --link-ca", certificate, key, authority)
    tls = MutualTls(certificate, key, authority, flags.get("link_server_name"))
    return LinkSecurity(flags["link_secret"], tls)


def check_certificate(flags: str, certificate: Path, key: Path, authority: Path | None = None) -> None:
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        if authority:
            context.load_verify_locations(authority)
    except ssl.SSLError as error:
        raise click.UsageError(
            f"{flags} must be PEM files that belong together ({error.reason or error})"
        ) from None


def require_authentication(flags: dict[str, Any], authenticates: bool, remedy: str) -> None:
    if not (authenticates or flags["allow_unauthenticated"] or is_loopback(flags["host"])):
        raise click.UsageError(
            f"--host {flags['host']} is beyond loopback, and anyone could connect: "
            f"set {remedy}, or pass --allow-unauthenticated"
        )
