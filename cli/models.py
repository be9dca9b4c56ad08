"""From what `--model` names to a folder on this machine, and to a loaded model."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from thinkrelay.model import Model
    from thinkrelay.parsers import Format


def locate(model: str, revision: str | None = None, *, weights: bool = False, code: bool = False) -> Path:
    """Download what is needed of a Hub model, with progress. `code` adds its encoder's Python."""
    if (folder := Path(model).expanduser()).is_dir():
        if revision:
            raise click.UsageError(f"--revision is for a Hub model, and {model} is a folder")
        return folder
    if model.startswith((".", "/", "~")) or folder.exists():
        raise click.ClickException(f"the model {model} is not a folder")

    from huggingface_hub import snapshot_download

    from thinkrelay.cli.progress import LateProgress

    # A tiktoken vocabulary's split pattern is read from the tokenizer's Python, which is not run for that.
    patterns = ["*.json", "*.jinja", "tiktoken.model", "tokenization*.py"]
    patterns += ["*.safetensors"] * weights + ["*.py"] * code
    ignored = ["*/*.json", "*/*.safetensors"]  # of what subfolders hold, only named templates are wanted
    try:
        return Path(
            snapshot_download(
                model,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns=ignored,
                tqdm_class=LateProgress,
            )
        )
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"the model {model} is not a folder, and the Hub did not give it: {_reason(error)}"
        ) from None


def _reason(error: Exception) -> str:
    from huggingface_hub.errors import HfHubHTTPError

    for cause in (error, error.__cause__):  # the Hub's client wraps some refusals, in words about its cache
        if isinstance(cause, HfHubHTTPError) and (status := cause.response.status_code) in (401, 403, 404):
            remedy = "Check the name and revision, and set HF_TOKEN if the model is gated or private"
            return f"it answered {status}. {remedy}"
    return str(error).strip().splitlines()[0]


def load_model(folder: Path, flags: dict[str, Any]) -> "Model":
    """`flags` holds `--model` and the `prompt_options`."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    from thinkrelay.model import Model, ModelError

    try:
        return Model.load(
            folder,
            name=flags["model"],
            chat_template=flags["chat_template"],
            format=flags["format_name"],
            required_first=flags["required_first"],
            trust_remote_code=flags["trust_remote_code"],
        )
    except ModelError as error:
        raise click.ClickException(str(error)) from None


def read_format(name: str, place: str) -> "Format":
    """`place` is the flag or key that gave the name."""
    from thinkrelay.parsers import FormatError, load_format

    try:
        return load_format(name)
    except FormatError as error:
        raise click.UsageError(f"{place}: {error}") from None


def format_warning(model: "Model") -> str:
    return (
        f"the format {model.format.name} cannot read all that this model writes: {model.format_fault}. "
        f"Run `thinkrelay check {shlex.quote(model.name)} --write FILE.toml`, edit the file until "
        "`check --format FILE.toml` passes, and start the router with --format FILE.toml"
    )


def fingerprint(folder: Path) -> str:
    from thinkrelay.relay.checkpoint import tokenizer_fingerprint
    from thinkrelay.vocabulary import VocabularyError

    try:
        return tokenizer_fingerprint(folder)
    except VocabularyError as error:
        raise click.ClickException(str(error)) from None
