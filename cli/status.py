"""`thinkrelay status`."""

import json
import ssl
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

import click

from thinkrelay.cli.help import Utility
from thinkrelay.cli.options import FILE, option, secret_option

_COLOURS = {"ready": "green", "resting": "yellow", "paused": "yellow", "draining": "yellow"}


@click.command(cls=Utility)
@click.argument("address", metavar="[URL]", required=False)
@option("--url", default="http://127.0.0.1:8000", metavar="URL", help="The router, if no argument names it.")
@secret_option("--admin-key", help="The router's admin key.")
@option("--tls-ca", type=FILE, help="The authority that signed the router's certificate, if it is private.")
# It reads no variable, since THINKRELAY_MODEL names a checkpoint.
@click.option("--model", metavar="ID", help="Only this served model.  [default: all]")
@option("--json", "as_json", is_flag=True, help="Print the admin API's answer.")
def status(
    address: str | None,
    url: str,
    admin_key: str | None,
    tls_ca: Path | None,
    model: str | None,
    as_json: bool,
) -> None:
    """Show a router's fleet. Exits 1 unless it can serve every model that is shown."""
    url = address or url
    fleet = _fetch(url if "://" in url else f"http://{url}", admin_key, tls_ca, model)
    if as_json:
        click.echo(json.dumps(fleet, indent=2))
    else:
        _print(fleet)
    raise click.exceptions.Exit(0 if fleet["ready"] else 1)


def _fetch(url: str, admin_key: str | None, authority: Path | None, model: str | None) -> Any:
    query = "?" + urllib.parse.urlencode({"model": model}) if model else ""
    try:
        headers = {"Authorization": f"Bearer {admin_key}"} if admin_key else {}
        request = urllib.request.Request(f"{url.rstrip('/')}/admin/workers{query}", headers=headers)
        with urllib.request.urlopen(
            request, timeout=10, context=ssl.create_default_context(cafile=authority)
        ) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        remedies = {401: "pass the router's --admin-key", 403: "start the router with --admin-key"}
        if model:
            remedies[404] = f"it serves no model {model!r}"
        raise click.ClickException(
            f"{url} answered {error.code}: {remedies.get(error.code, error.reason)}"
        ) from None
    except (OSError, ValueError) as error:
        raise click.ClickException(f"no router answers at {url}: {getattr(error, 'reason', error)}") from None


def _print(fleet: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from thinkrelay.telemetry.logs import printable

    def plain(value: object, style: str = "") -> Text:
        return Text(printable(str(value)), style)

    console = Console()
    for name, problem in fleet["refused_files"].items():
        console.print(plain(f"WARNING: kept the {name} as before: {problem}", "red"), soft_wrap=True)
    models = fleet["models"]
    for model in models:
        if model is not models[0]:
            console.print()
        counts = fleet if len(models) == 1 else model
        summary = f"{counts['open_requests']} open, {counts['queued']} queued"
        readiness = "ready" if model["ready"] else "NOT READY"
        console.print(plain(f"{model['model']} ({model['format']}): {readiness}, {summary}"))
        for names in ("aliases", "adapters"):
            if model[names]:
                console.print(plain(f"{names}: {', '.join(model[names])}"))
        if warning := model["warning"]:
            console.print(plain(f"WARNING: {warning}", "red"), soft_wrap=True)
        table = Table(
            "role", "address", "state", "load", "outages", "engine or problem", box=None, pad_edge=False
        )
        table.columns[1].no_wrap = True
        for worker in fleet["workers"]:
            if worker["served_model"] == model["model"]:
                state = plain(worker["state"], _COLOURS.get(worker["state"], "red"))
                engine = f"{worker['engine']} with {worker['model']}" if warning else worker["engine"]
                rest = (worker["load"], worker["outages"], worker["problem"] or engine)
                table.add_row(plain(worker["role"]), plain(worker["address"]), state, *map(plain, rest))
        console.print(table)
