"""A model that is small enough for two real engines to serve on the CPU."""

import shutil
from importlib.resources import files
from pathlib import Path

from huggingface_hub import snapshot_download

from support.models import BASE

END, CLOSER = 2, 4  # token ids


def download():
    return Path(snapshot_download(BASE, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]))


def thinking_model(folder):
    """SmolLM2 with the demo's template, and two spare tokens renamed as a thought's markers."""
    source = download()
    shutil.copy(source / "model.safetensors", folder)
    for name in ("config", "generation_config", "tokenizer", "tokenizer_config"):
        text = (source / f"{name}.json").read_text()
        (folder / f"{name}.json").write_text(
            text.replace("<repo_name>", "<think>").replace("<reponame>", "</think>")
        )
    (folder / "chat_template.jinja").write_text(files("thinkrelay.cli").joinpath("demo.jinja").read_text())
    return folder
