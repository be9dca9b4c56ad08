"""Fields that several APIs spell alike."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NotRequired, TypeVar

from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from thinkrelay.parsers import OutputSpec
from thinkrelay.parsers.spec import Schema
from thinkrelay.router.api.field_rule import Parameters, Shape
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.prepare.validation import json_object
from thinkrelay.router.request import Sampling

Key = TypeVar("Key")
Value = TypeVar("Value")
Items = Annotated[list[Value], Field(fail_fast=True)]


class StreamOptions(Parameters):
    without_effect = frozenset({"include_usage"})


class StructuredOutputs(Parameters):
    schema_given: Schema | str | None = Field(None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: Annotated[Items[str], Field(min_length=1)] | None = None
    grammar: str | None = None
    structural_tag: Schema | str | None = None

    @property
    def forms_given(self) -> int:
        texts = self.regex, self.choice, self.grammar, self.structural_tag
        return sum(one is not None for one in (self.schema_given, self.json_object or None, *texts))

    def applied_to(self, output: OutputSpec) -> OutputSpec:
        schema = {"type": "object"} if self.json_object else _as_object("json", self.schema_given)
        tag = _as_object("structural_tag", self.structural_tag)
        if not (given := self.forms_given):
            return output
        if given > 1 or output.response_schema is not None or output.demands_text:
            raise invalid(
                "structured_outputs", "give only one schema, regex, list of choices, grammar or tag"
            )
        if self.grammar is not None:
            if "::=" not in self.grammar:
                raise invalid(
                    "structured_outputs", "a grammar must be in EBNF, and have a rule `root ::= ...`"
                )
            tag = {"format": {"type": "grammar", "grammar": self.grammar}}
        return replace(
            output,
            response_schema=schema,
            response_regex=self.regex,
            response_choices=tuple(self.choice or ()),
            response_tag=tag,
            strict_response=self.schema_given is not None,
        )


def _as_object(name: str, given: Schema | str | None) -> Schema | None:
    return json_object(f"structured_outputs.{name}", given) if isinstance(given, str) else given


class _JsonSchema(TypedDict):
    schema: NotRequired[Schema | None]
    strict: NotRequired[bool | None]


class AnswerFormat(_JsonSchema):
    """Chat Completions nests the schema in `json_schema`, and the other APIs do not. Either is taken."""

    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: NotRequired[_JsonSchema | None]
    # A structural tag has the first of these, or the other two.
    format: NotRequired[Schema | None]
    structures: NotRequired[Items[Schema] | None]
    triggers: NotRequired[Items[str] | None]


# The schema is enforced and not shown, so its name and description could reach no model.
_JSON_SCHEMA = Shape("schema strict", harmless="name description")
_ANY_FORMAT = Shape("schema strict", harmless="name description", inner={"json_schema": _JSON_SCHEMA})
ANSWER_FORMAT = Shape.by(
    "type",
    {"text json_object json_schema": _ANY_FORMAT, "structural_tag": Shape("format structures triggers")},
)


def _demanded(field: str, shape: AnswerFormat) -> dict[str, Any] | None:
    """The fields of `OutputSpec` that a format sets. Anthropic's schemas are strict by default."""
    if shape["type"] == "structural_tag":
        return {"response_tag": without_nulls(shape)}
    nested = shape.get("json_schema") or {}
    inside = f"{field}.json_schema"
    schema = agreed({f"{inside}.schema": nested.get("schema"), f"{field}.schema": shape.get("schema")})
    strict = agreed({f"{inside}.strict": nested.get("strict"), f"{field}.strict": shape.get("strict")})
    if shape["type"] == "text":
        if schema:
            raise invalid(f"{field}.type", "a format with a schema needs the type `json_schema`")
        return None
    if shape["type"] == "json_object" and not (schema or without_nulls(nested)):
        return {"response_schema": {"type": "object"}, "strict_response": False}
    schema = required(schema, f"{inside if nested or field == 'response_format' else field}.schema")
    strict = field.startswith("output_") if strict is None else strict
    return {"response_schema": schema, "strict_response": strict}


