"""Flags that several commands share. Each also reads a THINKRELAY_* variable."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from thinkrelay.relay.addresses import is_loopback, split_address

if TYPE_CHECKING:
    from thinkrelay.relay.security import LinkSecurity

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PORT = click.IntRange(1, 65535)
SECONDS = click.FloatRange(0, min_open=True)


class Listed(click.types.StringParamType):
    """For a flag that may be repeated: its variable separates values by commas or spaces."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not value:
            self.fail("it is empty", param, ctx)
        return value


class Address(Listed):
    name = "HOST:PORT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            split_address(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return value


class ImageHost(Listed):
    name = "HOST[:PORT]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from thinkrelay.router.images.fetch import listed_host

        try:
            listed_host(value)
        except ValueError:
            self.fail(f"{value!r} is not one host's name, with its port if that is not 443", param, ctx)
        return value


class Origin(Listed):
    name = "ORIGIN"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        origin = value.lower().removesuffix("/")  # Browsers send it so.
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*\s]+", origin):
            self.fail(f"{value!r} is neither * nor an origin such as https://chat.example.com", param, ctx)
        return origin


def json_object(flag: str, text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except ValueError as error:
        raise click.UsageError(f"{flag} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise click.UsageError(f"{flag} must be a JSON object")
    return {name: one for name, one in value.items() if one is not None}


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "THINKRELAY_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **{"show_default": True, **settings})


class _SecretOption(click.Option):
    def value_from_envvar(self, ctx: click.Context) -> Any:
        """click takes an empty variable for an unset one, which would turn authentication off."""
        value = super().value_from_envvar(ctx)
        if not value and self.envvar in os.environ:
            raise click.UsageError(f"{self.envvar} is empty: give it a value, or unset it to do without")
        return value


class _Secret(Listed):
    def __init__(self, stripped: bool) -> None:
        self._stripped = stripped

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        bare = super().convert(value.strip(), param, ctx)
        return bare if self._stripped else value


def secret_option(flag: str, stripped: bool = True, **settings: Any) -> Callable[[Command], Command]:
    """Secrets often come from files, with a newline at the end that no header could carry."""
    return option(flag, cls=_SecretOption, type=_Secret(stripped), **{"metavar": "KEY", **settings})


def options(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


revision_option = option(
    "--revision", metavar="REF", help="A Hub model's branch, tag or commit.  [default: main]"
)
model_option = options(
    option("--model", required=True, metavar="NAME|FOLDER", help="A Hugging Face Hub name or a folder."),
    revision_option,
)

prompt_options = options(
    option("--chat-template", type=FILE, help="A Jinja template to use instead of the model's."),
    option(
        "--format",
        "format_name",
        metavar="NAME|FILE.toml",
        help="The output format, instead of detecting it.",
    ),
    option("--required-first", is_flag=True, help="List required properties first, in prompt and grammar."),
)

process_options = options(
    option("--host", default="127.0.0.1", help="The address to bind."),
    option("--allow-unauthenticated", is_flag=True, help="Bind beyond loopback with no authentication."),
    option(
        "--drain-timeout", type=SECONDS, default=300, help="Seconds that open requests get after SIGTERM."
    ),
    option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info"),
    option(
        "--log-format",
        type=click.Choice(["auto", "json", "text"]),
        default="auto",
        help="Auto: text on a terminal.",
    ),
    option("--log-message-text", is_flag=True, help="Log errors' own words, which may quote requests."),
)

link_options = options(
    secret_option("--link-secret", stripped=False, metavar="SECRET", help="Shared by routers and shims."),
    option("--link-cert", type=FILE, help="This process's certificate, for mutual TLS on links."),
    option("--link-key", type=FILE, help="Its private key."),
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
