"""Fields that several APIs spell alike."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal, NotRequired, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import from_json
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from thinkrelay.parsers import OutputSpec
from thinkrelay.parsers.spec import Schema
from thinkrelay.router.api import ignored_fields
from thinkrelay.router.api.known_fields import ENGINE_BOOKKEEPING, ENGINE_FIELDS, Unsupported
from thinkrelay.router.errors import ApiError, invalid
from thinkrelay.router.generation.generation import Generation
from thinkrelay.router.request import Sampling

Key = TypeVar("Key")
Value = TypeVar("Value")
Items = Annotated[list[Value], Field(fail_fast=True)]


@dataclass(slots=True)
class Unheeded:
    """What a body holds that we will not act on."""

    refused: dict[str, str] = field(default_factory=dict)  # Each field has its reason.
    unknown: list[str] = field(default_factory=list)
    hosted_tools: list[str] = field(default_factory=list)


class Parameters(BaseModel):
    """An object of settings. Each of its fields is acted on, changes nothing, is refused, or is unknown."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    without_effect: ClassVar[frozenset[str]] = frozenset()
    unsupported: ClassVar[Mapping[str, Unsupported]] = {}
    # The pipeline names a field at fault as Chat Completions does. These are this API's words.
    renamed: ClassVar[Mapping[str, str]] = {}

    def field_names(self) -> Mapping[str, str]:
        return self.renamed

    def find_unheeded(self, found: Unheeded, within: str = "") -> None:
        for name, value in (self.model_extra or {}).items():
            if value is None or name in self.without_effect:
                continue
            if (known := self.unsupported.get(name)) is None:
                found.unknown.append(within + name)
                ignored_fields.check_count(len(found.unknown))
            elif value not in known.harmless:
                found.refused[within + name] = known.why
        for name in self.model_fields_set:
            if isinstance(inner := self.__dict__.get(name), Parameters):
                inner.find_unheeded(found, f"{within}{name}.")


class StreamOptions(Parameters):
    without_effect = frozenset({"include_obfuscation", "include_usage"})
    unsupported = {
        "continuous_usage_stats": Unsupported(why="only Chat Completions and Completions have this")
    }


class StructuredOutputs(Parameters):
    unsupported = dict.fromkeys(
        (
            *("grammar", "structural_tag", "whitespace_pattern"),
            *("disable_any_whitespace", "disable_additional_properties"),
        ),
        Unsupported(),
    )

    schema_given: Schema | str | None = Field(None, alias="json")
    json_object: bool | None = None
    regex: str | None = None
    choice: Annotated[Items[str], Field(min_length=1)] | None = None

    def applied_to(self, output: OutputSpec) -> OutputSpec:
        given = [
            one
            for one in (self.schema_given, self.json_object or None, self.regex, self.choice)
            if one is not None
        ]
        if not given:
            return output
        if len(given) > 1 or output.response_schema is not None:
            problem = "give only one of `json`, `json_object`, `regex`, `choice` and a response format"
            raise invalid("structured_outputs", problem)
        choices = tuple(self.choice or ())
        return replace(
            output,
            response_schema=self._schema(),
            response_regex=self.regex,
            response_choices=choices,
            strict_response=self.schema_given is not None,
        )

    def _schema(self) -> Schema | None:
        if not isinstance(self.schema_given, str):
            return {"type": "object"} if self.json_object else self.schema_given
        with contextlib.suppress(ValueError):
            if isinstance(schema := from_json(self.schema_given, allow_inf_nan=False), dict):
                return schema
        raise invalid("structured_outputs.json", "must be a JSON schema, as an object or as its text")


class _JsonSchema(TypedDict):
    schema: NotRequired[Schema | None]
    strict: NotRequired[bool | None]


class ResponseFormat(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NotRequired[_JsonSchema | None]


def answer_schema(kind: str, described: _JsonSchema | None, field: str) -> tuple[Schema | None, bool]:
    """The schema that a format of this kind asks for, and whether it is strict."""
    if kind == "json_schema":
        described = described or {}
        return required(described.get("schema"), field), bool(described.get("strict"))
    return {"type": "object"} if kind == "json_object" else None, False


def response_schema(shape: ResponseFormat | None) -> tuple[Schema | None, bool]:
    shape = shape or {"type": "text"}
    return answer_schema(shape["type"], shape.get("json_schema"), "response_format.json_schema.schema")


class SamplingParameters(Parameters):
    """OpenAI's, and the extensions that vLLM and SGLang made common."""

    without_effect = ENGINE_BOOKKEEPING
    unsupported = ENGINE_FIELDS

    model: str | None = None
    max_tokens: int | None = None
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
    ignore_eos: bool | None = None
    stop: str | Items[str] | None = None
    stop_token_ids: Items[int] | None = None
    include_stop_str_in_output: bool | None = None
    structured_outputs: StructuredOutputs | None = None
    add_special_tokens: bool | None = None
    priority: int | None = None
    cache_salt: str | None = None
    n: int | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def field_names(self) -> Mapping[str, str]:
        if self.structured_outputs is None:
            return self.renamed
        return {**self.renamed, "response_format": "structured_outputs"}

    def sampling(self, max_tokens: int | None = None, top_logprobs: int | None = None) -> Sampling:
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
            priority=self.priority or 0,
            cache_salt=self.cache_salt or "",
        )

    def _with_extensions(self, output: OutputSpec) -> OutputSpec:
        """Add what these fields ask of the answer to what the API's own do."""
        if self.stop or output.stop:
            stop = filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ())
            output = replace(output, stop=(*output.stop, *stop), stop_after=self.min_tokens or 0)
        if self.include_stop_str_in_output:
            output = replace(output, keeps_stop=True)
        return self.structured_outputs.applied_to(output) if self.structured_outputs else output


def without_nulls(given: Mapping[Key, Value | None] | None) -> dict[Key, Value]:
    return {key: value for key, value in (given or {}).items() if value is not None}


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