class SamplingParameters(Parameters):
    """OpenAI's, Anthropic's, and the extensions that vLLM and SGLang made common."""

    shapes: ClassVar[Mapping[str, Shape]] = {
        "response_format": ANSWER_FORMAT,
        "prompt_cache_options": Shape(),
    }

    model: str | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    min_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    logit_bias: dict[int, float | None] | None = None
    bad_words: Items[str] | None = None
    ignore_eos: bool | None = None
    stop: str | Items[str] | None = None
    stop_sequences: Items[str] | None = None
    stop_token_ids: Items[int] | None = None
    include_stop_str_in_output: bool | None = None
    response_format: AnswerFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    add_special_tokens: bool | None = None
    priority: int | None = None
    cache_salt: str | None = None
    n: int | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def field_names(self) -> Mapping[str, str]:
        names = dict(self.renamed)
        for name, shape in self._formats().items():
            if shape and shape["type"] != "text":
                names["response_format"] = name
        if self.structured_outputs and self.structured_outputs.forms_given:
            names["response_format"] = "structured_outputs"
        for name, limit in self._newer_limits().items():
            if limit is not None:
                names["max_tokens"] = name
        return names | {"stop": "stop_sequences"} if self.stop_sequences else names

    def _formats(self) -> dict[str, AnswerFormat | None]:
        """Each field that may give the answer's format."""
        return {"response_format": self.response_format}

    def _newer_limits(self) -> dict[str, int | None]:
        """These outrank `max_tokens`."""
        return {
            "max_completion_tokens": self.max_completion_tokens,
            "max_output_tokens": self.max_output_tokens,
        }

    def sampling(self, top_logprobs: int | None = None) -> Sampling:
        max_tokens = agreed(self._newer_limits())
        return Sampling(
            max_tokens=self.max_tokens if max_tokens is None else max_tokens,
            min_tokens=self.min_tokens or 0,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
            logit_bias=without_nulls(self.logit_bias),
            top_logprobs=top_logprobs,
            ignore_eos=bool(self.ignore_eos),
            stop_token_ids=self.stop_token_ids or (),
            bad_words=self.bad_words or (),
            priority=self.priority or 0,
            cache_salt=self.cache_salt or "",
        )

    def _with_extensions(self, output: OutputSpec) -> OutputSpec:
        """Add what these fields ask of the answer to what the API's own do."""
        formats = {name: _demanded(name, shape) for name, shape in self._formats().items() if shape}
        if demanded := agreed(formats):
            output = replace(output, **demanded)
        if self.stop or self.stop_sequences:
            stop = filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ())
            output = replace(
                output, stop=(*(self.stop_sequences or ()), *stop), stop_after=self.min_tokens or 0
            )
        if self.include_stop_str_in_output:
            output = replace(output, keeps_stop=True)
        return self.structured_outputs.applied_to(output) if self.structured_outputs else output


def without_nulls(given: Mapping[Key, Value | None] | None) -> dict[Key, Value]:
    return {key: value for key, value in (given or {}).items() if value is not None}


def agreed(spellings: Mapping[str, Value | None]) -> Value | None:
    """The value of a setting that has several names. Two that disagree are refused."""
    first, value = "", None
    for name, given in spellings.items():
        if value is None:
            first, value = name, given
        elif given is not None and given != value:
            raise invalid(name, f"disagrees with `{first}`: send only one of them")
    return value


def tool_schema(tool: Mapping[str, Any], field: str) -> Schema | None:
    """A tool's schema, under OpenAI's name or Anthropic's."""
    parameters, input_schema = tool.get("parameters"), tool.get("input_schema")
    if parameters and input_schema:
        return agreed({f"{field}.parameters": parameters, f"{field}.input_schema": input_schema})
    return parameters or (parameters if input_schema is None else input_schema)


def explanation(generation: Generation) -> dict[str, object]:
    """The field that `explain: true` adds to an answer."""
    return {"explain": generation.explanation()} if generation.request.explain else {}


def required(value: Value | None, field: str) -> Value:
    if value is None:
        raise invalid(field, "Field required")
    return value


@contextlib.contextmanager
def fields_renamed(names: Mapping[str, str]) -> Iterator[None]:
    """Put an API's own word for a field into an error that names it."""
    try:
        yield
    except ApiError as error:
        if error.field and error.field in names:
            if error.message.startswith(f"{error.field}: "):
                error.message = names[error.field] + error.message.removeprefix(error.field)
            error.field = names[error.field]
        raise
