"""A field that one of our APIs or a vendor's SDK knows is honoured, refused, or listed here as harmless."""

import collections.abc
import json
import re
import typing
from typing import get_args, get_origin

import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as BetaMessagesParams
from anthropic.types.message_create_params import MessageCreateParamsStreaming as MessagesParams
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatParams
from openai.types.completion_create_params import CompletionCreateParamsStreaming as CompletionParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as ResponsesParams
from typing_extensions import get_type_hints, is_typeddict

from thinkrelay.model.conversation import ALL_THOUGHTS
from thinkrelay.router.api.bodies import parse_body
from thinkrelay.router.api.chat.request import ChatBody
from thinkrelay.router.api.completions import CompletionBody
from thinkrelay.router.api.field_rule import Unheeded
from thinkrelay.router.api.fields import fields_renamed
from thinkrelay.router.api.known_fields import HARMLESS, KNOWN, is_hosted
from thinkrelay.router.api.messages.request import MessagesBody
from thinkrelay.router.api.responses.request import ResponsesBody, StatelessBody
from thinkrelay.router.api.responses.tools import Toolbox
from thinkrelay.router.errors import ApiError, unhonoured
from thinkrelay.router.prepare.validation import validate
from thinkrelay.router.request import Caller

ASK = {"role": "user", "content": "Hello"}
SCHEMA = {"type": "object", "properties": {"shelf": {"type": "integer"}}}
BODIES = {
    "chat": (ChatBody, {"messages": [ASK]}),
    "completions": (CompletionBody, {"prompt": "Hello"}),
    "responses": (StatelessBody, {"input": [ASK]}),
    "messages": (MessagesBody, {"messages": [ASK]}),
}
CONVERSATIONS = ("chat", "responses", "messages")
SDKS = [
    ("chat", ChatParams),
    ("completions", CompletionParams),
    ("responses", ResponsesParams),
    ("messages", MessagesParams),
    ("messages", BetaMessagesParams),
]
# What a field needs beside it to have its effect.
BESIDE = {
    "tool_choice": {
        "chat": {"tools": [{"function": {"name": name}} for name in "ab"]},
        "responses": {"tools": [{"name": name} for name in "ab"]},
        "messages": {"tools": [{"name": name, "input_schema": SCHEMA} for name in "ab"]},
    },
    "stream_options": {api: {"stream": True} for api in BODIES},
}

# These cannot change an answer. Each pattern matches the end of a field's path, and covers all below it.
LISTED_AS_HARMLESS = r"""
    # Billing, accounts, storage and speed.
    ^(user|metadata|safety_identifier|service_tier|speed|inference_geo|store|storage_routing|billing_policy)
    | ^(user_profile_id|workspace_id|access_programs|betas|diagnostics|prediction|background_options)
    | ^stream_options\.include_obfuscation | \.eager_input_streaming
    # A provider's own cache.
    | cache_control | prompt_cache_(key|retention|breakpoint)
    | ^prompt_cache_options(\.(mode|ttl|comparison_response_id))?
    # What to do in cases that do not arise here, or that end in an error.
    | ^(fallbacks|fallback_credit_token|server_timeout_minutes|max_tool_calls|truncation|resumption)
    | ^thinking\.block_binding | \.transformations
    # Hints for a provider's own models, which no template reads.
    | verbosity | ^image | \.detail | ^reasoning\.(summary|generate_summary) | ^input\.phase
    # Every tool is offered from the start, and the model calls it and waits.
    | \.(defer_loading|async|output_schema|caller)
    # A format's schema is enforced, and not shown.
    | (json_schema|format)\.(name|description)
    # What came with a past answer.
    | ^input\.(id|status) | \.(annotations|logprobs|citations|signature) | ^input\.encrypted_content
    | content\[redacted_thinking\]\.data | ^input\[(function|custom_tool)_call_output\]\.(name|namespace)
    # The file's own header gives its type.
    | \.media_type
"""


def read(api, **fields):
    """All that the router takes from a body."""
    shape, least = BODIES[api]
    body, caller = parse_body(json.dumps(least | fields).encode(), shape), Caller(api)
    body.find_unheeded(found := Unheeded())
    if found.refused:
        raise unhonoured(found.refused)
    with fields_renamed(body.field_names()):
        if api == "responses":
            request, more = body.request(caller, Toolbox(body.tools or []), [], body.items()), None
        elif api == "messages":
            request, more = body.request(caller, model_thinks=True), body.omits_thinking
        else:
            request, more = body.request(caller, *[8] * (api == "completions")), body.extras()
        validate(request, most_choices=8, vocabulary_size=100)
    request.caller = None
    return request, more


