"""How a setting's value is read, whether it comes from a flag, a variable or a file."""

import math
import re
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import click

from thinkrelay.relay.addresses import split_address

_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+) ?([a-z]+)"
_BYTES = {"b": 1} | {
    f"{prefix}{ending}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_SECONDS = {
    name: Decimal(seconds)
    for names, seconds in (
        (("ms",), "0.001"),
        (("s", "sec", "secs", "second", "seconds"), "1"),
        (("m", "min", "mins", "minute", "minutes"), "60"),
        (("h", "hr", "hour", "hours"), "3600"),
        (("d", "day", "days"), "86400"),
    )
    for name in names
}
# What a shell, Kubernetes, Windows or a template should have replaced.
_PLACEHOLDER = re.compile(r".*(?:\$\{.*\}|\$\(.*\)|\{\{.*\}\}).*|\$[A-Z_][A-Z0-9_]*|%\w+%")


def usual_spelling(word: str) -> str:
    """The name of a flag, a key or a choice, in lower case and with dashes."""
    return word.strip().lower().replace("_", "-")


class Port(click.IntRange):
    name = "port"


class Size(click.IntRange):
    name = "size"

    def spell(self, count: float) -> str:
        unit = next((unit for unit in ("GiB", "MiB", "KiB") if count % _BYTES[unit.lower()] == 0), "B")
        return f"{count // _BYTES[unit.lower()]:.0f}{unit}"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip().lower()
        if (amount := re.fullmatch(_AMOUNT, text)) and amount[2] in _BYTES:
            return super().convert(int(Decimal(amount[1]) * _BYTES[amount[2]]), param, ctx)
        try:
            count = int(text)
        except ValueError:
            self.fail(f"{value!r} is neither a whole number of bytes nor a size such as 128MiB", param, ctx)
        return super().convert(count, param, ctx)


class Duration(click.FloatRange):
    name = "duration"

    def spell(self, seconds: float) -> str:
        unit = next((unit for unit in "dhm" if seconds % float(_SECONDS[unit]) == 0), "s")
        return f"{seconds / float(_SECONDS[unit]):g}{unit}"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip().lower()
        try:
            if re.fullmatch(f"(?:{_AMOUNT} ?)+", text):
                seconds = float(sum(Decimal(n) * _SECONDS[unit] for n, unit in re.findall(_AMOUNT, text)))
            else:
                seconds = float(text)
        except (KeyError, ValueError):
            seconds = math.nan
        if math.isnan(seconds):
            self.fail(f"{value!r} is neither a number of seconds nor a time such as 30s or 5m", param, ctx)
        return super().convert(seconds, param, ctx)


class Listed(click.types.StringParamType):
    """One of a list. Commas or spaces separate several that are given in one string."""

    def split(self, text: str) -> list[str]:
        return text.replace(",", " ").split() or [""]

    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv] if rv.strip() else []  # `Setting` splits it, as it does a flag's value.

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not value:
            self.fail("it is empty", param, ctx)
        return value


class ModelName(Listed):
    name = "ID"

    def split(self, text: str) -> list[str]:
        return _between_commas(text)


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
        from thinkrelay.router.prepare.image_fetch import listed_host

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


class EngineUrl(click.types.StringParamType):
    """An engine's address, without the `/v1` that its OpenAI clients are given."""

    name = "URL"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            scheme, host, path, *rest = urlsplit(value.strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return urlunsplit((scheme, host, path.rstrip("/").removesuffix("/v1"), *rest))


class Secret(click.types.StringParamType):
    """Only a variable holds several, since it cannot be repeated. No error shows one."""

    def split_envvar_value(self, rv: str) -> list[str]:
        secrets = _between_commas(rv)
        if any(len(secret.split()) > 1 for secret in secrets):
            self.fail("its variable has a space or a line break inside a key: separate keys with commas")
        return secrets

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        bare = value.strip()  # Secrets often come from files, with a newline that no header could carry.
        if not (unquoted := bare.strip("\"'")):
            self.fail("it is empty", param, ctx)
        if _PLACEHOLDER.fullmatch(unquoted):
            problem = "it is a placeholder such as ${NAME}, which was not replaced: give the secret itself"
            self.fail(problem, param, ctx)
        return bare


def _between_commas(text: str) -> list[str]:
    return [part for part in map(str.strip, text.split(",")) if part] or [""]
