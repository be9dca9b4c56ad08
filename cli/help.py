"""Help that fits a screen: a server's flags come in groups, and `--help` shows only the everyday ones."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import click

from thinkrelay.cli.setting_types import Duration, Size

# A flag belongs to the first group that has a pattern for its name.
_GROUPS = {
    "Model": "model served-model-name config revision format *chat-template* required-first trust-*",
    "Workers": "worker prefill decode routing skip-prefill-below dns-interval",
    "Engine": "engine* advertise-host kv-* dtype device",
    "Network": "host port *-port drain-timeout",
    "Security": "*-key tenants link-* tls-* separate-caches cors-origin allow-unauthenticated",
    "Requests": "reasoning-field strict-fields image-host note-unseen-images",
    "Memory": "response-store* turn-memory",
    "Records": "capture* inspector rollouts usage-log log-*",
    "Limits": "max-* *-timeout",
}
_EVERYDAY = (
    "model served-model-name config worker prefill decode engine engine-url device host port "
    "api-key tenants admin-key link-secret capture"
)
UNITS = "A SIZE is bytes, or is written like 64MiB. A DURATION is seconds, or is written like 500ms or 5m."


def _matches(flag: click.Option, patterns: str) -> bool:
    return any(fnmatchcase(flag.opts[0], f"--{pattern}") for pattern in patterns.split())


def own_flags(command: click.Command) -> list[click.Option]:
    return [flag for flag in command.params if isinstance(flag, click.Option)]


def grouped(flags: Iterable[click.Option]) -> dict[str, list[click.Option]]:
    groups: dict[str, list[click.Option]] = {title: [] for title in [*_GROUPS, "Other"]}
    for flag in flags:
        title = next((title for title, patterns in _GROUPS.items() if _matches(flag, patterns)), "Other")
        groups[title].append(flag)
    return {title: members for title, members in groups.items() if members}


def describe(flag: click.Option, ctx: click.Context) -> tuple[str, str]:
    """How a flag is written, and what it means. A default has its unit."""
    record, extra = flag.get_help_record(ctx), flag.get_help_extra(ctx)
    assert record
    words = [flag.help or "", *(f"[variable: {name}]" for name in extra.get("envvars", ()))]
    if default := extra.get("default"):
        spelt = flag.type.spell(float(default)) if isinstance(flag.type, Size | Duration) else default
        words.append(f"[default: {spelt}]")
    if flag.required:
        words.append("[required]")
    return record[0], "  ".join(filter(None, words))


class Utility(click.Command):
    """A command with so few flags that its help shows them all."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Options"):
            formatter.write_dl([describe(flag, ctx) for flag in own_flags(self)])


def _show_all(ctx: click.Context, flag: click.Parameter, given: bool) -> None:
    if given and not ctx.resilient_parsing:
        ctx.meta[__name__] = True
        click.echo(ctx.get_help(), color=ctx.color)
        ctx.exit()


_HELP_ALL = click.Option(["--help-all"], is_flag=True, is_eager=True, expose_value=False, callback=_show_all)


class Server(click.Command):
    """A command that serves, and so has more flags than fit a screen."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), _HELP_ALL]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags, shows_all = own_flags(self), ctx.meta.get(__name__)
        shown = [flag for flag in flags if shows_all or _matches(flag, _EVERYDAY)]
        for title, members in grouped(shown).items():
            with formatter.section(title):
                formatter.write_dl([describe(flag, ctx) for flag in members])
        formatter.write_paragraph()
        formatter.write_text(UNITS if shows_all else f"--help-all shows all {len(flags)} flags.")
