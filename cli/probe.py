"""`thinkrelay probe`."""

import asyncio
import dataclasses
import json
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from thinkrelay.cli.help import Utility
from thinkrelay.cli.options import FILE, SECONDS, json_object, options
from thinkrelay.telemetry.logs import printable

if TYPE_CHECKING:
    from thinkrelay.diagnostics.probe import Report
    from thinkrelay.diagnostics.probe_scenarios import OwnRequest

_THINKING: dict[str, list[bool | None]] = {
    "both": [True, False],
    "on": [True],
    "off": [False],
    "default": [None],
}
_THINKING_NAMES = {True: "on", False: "off", None: "default"}
_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red"}


class _CannotProbe(click.ClickException):
    exit_code = 2


def _own_request(context: click.Context, flag: click.Parameter, file: Any) -> "OwnRequest | None":
    from thinkrelay.diagnostics.probe_scenarios import OwnRequest

    try:
        return OwnRequest.read(file.read()) if file else None
    except UnicodeDecodeError:
        raise click.BadParameter("it is not UTF-8") from None
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


def access_options(key_variable: str | None = None) -> Callable[[Any], Any]:
    return options(
        click.option(
            "--api-key", metavar="KEY", envvar=key_variable, show_envvar=True, help="Sent as a bearer token."
        ),
        click.option(
            "--tls-ca", type=FILE, help="The authority that signed the server's certificate, if private."
        ),
    )


def check_access(api_key: str | None, tls_ca: Path | None) -> ssl.SSLContext:
    if not (api_key or "").isprintable():
        raise click.UsageError("--api-key holds a line break or another control character")
    try:
        return ssl.create_default_context(cafile=tls_ca)
    except ssl.SSLError:
        raise click.UsageError("--tls-ca must be a PEM file of certificates") from None


# Its variables have a prefix of their own, so that a router's key never goes to someone else's server.
@click.command(cls=Utility, context_settings={"auto_envvar_prefix": "THINKRELAY_PROBE", "show_default": True})
@click.argument("url")
@click.option("--model", metavar="ID", help="The model to ask for.  [default: the one that the server lists]")
@click.option(
    "--request",
    "own",
    type=click.File(encoding="utf-8-sig"),
    metavar="FILE",
    callback=_own_request,
    help="Send this Chat Completions request, or a capture's, in place of the probe's own.",
)
@access_options()
@click.option("--thinking", type=click.Choice(list(_THINKING)), default="both", help="The modes to try.")
@click.option(
    "--switch",
    type=click.Choice(["template", "effort"]),
    default="template",
    help="Set thinking by chat_template_kwargs or by reasoning_effort.",
)
@click.option(
    "--max-tokens", type=click.IntRange(1), default=4096, metavar="TOKENS", help="The limit of each answer."
)
@click.option("--extra-body", metavar="JSON", default="{}", help="Fields for each request.")
@click.option("--timeout", type=SECONDS, default=300, help="The time for each request.")
@click.option(
    "--concurrency", type=click.IntRange(1), default=4, metavar="N", help="The most requests at once."
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdicts for programs.")
def probe(
    own: "OwnRequest | None", thinking: str, tls_ca: Path | None, as_json: bool, **settings: Any
) -> None:
    """Check tool calls and reasoning on any OpenAI-compatible server. No tool is run.

    Exits 1 if a check fails, and 2 if the probe could not begin.
    """
    from thinkrelay.diagnostics import probe as probing
    from thinkrelay.diagnostics.probe_scenarios import scenarios
    from thinkrelay.diagnostics.server_access import CannotAsk

    if own:  # Only the flags that were given change the user's request.
        source, unset = click.get_current_context().get_parameter_source, click.core.ParameterSource.DEFAULT
        thinking = "default" if source("thinking") is unset else thinking
        settings["max_tokens"] = None if source("max_tokens") is unset else settings["max_tokens"]
        settings["model"] = settings["model"] or own.body.get("model")
    settings["extra_body"] = json_object("--extra-body", settings["extra_body"])
    target = probing.Target(tls=check_access(settings["api_key"], tls_ca), **settings)
    try:
        report = asyncio.run(probing.probe(target, scenarios(_THINKING[thinking], own)))
    except CannotAsk as error:
        raise _CannotProbe(printable(str(error))) from None
    click.echo(json.dumps(_as_json(report), indent=2) if as_json else _as_table(report))
    raise click.exceptions.Exit(0 if report.passed else 1)


def _as_json(report: "Report") -> dict[str, object]:
    requests = [
        {
            **{name: getattr(outcome.scenario, name) for name in ("tool_choice", "thinking", "stream")},
            "verdict": outcome.verdict,
            "findings": [dataclasses.asdict(finding) for finding in outcome.findings],
            "seconds": round(outcome.seconds, 3),
            "request_id": outcome.request_id or None,
        }
        for outcome in report.outcomes
    ]
    return {
        "version": 1,
        "url": report.url,
        "model": report.model,
        "passed": report.passed,
        "requests": requests,
    }


def _as_table(report: "Report") -> str:
    lines = [
        printable(f"{report.model} at {report.url}"),
        "",
        "tool_choice  thinking  reply     seconds  verdict",
    ]
    for outcome in report.outcomes:
        scenario, verdict = outcome.scenario, click.style(outcome.verdict.upper(), _COLOURS[outcome.verdict])
        thinking, reply = _THINKING_NAMES[scenario.thinking], "streamed" if scenario.stream else "whole"
        lines.append(f"{scenario.tool_choice:13}{thinking:10}{reply:10}{outcome.seconds:7.1f}  {verdict}")
        lines += [f"  {finding.check}: {printable(finding.problem)}" for finding in outcome.findings]
    verdicts = [outcome.verdict for outcome in report.outcomes]
    return "\n".join([*lines, "", ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in _COLOURS)])
