"""Reads the file that `--tenants` names. docs/configuration.md describes it."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from thinkrelay.cli.setting_types import ModelName, Secret, Size
from thinkrelay.cli.settings_file import Key, read_tables
from thinkrelay.router.admission.tenants import ADMIN, Tenant, numbered
from thinkrelay.router.admission.tenants_file import TenantsFile
from thinkrelay.router.reloading import Unusable

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_KEYS = {
    "name": Key(click.STRING, required=True),
    "keys": Key(Secret(), listed=True, required=True),
    "max-open-requests": Key(click.IntRange(1)),
    "max-open-bytes": Key(Size(1)),
    "requests-per-minute": Key(click.IntRange(1)),
    "tokens-per-minute": Key(click.IntRange(1)),
    "models": Key(ModelName(), listed=True),
}


def read_tenants(file: Path, api_keys: Sequence[str], admin_key: str | None) -> tuple[Tenant, ...]:
    """No error shows a key."""
    tenants = [
        Tenant(
            table["name"],
            table["keys"],
            open_requests=table.get("max-open-requests"),
            open_bytes=table.get("max-open-bytes"),
            request_rate=table.get("requests-per-minute"),
            token_rate=table.get("tokens-per-minute"),
            models=frozenset(table["models"]) if "models" in table else None,
        )
        for table in read_tables(file, "tenants", _KEYS)
    ]
    for index, tenant in enumerate(tenants):
        if not _NAME.fullmatch(tenant.name):
            rule = "must be an ASCII letter or digit, followed by up to 63 of those and of _.@-"
            raise click.UsageError(f"{file}: tenants[{index}].name: {rule}")
        if tenant.models == frozenset():
            raise click.UsageError(f"{file}: tenants[{index}].models: is empty; leave it out to allow all")
    everyone = [*tenants, *numbered(api_keys), Tenant(ADMIN, (admin_key,) if admin_key else ())]
    [(name, count)] = Counter(tenant.name for tenant in everyone).most_common(1)
    if count > 1:
        raise click.UsageError(f"{file}: the name {name} is taken")
    owners: dict[str, str] = {}
    for tenant in everyone:
        for key in tenant.keys:
            if owners.setdefault(key, tenant.name) != tenant.name:
                raise click.UsageError(f"{file}: {owners[key]} and {tenant.name} have the same key")
    return tuple(tenants)


def tenants_file(file: Path, api_keys: Sequence[str], admin_key: str | None) -> TenantsFile:
    def read() -> tuple[Tenant, ...]:
        try:
            return read_tenants(file, api_keys, admin_key)
        except click.ClickException as error:
            raise Unusable(error.message) from None

    return TenantsFile(file, read)
