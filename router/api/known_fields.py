"""Fields of OpenAI, Anthropic, vLLM and SGLang that we know and do not act on. See docs/api/fields.md."""

from typing import NamedTuple


class Unsupported(NamedTuple):
    """A field that is accepted only at the values that ask for nothing."""

    harmless: tuple[object, ...] = (False, "", [], {})
    why: str = "this is not supported"


def only(value: object) -> Unsupported:
    return Unsupported((value,), f"only {value!r} is supported")


def _use(field: str) -> Unsupported:
    return Unsupported(why=f"this is not supported: use `{field}`")


# These change nothing in an answer. Special tokens other than the end token are never skipped or spaced.
ENGINE_BOOKKEEPING = frozenset(
    {
        *("user", "request_id", "rid", "session_id", "custom_labels", "stream_interval"),
        *("skip_special_tokens", "spaces_between_special_tokens", "truncation_side"),
    }
)
# Both of OpenAI's conversation APIs take these for billing, storage and their own cache.
OPENAI_BOOKKEEPING = ENGINE_BOOKKEEPING | {
    *("metadata", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store"),
}

ENGINE_FIELDS = {
    **dict.fromkeys(
        (
            *("use_beam_search", "allowed_token_ids", "bad_words", "logprob_token_ids", "stop_regex"),
            *("truncate_prompt_tokens", "prompt_embeds", "input_ids", "documents", "chat_template"),
            *("lora_path", "session_params", "kv_transfer_params", "vllm_xargs", "custom_params"),
            *("logits_processors", "custom_logit_processor", "repetition_detection"),
            *("guided_grammar", "ebnf", "structural_tag", "guided_whitespace_pattern"),
            *("return_hidden_states", "return_routed_experts", "return_meta_info", "return_prompt_text"),
            *("return_tokens_as_token_ids", "return_token_offsets", "return_token_strs"),
        ),
        Unsupported(),
    ),
    **dict.fromkeys(
        ("guided_json", "guided_regex", "guided_choice", "json_schema", "regex"), _use("structured_outputs")
    ),
    "extra_key": _use("cache_salt"),
    "no_stop_trim": _use("include_stop_str_in_output"),
    "return_prompt_token_ids": _use("return_token_ids"),
    "return_token_ids": Unsupported(why="token ids come only through Chat Completions and Completions"),
    "prompt_logprobs": Unsupported((), "this is not supported: use `echo` and `logprobs` on Completions"),
    "best_of": only(1),
    "length_penalty": only(1),
    "echo": only(False),
    "separate_reasoning": only(True),
    "stream_reasoning": only(True),
}

# A provider runs these itself. Their types often go on with a date or a variant.
_HOSTED_TOOLS = (
    *("web_search", "web_fetch", "file_search", "tool_search", "x_search", "browser_search"),
    *("code_interpreter", "code_execution", "image_generation", "mcp", "advisor"),
)


def is_hosted(tool_type: object) -> bool:
    """A hosted tool that is merely offered is left out, and the model answers without it."""
    return isinstance(tool_type, str) and tool_type.startswith(_HOSTED_TOOLS)
