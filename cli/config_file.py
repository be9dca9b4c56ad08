"""Reads the file that `--config` names. Its keys are the router's flags, which check their own values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from thinkrelay.cli.settings_file import Key, read_tables

# These say which model is meant, so they cannot be given for all at once.
OWN_KEYS = (
    "model",
    "revision",
    "served-model-name",
    "prefill",
    "decode",
    "worker",
    "chat-template",
    "format",
)
# Each of these sets the field of `Limits` that stands beside it.
OWN_LIMITS = {
    "max-open-requests": "open_requests",
    "queue-timeout": "queue_timeout",
    "first-token-timeout": "first_token_timeout",
    "token-timeout": "token_timeout",
}
# For the rest, the flag is the default of every model.
KEYS = (
    *OWN_KEYS,
    *OWN_LIMITS,
    "routing",
    "skip-prefill-below",
    "dns-interval",
    "required-first",
    "trust-remote-code",
    "default-chat-template-kwargs",
)

_PATH_SUFFIXES = {"chat-template": "", "format": ".toml"}


def read_config(file: Path, options: Mapping[str, click.Parameter]) -> list[dict[str, Any]]:
    """Each model's table comes back as the flags that it sets. `options` are the router's, by key."""
    keys = {
        key: Key(
            options[key].type,
            listed=options[key].multiple,
            required=key == "model",
            json=key == "default-chat-template-kwargs",
            path_suffix=_PATH_SUFFIXES.get(key),
            successors={"prefix": "cost"} if key == "routing" else {},
        )
        for key in KEYS
    }
    tables = read_tables(file, "models", keys, options)
    return [{str(options[key].name): value for key, value in table.items()} for table in tables]
