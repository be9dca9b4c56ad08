"""The router's flags for stored responses and remembered turns."""

from typing import Any

import click

from thinkrelay.cli.options import SECONDS, SIZE, option, options
from thinkrelay.cli.setting_types import Size
from thinkrelay.router.limits import TURN_MEMORY_BYTES
from thinkrelay.router.store.interface import FILE, MEMORY, StoreConfig

store_options = options(
    option(
        "--response-store",
        default=FILE,
        metavar="file|memory|off|URL",
        help="Where Responses are stored: in a file under $XDG_STATE_HOME, in memory, or in Valkey or Redis.",
    ),
    option(
        "--response-store-max-bytes",
        type=SIZE,
        default=StoreConfig.most_bytes,
        help="The room for stored responses. Past it, the tenant that holds the most loses its oldest.",
    ),
    option(
        "--response-store-max-age",
        type=SECONDS,
        default=StoreConfig.most_age,
        help="How long a response is kept after its last use.",
    ),
    option(
        "--turn-memory",
        type=Size(0),
        default=TURN_MEMORY_BYTES,
        help="The room for the tokens of past turns, which later prompts reuse. 0 turns that off.",
    ),
)


def store_config(flags: dict[str, Any]) -> StoreConfig | None:
    place = flags["response_store"].strip()
    if place.lower() == "off":
        return None
    if place.lower() in (FILE, MEMORY):
        place = place.lower()
    else:
        from thinkrelay.router.store.valkey_connection import ValkeyConnection

        try:
            ValkeyConnection(place)
        except ValueError as error:
            raise click.UsageError(f"--response-store: {error}") from None
    return StoreConfig(place, flags["response_store_max_bytes"], flags["response_store_max_age"])
