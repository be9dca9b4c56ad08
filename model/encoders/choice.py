"""Chooses what renders the conversations of a checkpoint that has no Jinja template."""

from pathlib import Path

from tokenizers import Tokenizer

from thinkrelay.model.conversation import ModelError
from thinkrelay.model.encoders.checkpoint_code import CheckpointCode
from thinkrelay.model.encoders.deepseek import DeepSeekLibrary
from thinkrelay.model.template.jinja import JinjaRenderer
from thinkrelay.model.template.renderer import Renderer
from thinkrelay.vocabulary import TEKKEN

_TRUST = "give --trust-remote-code to run the encoder that it ships"
_TEMPLATE = "give a Jinja template with --chat-template FILE"


def vendor_renderer(
    folder: Path, name: str, model_type: str, tokenizer: Tokenizer, *, trust_remote_code: bool
) -> Renderer:
    """Prefer the checkpoint's own code if it is trusted, and then what its vendor offers in its place."""
    if trust_remote_code and (code := CheckpointCode.find(folder)):
        return code
    if (compatible := folder / "tokenizer-compat/chat_template.jinja").is_file():  # Qwen4 ships this too.
        return JinjaRenderer(compatible.read_text(encoding="utf-8-sig"))
    lacking = f"{name} ships no default Jinja chat template"
    try:
        if model_type == "deepseek_v4":
            library, other_way = "deepseek-recipe", _TRUST
            return DeepSeekLibrary(token.content for token in tokenizer.get_added_tokens_decoder().values())
        if (folder / TEKKEN).is_file():
            library, other_way = "mistral-common", _TEMPLATE
            return JinjaRenderer(_mistral_template(folder / TEKKEN, name))
    except ImportError as error:
        install = f"run `pip install {library}` to render with its vendor's library ({error})"
        raise ModelError(f"{lacking}; {install}, or {other_way}") from None
    if trust_remote_code:
        raise ModelError(f"{lacking} and no encoder; {_TEMPLATE}")
    raise ModelError(f"{lacking}; {_TEMPLATE}, or, if it has one in Python, {_TRUST}")


def _mistral_template(vocabulary: Path, name: str) -> str:
    from mistral_common.integrations.chat_templates.chat_templates import convert_tokenizer_to_chat_template

    # The first Magistral thinks between plain tags, and has the same vocabulary as models that never think.
    plain_thoughts = None if "magistral" in name.lower() else False
    try:
        return str(convert_tokenizer_to_chat_template(vocabulary, plain_thinking_support=plain_thoughts))
    except Exception as error:  # Its errors have no common base.
        raise ModelError(f"mistral-common cannot read {vocabulary}: {error}; {_TEMPLATE}") from None