def outcome(api, fields):
    try:
        return read(api, **fields)
    except ApiError as error:
        assert error.status == 400
        return None


def is_list(hint):
    return get_origin(hint) in (list, collections.abc.Iterable, collections.abc.Sequence) or (
        "SequenceNotStr" in str(get_origin(hint))
    )


def alternatives(hint):
    """The types that a value may have, each with whether it stands in a list."""
    if is_list(hint):
        return [(inner, True) for inner, _ in alternatives(get_args(hint)[0])]
    if get_origin(hint) in (None, typing.Literal, dict):
        return [] if hint is type(None) else [(hint, False)]
    members = get_args(hint)[:1] if get_origin(hint) is typing.Annotated else get_args(hint)
    return [one for member in members for one in alternatives(member)]


def least_of(shape):
    """An object with only what its type demands."""
    hints = get_type_hints(shape, include_extras=True)
    needed = [name for name, hint in hints.items() if get_origin(hint) is typing.Required or name == "type"]
    return {name: samples(hints[name])[0] for name in needed}


def samples(hint):
    """Values of a type that differ in meaning."""
    plain = {str: ["a", "b"], int: [1, 2], float: [0.5, 0.25], bool: [True, False]}
    values = []
    for kind, listed in alternatives(hint):
        if is_typeddict(kind):
            own = [least_of(kind)]
        elif get_origin(kind) is typing.Literal:
            own = get_args(kind)
        else:
            own = plain.get(kind, [SCHEMA, {"type": "object"}])
        values += [[one] if listed else one for one in own]
    return values


def walk(api, shape, start, placed, path=""):
    """Each field that may stand in an object of this type, and what becomes of it."""
    for name, hint in get_type_hints(shape).items():
        beside = {} if path else BESIDE.get(name, {}).get(api, {})

        def body_with(value, name=name, beside=beside):
            return placed(start | {name: value}) | beside

        if name == "type" or (name == "role" and path):
            continue
        results = [outcome(api, body_with(value)) for value in samples(hint)]
        without = outcome(api, placed(start) | beside)
        inside = []
        for kind, listed in alternatives(hint):
            if not is_typeddict(kind) or name == "input_schema":
                continue
            inner = least_of(kind)

            def inner_placed(value, listed=listed, body_with=body_with):
                return body_with([value] if listed else value)

            accepted = outcome(api, inner_placed(inner))
            if accepted and not is_hosted(inner.get("type")) and "left out" not in repr(accepted):
                label = inner.get("role") or inner.get("type")
                inside += walk(api, kind, inner, inner_placed, f"{path}.{name}" + f"[{label}]" * bool(label))
        if inside:
            yield from inside
        elif None in results:
            yield f"{path}.{name}", "refused"
        else:
            yield f"{path}.{name}", "honoured" if any(one != without for one in results) else "ignored"


def is_listed(path):
    spellings = (path[1:], re.sub(r"\[.*?\]", "", path[1:]))
    return any(re.search(rf"(?x)(?:{LISTED_AS_HARMLESS})(?:$|[.\[])", one) for one in spellings)


@pytest.mark.parametrize(("api", "params"), SDKS, ids=[params.__module__ for _, params in SDKS])
def test_no_field_of_an_sdk_is_ignored_unless_it_is_listed_as_harmless(api, params):
    fates = list(walk(api, params, {}, lambda body: body))
    ignored = {path for path, fate in fates if fate == "ignored" and not is_listed(path)}
    assert not ignored, "\n".join(sorted(ignored))
    deep = {
        "chat": ".messages[assistant].tool_calls[function].function.arguments",
        "completions": ".stream_options.include_usage",
        "responses": ".tools[namespace].tools[custom].format[grammar].definition",
        "messages": ".messages[user].content[tool_result].content[image].source[url].url",
    }
    assert (deep[api], "honoured") in fates


@pytest.mark.parametrize("api", BODIES)
def test_no_api_takes_a_field_of_another_for_unknown(api):
    ours = {
        name
        for shape in (ChatBody, CompletionBody, MessagesBody, ResponsesBody)
        for name in shape.model_fields
    }
    names = ours.union(*(get_type_hints(params) for _, params in SDKS))
    known = {*KNOWN, *HARMLESS, *BODIES[api][0].model_fields, *BODIES[api][0].shapes}
    assert names - known <= {"explain", "image"}


