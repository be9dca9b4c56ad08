"""What a model's folder says about its tokenizer, template and limits. Reading it runs no code."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from thinkrelay.model.conversation import ModelError
from thinkrelay.model.encoders.choice import vendor_renderer
from thinkrelay.model.template.jinja import JinjaRenderer
from thinkrelay.model.template.renderer import Renderer
from thinkrelay.vocabulary import TEKKEN, VocabularyError, read_tokenizer

SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
CONTEXT_KEYS = ("max_position_embeddings", "max_sequence_length", "seq_length", "n_positions", "max_seq_len")
IMAGE_TOKEN_KEYS = ("image_token_id", "image_token_index", "media_placeholder_token_id")
NO_LIMIT = 10**12  # transformers writes a larger number as model_max_length when there is none.
DEFAULT_CONTEXT = 32768
TEKKEN_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
KNOWN_DECODERS = {"ByteLevel", "Metaspace", "ByteFallback", "Fuse", "Strip"}  # So is replacing ▁.
NAMED_TEMPLATES = "additional_chat_templates"


@dataclass(frozen=True)
class Checkpoint:
    tokenizer: Tokenizer
    renderer: Renderer
    tools_renderer: Renderer  # This serves requests with tools, and is mostly the same object.
    special_tokens: dict[str, str]  # Templates read these, such as bos_token.
    model_type: str
    context_length: int
    end_ids: frozenset[int]
    sampling_defaults: dict[str, float]
    response_template: dict[str, Any] | None = None
    image_token_id: int | None = None
    vocab_size: int | None = None  # An embedding may be padded beyond the tokenizer's ids.

    @property
    def end_tokens(self) -> list[str]:
        return [token for id in self.end_ids if (token := self.tokenizer.id_to_token(id))]


def read_checkpoint(
    folder: Path, name: str, chat_template: Path | None = None, *, trust_remote_code: bool = False
) -> Checkpoint:
    settings = _read_json(folder / "tokenizer_config.json")
    try:
        tokenizer = read_tokenizer(folder)
    except VocabularyError as error:
        raise ModelError(str(error)) from None
    _check_decoder(tokenizer, name)
    config = _read_json(folder / "config.json") or _read_json(folder / "params.json")  # Mistral's own layout
    model_type = str(config.get("model_type", ""))
    config = (config.get("text_config") or {}) | {k: v for k, v in config.items() if v is not None}
    generation = _read_json(folder / "generation_config.json")
    special_tokens = dict(TEKKEN_TOKENS) if (folder / TEKKEN).is_file() else {}
    special_tokens |= _special_tokens(_read_json(folder / "special_tokens_map.json")) | _special_tokens(
        settings
    )

    ends = [tokenizer.token_to_id(special_tokens.get("eos_token", ""))]
    for stated in (generation.get("eos_token_id"), config.get("eos_token_id")):
        ends += stated if isinstance(stated, list) else [stated]
    named = _given_templates(chat_template) if chat_template else _own_templates(folder, settings)
    if template := named.get("default") or named.get("tool_use"):
        for_tools = named.get("tool_use") or template
        renderer: Renderer = JinjaRenderer(template)
        tools_renderer = renderer if for_tools == template else JinjaRenderer(for_tools)
    else:
        renderer = tools_renderer = vendor_renderer(
            folder, name, model_type, tokenizer, trust_remote_code=trust_remote_code
        )
    return Checkpoint(
        tokenizer=tokenizer,
        renderer=renderer,
        tools_renderer=tools_renderer,
        special_tokens=special_tokens,
        model_type=model_type,
        context_length=_context_length(config, settings),
        end_ids=frozenset(end for end in ends if isinstance(end, int) and end >= 0),
        sampling_defaults={key: generation[key] for key in SAMPLING_KEYS if generation.get(key) is not None},
        response_template=settings.get("response_template"),
        image_token_id=next((id for key in IMAGE_TOKEN_KEYS if isinstance(id := config.get(key), int)), None),
        vocab_size=size if isinstance(size := config.get("vocab_size"), int) else None,
    )


def _check_decoder(tokenizer: Tokenizer, name: str) -> None:
    """Refuse a decoder whose work the router, which reads answers token by token, would not repeat."""
    decoder = json.loads(tokenizer.decoder.__getstate__()) if tokenizer.decoder else {"type": "none"}
    steps = decoder.get("decoders", [decoder])
    kinds = {step["type"] for step in steps if step.get("pattern") != {"String": "▁"}}
    if unknown := kinds - KNOWN_DECODERS:
        raise ModelError(
            f"{name}'s tokenizer has the decoder {', '.join(sorted(unknown))}, and only the answers of "
            "byte-level and SentencePiece tokenizers can be read"
        )


def _given_templates(file: Path) -> dict[str, str]:
    """The file is Jinja, or JSON such as chat_template.json. A mounted file's name need not say which."""
    text = _read_text(file)
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if file.suffix.lower() == ".json" or re.match(r'\s*\{\s*"', text):
            raise ModelError(f"{file} is not valid JSON: {error}") from None
        return {"default": text}
    named = _by_name(content.get("chat_template") if isinstance(content, dict) else content)
    if not (named.get("default") or named.get("tool_use")):
        raise ModelError(f"{file} is JSON, and has no default template under the key chat_template")
    return named


def _own_templates(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    """Return the templates by name. As in transformers, template files replace all that the settings hold."""
    files = {file.stem: file for file in folder.glob(f"{NAMED_TEMPLATES}/*.jinja")}
    if (default := folder / "chat_template.jinja").is_file():
        files = {"default": default} | files
    if files:
        return {name: _read_text(file) for name, file in files.items()}
    named = _by_name(settings.get("chat_template"))
    processors = _by_name(_read_json(folder / "chat_template.json").get("chat_template"))
    if not (named and processors.get("default")):
        return named or processors
    # As on vLLM, a vision model's processor has the say unless there are tools.
    return {"default": processors["default"], "tool_use": named.get("tool_use") or named.get("default", "")}


def _by_name(stated: object) -> dict[str, str]:
    if isinstance(stated, list):
        stated = {entry.get("name"): entry.get("template") for entry in stated if isinstance(entry, dict)}
    named = stated if isinstance(stated, dict) else {"default": stated}
    return {name: source for name, source in named.items() if isinstance(source, str)}


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    extra = settings.get("extra_special_tokens")
    stated = settings | (extra if isinstance(extra, dict) else {})
    texts = {key: value.get("content") if isinstance(value, dict) else value for key, value in stated.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}


def _context_length(config: dict[str, Any], settings: dict[str, Any]) -> int:
    stated = [*(config.get(key) for key in CONTEXT_KEYS), settings.get("model_max_length")]
    length = next((n for n in stated if isinstance(n, int) and 0 < n < NO_LIMIT), DEFAULT_CONTEXT)
    # Users stretch a model by adding YaRN to its config, and leave max_position_embeddings as it was.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if rope.get("rope_type", rope.get("type")) == "yarn":
        return max(length, int(rope.get("original_max_position_embeddings", 0) * rope.get("factor", 1)))
    return length


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from None


def _read_json(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        content = json.loads(_read_text(file))
    except json.JSONDecodeError as error:
        raise ModelError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ModelError(f"{file} must hold a JSON object")
    return content
