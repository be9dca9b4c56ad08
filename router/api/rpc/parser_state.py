"""What a parser starts from, on its way out through `Prepare` and back in through `Parse`."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import to_json

from thinkrelay.model import Conversation, Message, Model
from thinkrelay.parsers import ChoiceState, OutputSpec, ReasoningPrefill, Schema, Thinking
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.api.rpc.request import FIELDS, TOOL_MODES, to_output
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.generation.plan import Plan
from thinkrelay.router.prepare.toolsets import checked_digest, with_types
from thinkrelay.router.prepare.validation import validate
from thinkrelay.router.request import Caller, Request, Sampling

_TAILS = {
    api.TAIL_OPEN: Thinking.OPEN,
    api.TAIL_CLOSED: Thinking.CLOSED,
    api.TAIL_UNDECIDED: Thinking.UNDECIDED,
}
_WIRE_TAILS = {thinking: tail for tail, thinking in _TAILS.items()}
_WIRE_MODES = {choice: mode for mode, choice in TOOL_MODES.items()}
_MOST_NEWLINES = 16
_REMEDY = "Pass what Prepare returned, unchanged"


class ParsingModel(NamedTuple):
    """What `Parse` needs of a served model. It holds no fleet, so a job can take it to a helper."""

    name: str
    model: Model
    fingerprint: str
    context_length: int


def describe_state(plan: Plan) -> api.ParserState:
    prefill, spec = plan.prompt.prefill, plan.prompt.spec
    described = dataclasses.asdict(prefill)
    described["tail"] = _WIRE_TAILS[prefill.tail]
    return api.ParserState(
        fingerprint=plan.served.fingerprint,
        model=plan.served.main_name,
        reasoning_prefill=api.ReasoningPrefill(**described, starts_in_reasoning=prefill.starts_in_reasoning),
        tools=[
            api.Tool(name=tool.name, parameters_json=_json(tool.parameters), strict=tool.strict)
            for tool in spec.tools
        ],
        tool_choice=api.ToolChoice(
            mode=_WIRE_MODES[spec.tool_choice], name=spec.named_tool, allowed=spec.allowed_tools
        ),
        parallel_tool_calls=spec.parallel_calls,
        response_schema_json=_json(spec.response_schema),
        response_regex=spec.response_regex,
        response_choices=spec.response_choices,
        response_tag_json=_json(spec.response_tag),
        stop=spec.stop,
        include_stop_str_in_output=spec.keeps_stop,
        min_tokens=spec.stop_after,
        stop_token_ids=plan.request.sampling.stop_token_ids,
        include_reasoning=plan.request.include_reasoning,
        explain=plan.request.explain,
        earlier_calls=spec.earlier_calls,
        prompt_tokens=len(plan.prompt.ids),
        thinking_token_budget=plan.request.thinking_budget,
    )


def check_state(
    first: api.ParseRequest, models: Sequence[ParsingModel], caller: Caller
) -> tuple[ParsingModel, ReasoningPrefill, OutputSpec]:
    """The client has held the state, so it is checked like any request."""
    if not first.HasField("parser_state"):
        problem = f"is required, since tokens do not show whether the prompt left a thought open. {_REMEDY}"
        raise invalid("parser_state", problem)
    given = first.parser_state
    prefill = _prefill(given.reasoning_prefill)
    if not (fitting := [one for one in models if one.fingerprint == given.fingerprint]):
        message = (
            f"The state was prepared for the tokenizer and format {given.fingerprint[:128]!r}, "
            f"but this router has {', '.join(repr(one.fingerprint) for one in models)}."
        )
        raise ApiError(412, "parser_state_mismatch", message, "parser_state.fingerprint")
    # Another router may know the model by another name.
    served = max(fitting, key=lambda one: (one.name == given.model, one.context_length))
    try:
        spec = dataclasses.replace(to_output(given, given.min_tokens), earlier_calls=given.earlier_calls)
        sampling = Sampling(stop_token_ids=given.stop_token_ids)
        request = Request(caller, "", Conversation([Message("user")], spec), sampling)
        validate(request, 1, len(served.model.vocabulary))
        digest = checked_digest(spec.tools)
    except ApiError as error:
        field = error.field or ""
        problem = error.message.removeprefix(f"{field}: ")
        raise invalid(f"parser_state.{FIELDS.get(field, field).removeprefix('sampling.')}", problem) from None
    return served, prefill, dataclasses.replace(spec, tools=with_types(spec.tools, digest))


def restore_state(
    first: api.ParseRequest, model: Model, prefill: ReasoningPrefill, spec: OutputSpec
) -> ChoiceState:
    given, vocabulary = first.parser_state, model.vocabulary
    if given.stop_token_ids and not spec.keeps_stop:
        vocabulary = vocabulary.also_ending_at(given.stop_token_ids)
    state = ChoiceState(model.format, vocabulary, prefill, spec)
    state.engine_defers = first.engine_defers_grammar
    if given.HasField("thinking_token_budget"):
        state.limit_thought(given.thinking_token_budget)
    return state


def _prefill(given: api.ReasoningPrefill) -> ReasoningPrefill:
    field = "parser_state.reasoning_prefill"
    tail = _TAILS.get(given.tail)
    if tail is None:
        raise invalid(field, f"is required, with its tail. {_REMEDY}")
    opened = tail is Thinking.OPEN
    expectation_fits = tail is Thinking.UNDECIDED or given.expects_reasoning == opened
    if given.starts_in_reasoning != opened or not expectation_fits or given.newlines > _MOST_NEWLINES:
        raise invalid(field, f"contradicts itself. {_REMEDY}")
    evidence = (given.marker[:256], given.offset, given.rule[:256])
    return ReasoningPrefill(tail, given.expects_reasoning, *evidence, given.newlines)


def _json(schema: Schema | None) -> str:
    return "" if schema is None else to_json(schema).decode()