def tool(api, **described):
    described = {"name": "find", **described}
    return {"tools": [{"type": "function", "function": described} if api == "chat" else described]}


def history(api, *messages):
    return {"input" if api == "responses" else "messages": [*messages, ASK]}


STRICT = {"type": "json_schema", "schema": SCHEMA, "strict": True}
SPELLINGS = [
    [
        {"system": "Be brief."},
        {"instructions": "Be brief."},
        {"system": [{"type": "text", "text": "Be brief."}]},
    ],
    [{"max_tokens": 7}, {"max_completion_tokens": 7}, {"max_output_tokens": 7}],
    [{"stop": "END"}, {"stop_sequences": ["END"]}],
    [{"reasoning_effort": "low"}, {"reasoning": {"effort": "low"}}, {"output_config": {"effort": "low"}}],
    [{"thinking_token_budget": 9}, {"thinking": {"budget_tokens": 9}}],
    [{"enable_thinking": False}, {"enable_thinking": "false"}, {"thinking": "false"}, {"think": "False"}],
    [{"parallel_tool_calls": False}, {"parallel_tool_calls": "false"}],
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA, "strict": True}}},
        {"response_format": STRICT},
        {"response_format": STRICT | {"type": "json_object"}},
        {"text": {"format": STRICT}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"output_format": STRICT, "response_format": {"type": "text"}},
    ],
]


@pytest.mark.parametrize("api", CONVERSATIONS)
def test_every_spelling_of_a_setting_means_the_same(api):
    schemas = [tool(api, parameters=SCHEMA), tool(api, input_schema=SCHEMA)]
    for first, *others in (*SPELLINGS, schemas):
        assert read(api, **first) != read(api), first
        for fields in others:
            assert read(api, **fields) == read(api, **first), fields
    assert read(api, **schemas[1])[0].input.output.tools[0].parameters == SCHEMA


def clearing(**keep):
    return {"context_management": {"edits": [{"type": "clear_thinking_20251015", **keep}]}}


@pytest.mark.parametrize("api", CONVERSATIONS)
@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, None),
        ({"reasoning": {"context": "auto"}}, None),
        ({"thinking": {"type": "enabled", "clear_thinking": False}}, ALL_THOUGHTS),
        ({"thinking": {"keep": "all"}}, ALL_THOUGHTS),
        ({"preserve_thinking": True, "reasoning_history": "preserved"}, ALL_THOUGHTS),
        ({"reasoning": {"context": "all_turns"}}, ALL_THOUGHTS),
        (clearing(keep="all"), ALL_THOUGHTS),
        (clearing(keep={"type": "thinking_turns", "value": 2}), 2),
        (clearing(), 1),
        ({"clear_thinking": True, "preserve_thinking": False}, 1),
        ({"reasoning": {"context": "current_turn"}}, 1),
        ({"reasoning_history": "disabled"}, 0),
    ],
)
def test_every_vendors_field_for_keeping_thoughts_is_read(api, fields, kept):
    assert read(api, **fields)[0].input.kept_thoughts == kept


@pytest.mark.parametrize("fields", [{"clear_thinking": True, "preserve_thinking": True}, clearing(keep=7)])
def test_an_unclear_wish_to_keep_thoughts_is_refused(fields):
    assert outcome("chat", fields) is None


@pytest.mark.parametrize("api", CONVERSATIONS)
@pytest.mark.parametrize("gap", ["\n", "\r\n\r\n", " ", ""])
def test_the_attribution_line_is_left_out_on_every_api(api, gap):
    line = "x-anthropic-billing-header: cc_version=2.1.a; cch=5e1f0;"
    plain = read(api, system="Be brief.")
    assert (
        read(api, system=f"{line}{gap}Be brief.") == read(api, system=line, instructions="Be brief.") == plain
    )
    assert read(api, **history(api, {"role": "system", "content": line + gap})) == read(api)
    assert read(api, **history(api, {"role": "user", "content": line}))[0].input.messages[0].content == line


