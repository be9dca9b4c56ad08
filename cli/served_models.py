"""From the router's flags, or its `--config` file, to the models that it serves."""

import contextlib
import difflib
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import click

from thinkrelay.cli import models
from thinkrelay.cli.options import json_object
from thinkrelay.cli.settings_file import Key, read_tables

if TYPE_CHECKING:
    from thinkrelay.model import Model
    from thinkrelay.router.live_models import ModelConfig, ModelsFile

log = logging.getLogger(__name__)

_POOLS = ("prefill", "decode", "worker")
_DEFAULTS = "default-chat-template-kwargs"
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


@dataclass(frozen=True)
class ModelFlags:
    """The router's flags as they hold for one model."""

    flags: dict[str, Any]
    table: str = ""  # Errors name this place in the file, such as "fleet.toml: models[1]".
    own: Collection[str] = ()  # The flags that the table sets itself.

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.flags["served_model_name"] or [self.flags["model"]]))

    def place(self, key: str) -> str:
        return f"{self.table}.{key}" if self.table else f"--{key}"

    @contextlib.contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except click.ClickException as error:
            if self.table:
                raise click.UsageError(f"{self.place(key)}: {error.message}") from None
            raise


def model_flags(flags: dict[str, Any]) -> list[ModelFlags]:
    """Checks all that can be checked before a model has taken its time to load."""
    if file := flags["config"]:
        options = {one.opts[0].removeprefix("--"): one for one in click.get_current_context().command.params}
        for key in OWN_KEYS:
            if flags[str(options[key].name)]:
                given = f"--{key} (or {options[key].envvar})"
                raise click.UsageError(f"{given} cannot go with --config: put `{key}` in a [[models]] table")
        tables = enumerate(read_config(file, options))
        wanted = [ModelFlags(flags | table, f"{file}: models[{index}]", table) for index, table in tables]
    elif flags["model"]:
        wanted = [ModelFlags(flags)]
    else:
        raise click.UsageError("Missing option '--model'. For several models, give --config instead.")
    _check_names(wanted)
    _check_workers(wanted)
    return wanted


def _check_names(wanted: list[ModelFlags]) -> None:
    owners: dict[str, int] = {}
    for index, one in enumerate(wanted):
        for name in one.names:
            if (owner := owners.setdefault(name, index)) != index:
                raise click.UsageError(
                    f"{one.place('served-model-name')}: models[{owner}] is called {name!r} too"
                )


def _check_workers(wanted: list[ModelFlags]) -> None:
    owners: dict[str, tuple[int, str]] = {}
    for index, one in enumerate(wanted):
        flags = one.flags
        if not (flags["worker"] or (flags["prefill"] and flags["decode"]) or flags["admin_key"]):
            dashes, table = ("", f"{one.table}: ") if one.table else ("--", "")
            raise click.UsageError(
                f"{table}name the workers with {dashes}prefill and {dashes}decode, or with {dashes}worker"
            )
        for pool in _POOLS:
            for address in flags[pool]:
                owner, role = owners.setdefault(address, (index, pool))
                with one.blaming(pool):
                    if owner != index:
                        raise click.UsageError(f"{address} is listed under models[{owner}] too")
                    if role != pool:
                        raise click.UsageError(f"{address} is listed in two roles")


def load_served_models(wanted: list[ModelFlags]) -> list["ModelConfig"]:
    return _with_defaults_checked(wanted, list(map(_load, wanted)))


def models_file(flags: dict[str, Any], wanted: list[ModelFlags], served: list["ModelConfig"]) -> "ModelsFile":
    """`--config`, to be read again. A table whose model is still in memory is not loaded twice."""
    from thinkrelay.router.live_models import ModelsFile
    from thinkrelay.router.reloading import Unusable

    context = click.get_current_context()
    loaded = WeakValueDictionary(
        {repr(one.flags): config for one, config in zip(wanted, served, strict=True)}
    )
    latest: list[ModelConfig] = []  # These stay in memory even if they are refused, for the next try.

    def read() -> list["ModelConfig"]:
        try:
            with context.scope(cleanup=False):
                tables = model_flags(flags)
                latest[:] = [loaded.get(repr(one.flags)) or _load(one) for one in tables]
                loaded.update((repr(one.flags), config) for one, config in zip(tables, latest, strict=True))
                return _with_defaults_checked(tables, list(latest))
        except click.ClickException as error:
            raise Unusable(error.format_message()) from None

    return ModelsFile(flags["config"], read)


