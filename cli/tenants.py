"""Reads the file that `--tenants` names. docs/operations.md describes it."""

import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import click
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StringConstraints, ValidationError

from thinkrelay.router.admission.tenants import ADMIN, Tenant, numbered


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, alias_generator=lambda name: name.replace("_", "-")
    )


class _Tenant(_Table):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$")]
    keys: Annotated[
        list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]], Field(min_length=1)
    ]
    max_open_requests: PositiveInt | None = None
    max_open_bytes: PositiveInt | None = None


class _File(_Table):
    version: Literal[1]
    tenants: Annotated[list[_Tenant], Field(min_length=1)]


def read_tenants(file: Path, api_keys: Sequence[str], admin_key: str | None) -> tuple[Tenant, ...]:
    """No error shows a key."""
    try:
        listed = _File.model_validate(tomllib.loads(file.read_text("utf-8-sig"))).tenants
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
        raise click.UsageError(f"{file}: {place.lstrip('.')}: {problem['msg']}") from None
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read {file}: {error}") from None
    tenants = [Tenant(one.name, tuple(one.keys), one.max_open_requests, one.max_open_bytes) for one in listed]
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
