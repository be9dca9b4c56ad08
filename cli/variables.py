"""The THINKRELAY_* variables: which are ours, and how a flag reads its own."""

import difflib
import os
import re
from collections.abc import Iterable
from typing import Any

import click

from thinkrelay.cli.setting_types import Listed

PREFIX = "THINKRELAY_"
_OF_A_SERVICE = re.compile(r"_SERVICE_(?:HOST|PORT)|_PORT_\d+_(?:TCP|UDP|SCTP)")


class Setting(click.Option):
    """A flag that has a variable."""

    def __init__(self, *arguments: Any, protects: bool = False, **settings: Any) -> None:
        """A flag that `protects` refuses an empty variable, which click would take for an unset one."""
        super().__init__(*arguments, **settings)
        self._protects = protects

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        name = str(self.envvar)
        if self._protects and name in os.environ and not os.environ[name].strip():
            raise click.UsageError(f"{name} is empty: give it a value, or unset it to do without")
        return None if _is_from_kubernetes(name) else super().resolve_envvar_value(ctx)

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        if isinstance(self.type, Listed) and isinstance(value, list | tuple):
            value = [one for text in value for one in self.type.split(text)]
        return super().type_cast_value(ctx, value)

    def get_error_hint(self, ctx: click.Context | None) -> str:
        hint = super().get_error_hint(ctx)
        return f"{hint} (or {self.envvar})" if str(self.envvar) in os.environ else hint


def warn_of_unknown_variables(commands: Iterable[click.Command]) -> None:
    """Processes often share an environment, so any command's variable is known. The first is tried first."""
    unknown = {
        name for name in os.environ if name.upper().startswith(PREFIX) and not _is_from_kubernetes(name)
    }
    known: set[str] = set()
    for command in commands:
        known |= _variables_of(command)
        if not (unknown := unknown - known):
            return
    bare = [name.removeprefix(PREFIX) for name in known]
    for name in sorted(unknown):
        near = difflib.get_close_matches(name.upper().removeprefix(PREFIX), bare, 1)
        advice = f" Did you mean {PREFIX}{near[0]}?" if near else ""
        click.echo(f"thinkrelay: warning: the unknown variable {name!r} is ignored.{advice}", err=True)


def _variables_of(command: click.Command) -> set[str]:
    names = {str(flag.envvar) for flag in command.params if flag.envvar}
    if prefix := command.context_settings.get("auto_envvar_prefix"):
        names |= {
            f"{prefix}_{flag.name}".upper() for flag in command.params if isinstance(flag, click.Option)
        }
    return names


def _is_from_kubernetes(name: str) -> bool:
    """A Service named thinkrelay gives every pod THINKRELAY_PORT=tcp://…, and more of the kind."""
    is_address = name.endswith("_PORT") and os.environ.get(name, "").startswith("tcp://")
    return is_address or bool(_OF_A_SERVICE.search(name))