def _with_defaults_checked(wanted: list[ModelFlags], served: list["ModelConfig"]) -> list["ModelConfig"]:
    sharing = []  # The flag gives these their defaults, and each may read only some.
    for one, config in zip(wanted, served, strict=True):
        if "default_chat_template_kwargs" in one.own:
            _require_read([config], one.place(_DEFAULTS))
        else:
            sharing.append(config)
    if sharing:
        _require_read(sharing, f"--{_DEFAULTS}")
    return served


def _load(one: ModelFlags) -> "ModelConfig":
    flags = one.flags
    given = json_object(one.place(_DEFAULTS), flags["default_chat_template_kwargs"])
    defaults = {name: value for name, value in given.items() if value is not None}
    with one.blaming("model"):
        beside_file = flags["config"] and flags["config"].parent / flags["model"]
        source = str(beside_file) if beside_file and beside_file.is_dir() else flags["model"]
        folder = models.locate(source, flags["revision"], code=flags["trust_remote_code"])
        tokenizer = models.fingerprint(folder)
    if one.table and flags["format_name"]:
        models.read_format(flags["format_name"], one.place("format"))
    with one.blaming("chat-template" if flags["chat_template"] else "model"):
        model = models.load_model(folder, flags)
    model.served_name = one.names[0]
    about = f"{one.names[0]}: " if one.table else ""
    log.info("%sformat %s: %s", about, model.format.name, model.format_reason)
    if defaults:
        _check_template_defaults(model, defaults, one.place(_DEFAULTS))
    if model.unread_thought and not flags["format_name"]:
        with one.blaming("format"):
            raise click.ClickException(
                f"{models.format_warning(model)}. To serve its thoughts as content, give --format plain"
            )
    if model.format_fault:
        log.warning("%s%s", about, models.format_warning(model))

    from thinkrelay.proto import relay_pb2 as wire
    from thinkrelay.relay.checkpoint import read_shape
    from thinkrelay.router.live_models import ModelConfig

    roles = zip(_POOLS, (wire.ROLE_PREFILL, wire.ROLE_DECODE, wire.ROLE_PLAIN), strict=True)
    return ModelConfig(
        names=one.names,
        model=model,
        tokenizer=tokenizer,
        shape=read_shape(folder),
        workers=[(target, role) for pool, role in roles for target in flags[pool]],
        routing=flags["routing"],
        skip_prefill_below=flags["skip_prefill_below"],
        dns_interval=flags["dns_interval"],
        template_defaults=defaults,
        own_limits={field: flags[field] for field in OWN_LIMITS.values()},
    )


def _check_template_defaults(model: "Model", defaults: dict[str, Any], place: str) -> None:
    """Defaults that the template refuses would fail every request."""
    from thinkrelay.model import Conversation, Message, PromptError

    try:
        model.render(Conversation([Message("user", "Hello")], template_kwargs=defaults))
    except PromptError as error:
        raise click.UsageError(f"{place}: {error}") from None


def _require_read(served: list["ModelConfig"], place: str) -> None:
    """A default that no template reads is misspelled or meant for another model."""
    read = sorted({name for one in served for name in one.model.template_variables})
    for name in served[0].template_defaults:
        if name not in read:
            near = difflib.get_close_matches(name.lower(), read, 1, cutoff=0)
            advice = f"the nearest that it reads is {near[0]}" if near else "it reads no variable"
            raise click.UsageError(f"{place}: the chat template never reads {name!r}; {advice}")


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
