"""The fields that we know, and why each is refused where nothing reads it. `field_rule` applies this."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

Api = Literal["chat", "completions", "responses", "messages", "generate"]


class Refusal(NamedTuple):
    """Why a field is refused, and what to send instead."""

    why: str = "this is not supported: leave it out"
    defaults: tuple[object, ...] = (False,)  # These ask for nothing, as null and empty values do.
    by_api: Mapping[str, str] = MappingProxyType({})  # An API may have its own `why`.
    empty: tuple[object, ...] = (None, "", [], {})
    excused: Callable[[Any], bool] | None = None  # It finds values that ask for nothing and cannot be listed.

    def applies_to(self, value: object) -> bool:
        if isinstance(value, dict):
            value = {key: inner for key, inner in value.items() if inner is not None}
        return not (value in self.empty or value in self.defaults or (self.excused and self.excused(value)))

    def reason(self, api: Api) -> str:
        return self.by_api.get(api, self.why)


def only(*values: object) -> Refusal:
    return Refusal(f"only {' or '.join(map(repr, values))} is supported", values)


def use(instead: str, defaults: tuple[object, ...] = (False,), **by_api: str) -> Refusal:
    said = "this is not supported here: use {}".format
    return Refusal(said(instead), defaults, {api: said(own) for api, own in by_api.items()})


def _setting(*defaults: object) -> Refusal:
    """Every API reads this at the top of its body."""
    return Refusal("this belongs at the top of the body", defaults)


def _conversation_setting(*defaults: object) -> Refusal:
    elsewhere = "a raw prompt has no template, tools or thought to apply this to: use Chat Completions"
    return _setting(*defaults)._replace(by_api={"completions": elsewhere})


def _named(refusals: Mapping[str, Refusal]) -> dict[str, Refusal]:
    return {name: refusal for names, refusal in refusals.items() for name in names.split()}


def only_clears_thoughts(management: object) -> bool:
    """Claude Code always sends such an edit."""
    edits = management.get("edits") if isinstance(management, dict) else None
    return isinstance(edits, list) and all(
        isinstance(edit, dict) and str(edit.get("type")).startswith("clear_thinking") for edit in edits
    )


_NO_TOOLS = "this router runs no tools: offer a function, and run it in the client"
_NO_STATE = "this router keeps no such state: send the whole conversation"
_NO_LOGPROBS = "log probabilities come only through `logprobs` on Chat Completions and Completions"

# These change nothing in an answer, wherever they stand. Special tokens are never skipped or spaced.
HARMLESS = frozenset(
    """
    user metadata client_metadata safety_identifier service_tier speed inference_geo store storage_routing
    billing_policy user_profile_id workspace_id access_programs betas diagnostics server_timeout_minutes
    fallbacks fallback_credit_token background_options max_tool_calls truncation prediction verbosity
    cache_control prompt_cache_key prompt_cache_retention include_obfuscation
    request_id rid session_id custom_labels stream_interval
    skip_special_tokens spaces_between_special_tokens truncation_side
    """.split()  # noqa: SIM905
)

# The fields of our APIs, of OpenAI's and Anthropic's SDKs, and of vLLM and SGLang, that can change an answer.
KNOWN = _named(
    {
        # What the model is given.
        "messages prompt input_ids prompt_token_ids prompt_embeds input_embeds": use(
            "`messages`", responses="`input`", completions="`prompt`"
        ),
        "input": use(
            "`messages`, or `arguments` in a call",
            responses="`input` at the top of the body, or `arguments` in a function's call",
            messages="`messages`, or a `tool_use` block",
            completions="`prompt`",
        ),
        "system instructions": _conversation_setting(),
        "content refusal documents": use("a message's `content`", completions="`prompt`"),
        "text": use("a message's `content`, or a part of type text", completions="`prompt`"),
        "name": use("a named `tool_choice`, or put the name in the text", completions="`prompt`"),
        "image_url image_data images multi_modal_data": use(
            "a part of type `image_url` that holds the image or its URL",
            responses="a part of type `input_image` that holds the image or its URL",
            messages="a block of type `image` that holds the image or its URL",
            completions="Chat Completions for images",
        ),
        "audio input_audio audio_url audio_data video_url video_data file file_data file_url": Refusal(
            "only text and images are supported"
        ),
        "file_id": Refusal("this router stores no files: send the image itself, or its URL"),
        "modalities": only(["text"]),
        "previous_response_id conversation thread session_params": Refusal(
            _NO_STATE, by_api={"responses": "use `previous_response_id` at the top of the body"}
        ),
        "compaction": Refusal("this router does not shorten conversations: do that in the client"),
        "context_management": Refusal(
            "this router does not shorten conversations: do that in the client", excused=only_clears_thoughts
        ),
        "resumption": Refusal(_NO_STATE, ({"type": "disabled"}, {"type": "enabled"})),
        "continue_final_message prefix partial": use(
            "`continue_final_message` on Chat Completions", messages="a last `assistant` message"
        ),
        "add_generation_prompt": use("`continue_final_message` on Chat Completions", (True,)),
        "clear_at": use("a `system` message on Messages", ("never",)),
        # Tools, calls and results.
        "tools": _conversation_setting(),
        "tool_choice": _conversation_setting("auto", "none", {"type": "auto"}, {"type": "none"}),
        "parallel_tool_calls": _conversation_setting(True),
        "disable_parallel_tool_use": use("`parallel_tool_calls` at the top of the body"),
        "functions": use("`tools`", completions="Chat Completions"),
        "function_call": use("`tool_choice`, and `tool_calls` in a message", ("none", "auto")),
        "allowed_tools": use("a `tool_choice` of type `allowed_tools`", messages="a shorter list of `tools`"),
        "function custom parameters input_schema description": use(
            "`function` with `name`, `description` and `parameters`, in `tools`",
            responses="a tool with `name`, `description` and `parameters`",
            messages="a tool with `name`, `description` and `input_schema`",
            completions="Chat Completions for tools",
        ),
        "input_examples": use("the tool's `description`"),
        "namespace toolset_name": use("the tool's whole name"),
        "allowed_callers": Refusal(
            'only the model calls tools here: allow "direct"',
            excused=lambda callers: isinstance(callers, list) and "direct" in callers,
        ),
        "tool_calls arguments": use(
            "an assistant's `tool_calls`, with `function.arguments`",
            responses="an item of type `function_call`, with `arguments`",
            messages="a block of type `tool_use`, with `input`",
        ),
        "tool_call_id tool_use_id call_id output": use(
            "a message with the role `tool`, `tool_call_id` and `content`",
            responses="an item of type `function_call_output`, with `call_id` and `output`",
            messages="a block of type `tool_result`, with `tool_use_id` and `content`",
        ),
        "is_error": Refusal("say in the result's text that the call failed"),
        "mcp_servers container": Refusal(_NO_TOOLS),
        "web_search_options": Refusal(_NO_TOOLS, empty=(None,)),
        # Thinking.
        "thinking reasoning reasoning_content": use(
            "it at the top of the body, or an assistant's `reasoning_content` for a past thought",
            (),
            responses="it at the top of the body, or an item of type `reasoning` for a past thought",
            messages="it at the top of the body, or a block of type `thinking` for a past thought",
            completions="Chat Completions",
        ),
        "enable_thinking think reasoning_effort thinking_token_budget thinking_budget chat_template_kwargs": (
            _conversation_setting()
        ),
        "preserve_thinking clear_thinking reasoning_history": _conversation_setting()._replace(defaults=()),
        "include_reasoning": _conversation_setting(True),
        "effort": use("`reasoning_effort` at the top of the body", completions="Chat Completions"),
        "budget_tokens max_thinking_tokens task_budget": use(
            "`thinking_token_budget` or `max_tokens` at the top of the body", (), completions="`max_tokens`"
        ),
        "separate_reasoning stream_reasoning": only(True),
        # The answer's form.
        "response_format": _setting({"type": "text"}),
        "structured_outputs": _setting(),
        "output_config output_format": use("it at the top of the body", completions="`response_format`"),
        "format schema json_schema": use("`response_format` at the top of the body", ({"type": "text"},)),
        "strict": use("`strict` beside the schema"),
        """guided_json guided_regex guided_choice guided_grammar json_object regex choice grammar ebnf
        structural_tag""": use("`structured_outputs`"),
        """whitespace_pattern guided_whitespace_pattern disable_any_whitespace
        disable_additional_properties""": use("`structured_outputs` with `regex` or `grammar`"),
        "citations": Refusal(
            "this router writes no citations: leave it out",
            ({"enabled": False},),
            excused=lambda cited: isinstance(cited, list),  # These belong to a past answer.
        ),
        # Sampling.
        """model temperature top_p top_k min_p seed logit_bias frequency_penalty presence_penalty
        repetition_penalty max_tokens max_completion_tokens max_output_tokens stop stop_sequences
        stop_token_ids bad_words cache_salt add_special_tokens""": _setting(),
        "min_tokens ignore_eos include_stop_str_in_output priority stream": _setting(False),
        "n": _setting(1),
        "sampling_params extra_body": Refusal("put its fields at the top of the body"),
        "max_new_tokens": use("`max_tokens`"),
        "min_new_tokens": use("`min_tokens`"),
        "extra_key": use("`cache_salt`"),
        "no_stop_trim": use("`include_stop_str_in_output`"),
        "best_of length_penalty": only(1),
        """use_beam_search allowed_token_ids stop_regex truncate_prompt_tokens chat_template suffix
        lora_path kv_transfer_params vllm_xargs custom_params logits_processors custom_logit_processor
        repetition_detection mm_processor_kwargs media_io_kwargs moderation background prewarm""": Refusal(),
        # What comes with the answer.
        "logprobs top_logprobs return_logprob top_logprobs_num": Refusal(_NO_LOGPROBS),
        "prompt_logprobs": use("Chat Completions or Completions", ()),
        "include": Refusal(
            _NO_LOGPROBS,
            excused=lambda more: isinstance(more, list) and "message.output_text.logprobs" not in more,
        ),
        "echo": use("Completions"),
        "return_token_ids return_prompt_token_ids": use(
            "`return_token_ids` on Chat Completions or Completions"
        ),
        "continuous_usage_stats": use("`stream_options` on Chat Completions or Completions"),
        """logprob_token_ids return_hidden_states return_routed_experts return_meta_info return_prompt_text
        return_tokens_as_token_ids return_token_offsets return_token_strs""": Refusal(),
    }
)

# A provider runs these itself. Their types often go on with a date or a variant.
_HOSTED_TOOLS = (
    *("web_search", "web_fetch", "file_search", "tool_search", "x_search", "browser_search"),
    *("code_interpreter", "code_execution", "image_generation", "mcp", "advisor"),
)


def is_hosted(tool_type: object) -> bool:
    """A hosted tool that is merely offered is left out, and the model answers without it."""
    return isinstance(tool_type, str) and tool_type.startswith(_HOSTED_TOOLS)
