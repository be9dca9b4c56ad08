"""From what `--model` names to a folder on this machine, and to a loaded model."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from thinkrelay.router.prompt import Model


def locate(model: str, *, weights: bool = False) -> Path:
    """Download what is needed of a Hub model, with progress. Code in the repository is never fetched."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    if model.startswith((".", "/", "~")) or folder.exists():
        raise click.ClickException(f"the model {model} is not a folder")

    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.jinja", *(["*.safetensors"] if weights else [])]
    try:
        return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise click.ClickException(
            f"the model {model} is not a folder, and the Hub did not give it: {reason}"
        ) from None


def load_model(folder: Path, flags: dict[str, Any]) -> "Model":
    """`flags` holds `--model` and the `prompt_options`."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    from thinkrelay.router.prompt import Model, ModelError

    try:
        return Model.load(
            folder,
            name=flags["model"],
            chat_template=flags["chat_template"],
            format=flags["format_name"],
            required_first=flags["required_first"],
        )
    except ModelError as error:
        raise click.ClickException(str(error)) from None


def fingerprint(folder: Path) -> str:
    from thinkrelay.relay.handoff import tokenizer_fingerprint

    try:
        return tokenizer_fingerprint(folder)
    except (OSError, ValueError, KeyError) as error:
        raise click.ClickException(f"{folder} has no readable tokenizer.json ({error})") from None