def test_fields_of_messages_and_tools_are_honoured():
    def conversation(api, **fields):
        return read(api, **fields)[0].input

    said = {"role": "assistant", "content": None, "refusal": "No.", "thinking": "Hm."}
    past = conversation("chat", **history("chat", said)).messages[0]
    assert (past.content, past.reasoning) == ("No.", "Hm.")
    failed = {"role": "tool", "tool_call_id": "c", "content": "No such bed.", "is_error": True}
    assert conversation("chat", **history("chat", failed)).messages[0].content == "Error: No such bed."
    assert conversation("chat", thinking={"type": "adaptive"}).thinking
    assert conversation("chat", tools=[{"function": {"name": "a"}, "strict": True}]).output.tools[0].strict
    assert not read("chat", thinking={"type": "enabled", "display": "omitted"})[0].include_reasoning
    note = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    later = note | {"content": "Rest.", "output_config": {"effort": "low"}}
    shown = conversation("messages", messages=[ASK, note, ASK, later], output_config={"effort": "high"})
    assert ([one.content for one in shown.messages], shown.reasoning_effort) == (
        ["Hello", "Hello", "Rest."],
        "low",
    )


CALLS = [{"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}]
CALLED = {"role": "assistant", "content": "", "tool_calls": CALLS}
CALLED_WITH_INPUT = CALLED | {"tool_calls": [{"function": {"name": "find", "input": {"shelf": 1}}}]}
RESULT = {"type": "tool_result", "tool_use_id": "c", "output": "dry"}


@pytest.mark.parametrize(
    ("api", "fields", "named", "instead"),
    [
        ("completions", {"image_data": ["AAAA"]}, "image_data", "Chat Completions"),
        ("completions", {"system": "Be brief."}, "system", "Chat Completions"),
        ("completions", {"enable_thinking": False}, "enable_thinking", "Chat Completions"),
        ("chat", {"input": "Hello"}, "input", "`messages`"),
        ("chat", {"extra_body": {"top_k": 1}}, "extra_body", "top of the body"),
        ("chat", {"web_search_options": {}}, "web_search_options", "function"),
        ("chat", {"messages": [ASK | {"temperature": 0}]}, "messages[0].temperature", "top of the body"),
        ("chat", {"messages": [ASK | {"tool_calls": CALLS}]}, "messages[0].tool_calls", "assistant"),
        (
            "chat",
            history("chat", CALLED_WITH_INPUT),
            "messages[0].tool_calls[0].function.input",
            "`arguments`",
        ),
        (
            "chat",
            {"tools": [{"function": {"name": "a"}, "parameters": SCHEMA}]},
            "tools[0].parameters",
            "`function`",
        ),
        ("chat", {"thinking": {"enabled": False}}, "thinking.enabled", "`enable_thinking`"),
        (
            "chat",
            {"response_format": {"type": "text", "schema": SCHEMA}},
            "response_format.type",
            "json_schema",
        ),
        (
            "chat",
            {"reasoning_effort": "low", "reasoning": {"effort": "high"}},
            "reasoning_effort",
            "only one",
        ),
        ("responses", {"messages": [ASK]}, "messages", "`input`"),
        ("responses", history("responses", CALLED), "input[0].tool_calls", "`function_call`"),
        (
            "responses",
            {"text": {"format": STRICT}, "response_format": {"type": "json_object"}},
            "text.format",
            "only one",
        ),
        ("messages", history("messages", CALLED), "messages[0].tool_calls", "`tool_use`"),
        (
            "messages",
            {"messages": [ASK | {"content": [RESULT]}]},
            "messages[0].content[0].output",
            "`content`",
        ),
        ("messages", {"tool_choice": {"type": "any", "name": "a"}}, "tool_choice.name", "named"),
        ("messages", {"logprobs": True}, "logprobs", "Chat Completions"),
        (
            "messages",
            {"context_management": {"edits": [{"type": "compact_20260112"}]}},
            "context_management",
            "client",
        ),
    ],
)
def test_a_refusal_names_the_field_and_what_to_send(api, fields, named, instead):
    with pytest.raises(ApiError) as refusal:
        read(api, **fields)
    assert (refusal.value.status, refusal.value.field) == (400, named) and instead in refusal.value.message


@pytest.mark.parametrize("api", CONVERSATIONS)
def test_values_that_ask_for_nothing_pass_at_any_depth(api):
    idle = {"tool_calls": [], "function_call": None, "audio": None, "images": [], "prefix": False, "novel": 1}
    said = {"role": "assistant", "content": "Hi"}
    top = {
        "system": "",
        "logprobs": False,
        "response_format": {"type": "text"},
        "extra_body": {"top_k": None},
    }
    assert read(api, **history(api, said | idle), **top) == read(api, **history(api, said))


def test_a_mistake_in_every_message_gives_a_short_refusal():
    with pytest.raises(ApiError) as refusal:
        read("messages", **history("messages", *[CALLED] * 1000))
    assert len(refusal.value.message) < 10_000
