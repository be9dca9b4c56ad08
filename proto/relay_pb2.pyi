from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_PREFILL: _ClassVar[Role]
    ROLE_DECODE: _ClassVar[Role]
    ROLE_PLAIN: _ClassVar[Role]

class Feature(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FEATURE_UNSPECIFIED: _ClassVar[Feature]
    FEATURE_MIN_TOKENS: _ClassVar[Feature]
    FEATURE_PRIORITY: _ClassVar[Feature]
    FEATURE_CACHE_SALT: _ClassVar[Feature]
    FEATURE_PROMPT_LOGPROBS: _ClassVar[Feature]
    FEATURE_IMAGES: _ClassVar[Feature]
    FEATURE_BAD_WORDS: _ClassVar[Feature]
    FEATURE_EXPANDED_PROMPT: _ClassVar[Feature]
    FEATURE_ROUTED_EXPERTS: _ClassVar[Feature]

class ExpertsForm(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EXPERTS_FORM_UNSPECIFIED: _ClassVar[ExpertsForm]
    EXPERTS_FORM_NPY: _ClassVar[ExpertsForm]
    EXPERTS_FORM_INT32: _ClassVar[ExpertsForm]

class Thinking(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    THINKING_UNSPECIFIED: _ClassVar[Thinking]
    THINKING_OPEN: _ClassVar[Thinking]
    THINKING_CLOSED: _ClassVar[Thinking]
    THINKING_UNDECIDED: _ClassVar[Thinking]

class ConstraintMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONSTRAINT_MODE_UNSPECIFIED: _ClassVar[ConstraintMode]
    CONSTRAINT_MODE_IMMEDIATE: _ClassVar[ConstraintMode]
    CONSTRAINT_MODE_DEFERRED: _ClassVar[ConstraintMode]
    CONSTRAINT_MODE_PREFIXED: _ClassVar[ConstraintMode]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_STOP: _ClassVar[Outcome]
    OUTCOME_LENGTH: _ClassVar[Outcome]
    OUTCOME_REJECTED: _ClassVar[Outcome]
    OUTCOME_REFUSED: _ClassVar[Outcome]
    OUTCOME_FAILED: _ClassVar[Outcome]
    OUTCOME_CRASHED: _ClassVar[Outcome]
    OUTCOME_MISMATCH: _ClassVar[Outcome]
    OUTCOME_ABORTED: _ClassVar[Outcome]
    OUTCOME_OUTDATED: _ClassVar[Outcome]
ROLE_UNSPECIFIED: Role
ROLE_PREFILL: Role
ROLE_DECODE: Role
ROLE_PLAIN: Role
FEATURE_UNSPECIFIED: Feature
FEATURE_MIN_TOKENS: Feature
FEATURE_PRIORITY: Feature
FEATURE_CACHE_SALT: Feature
FEATURE_PROMPT_LOGPROBS: Feature
FEATURE_IMAGES: Feature
FEATURE_BAD_WORDS: Feature
FEATURE_EXPANDED_PROMPT: Feature
FEATURE_ROUTED_EXPERTS: Feature
EXPERTS_FORM_UNSPECIFIED: ExpertsForm
EXPERTS_FORM_NPY: ExpertsForm
EXPERTS_FORM_INT32: ExpertsForm
THINKING_UNSPECIFIED: Thinking
THINKING_OPEN: Thinking
THINKING_CLOSED: Thinking
THINKING_UNDECIDED: Thinking
CONSTRAINT_MODE_UNSPECIFIED: ConstraintMode
CONSTRAINT_MODE_IMMEDIATE: ConstraintMode
CONSTRAINT_MODE_DEFERRED: ConstraintMode
CONSTRAINT_MODE_PREFIXED: ConstraintMode
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_STOP: Outcome
OUTCOME_LENGTH: Outcome
OUTCOME_REJECTED: Outcome
OUTCOME_REFUSED: Outcome
OUTCOME_FAILED: Outcome
OUTCOME_CRASHED: Outcome
OUTCOME_MISMATCH: Outcome
OUTCOME_ABORTED: Outcome
OUTCOME_OUTDATED: Outcome

class LinkRequest(_message.Message):
    __slots__ = ("starts", "cancels", "releases", "metrics_for")
    STARTS_FIELD_NUMBER: _ClassVar[int]
    CANCELS_FIELD_NUMBER: _ClassVar[int]
    RELEASES_FIELD_NUMBER: _ClassVar[int]
    METRICS_FOR_FIELD_NUMBER: _ClassVar[int]
    starts: _containers.RepeatedCompositeFieldContainer[Start]
    cancels: _containers.RepeatedScalarFieldContainer[int]
    releases: _containers.RepeatedCompositeFieldContainer[HandOff]
    metrics_for: str
    def __init__(self, starts: _Optional[_Iterable[_Union[Start, _Mapping]]] = ..., cancels: _Optional[_Iterable[int]] = ..., releases: _Optional[_Iterable[_Union[HandOff, _Mapping]]] = ..., metrics_for: _Optional[str] = ...) -> None: ...

class LinkResponse(_message.Message):
    __slots__ = ("status", "hand_offs", "logprobs", "legs", "counts", "tokens", "ends", "expansions", "cached", "engine_metrics")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    HAND_OFFS_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    LEGS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    ENDS_FIELD_NUMBER: _ClassVar[int]
    EXPANSIONS_FIELD_NUMBER: _ClassVar[int]
    CACHED_FIELD_NUMBER: _ClassVar[int]
    ENGINE_METRICS_FIELD_NUMBER: _ClassVar[int]
    status: Status
    hand_offs: _containers.RepeatedCompositeFieldContainer[LegHandOff]
    logprobs: _containers.RepeatedCompositeFieldContainer[LegLogprobs]
    legs: _containers.RepeatedScalarFieldContainer[int]
    counts: _containers.RepeatedScalarFieldContainer[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    ends: _containers.RepeatedCompositeFieldContainer[End]
    expansions: _containers.RepeatedCompositeFieldContainer[LegExpansion]
    cached: _containers.RepeatedCompositeFieldContainer[CachedPrompt]
    engine_metrics: EngineMetrics
    def __init__(self, status: _Optional[_Union[Status, _Mapping]] = ..., hand_offs: _Optional[_Iterable[_Union[LegHandOff, _Mapping]]] = ..., logprobs: _Optional[_Iterable[_Union[LegLogprobs, _Mapping]]] = ..., legs: _Optional[_Iterable[int]] = ..., counts: _Optional[_Iterable[int]] = ..., tokens: _Optional[_Iterable[int]] = ..., ends: _Optional[_Iterable[_Union[End, _Mapping]]] = ..., expansions: _Optional[_Iterable[_Union[LegExpansion, _Mapping]]] = ..., cached: _Optional[_Iterable[_Union[CachedPrompt, _Mapping]]] = ..., engine_metrics: _Optional[_Union[EngineMetrics, _Mapping]] = ...) -> None: ...

class EngineMetrics(_message.Message):
    __slots__ = ("families",)
    FAMILIES_FIELD_NUMBER: _ClassVar[int]
    families: _containers.RepeatedCompositeFieldContainer[MetricFamily]
    def __init__(self, families: _Optional[_Iterable[_Union[MetricFamily, _Mapping]]] = ...) -> None: ...

class MetricFamily(_message.Message):
    __slots__ = ("name", "comments", "samples")
    NAME_FIELD_NUMBER: _ClassVar[int]
    COMMENTS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    name: str
    comments: bytes
    samples: bytes
    def __init__(self, name: _Optional[str] = ..., comments: _Optional[bytes] = ..., samples: _Optional[bytes] = ...) -> None: ...

class CachedPrompt(_message.Message):
    __slots__ = ("rank", "blocks")
    RANK_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    rank: int
    blocks: bytes
    def __init__(self, rank: _Optional[int] = ..., blocks: _Optional[bytes] = ...) -> None: ...

class LegExpansion(_message.Message):
    __slots__ = ("leg", "added_tokens", "prompt")
    LEG_FIELD_NUMBER: _ClassVar[int]
    ADDED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    leg: int
    added_tokens: int
    prompt: ExpandedPrompt
    def __init__(self, leg: _Optional[int] = ..., added_tokens: _Optional[int] = ..., prompt: _Optional[_Union[ExpandedPrompt, _Mapping]] = ...) -> None: ...

class ExpandedPrompt(_message.Message):
    __slots__ = ("ids", "image_offsets", "image_lengths")
    IDS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_LENGTHS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[int]
    image_offsets: _containers.RepeatedScalarFieldContainer[int]
    image_lengths: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ids: _Optional[_Iterable[int]] = ..., image_offsets: _Optional[_Iterable[int]] = ..., image_lengths: _Optional[_Iterable[int]] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("version", "role", "tokenizer", "capabilities", "problem", "draining", "load", "own_load", "instance", "model_name", "engine_load", "ranks", "routers", "router_index", "paused", "weight_version")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    OWN_LOAD_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    ENGINE_LOAD_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ROUTERS_FIELD_NUMBER: _ClassVar[int]
    ROUTER_INDEX_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    role: Role
    tokenizer: str
    capabilities: Capabilities
    problem: str
    draining: bool
    load: int
    own_load: int
    instance: int
    model_name: str
    engine_load: EngineLoad
    ranks: _containers.RepeatedCompositeFieldContainer[RankLoad]
    routers: int
    router_index: int
    paused: bool
    weight_version: str
    def __init__(self, version: _Optional[int] = ..., role: _Optional[_Union[Role, str]] = ..., tokenizer: _Optional[str] = ..., capabilities: _Optional[_Union[Capabilities, _Mapping]] = ..., problem: _Optional[str] = ..., draining: _Optional[bool] = ..., load: _Optional[int] = ..., own_load: _Optional[int] = ..., instance: _Optional[int] = ..., model_name: _Optional[str] = ..., engine_load: _Optional[_Union[EngineLoad, _Mapping]] = ..., ranks: _Optional[_Iterable[_Union[RankLoad, _Mapping]]] = ..., routers: _Optional[int] = ..., router_index: _Optional[int] = ..., paused: _Optional[bool] = ..., weight_version: _Optional[str] = ...) -> None: ...

class EngineLoad(_message.Message):
    __slots__ = ("running_requests", "queued_requests", "kv_usage", "ranks", "cache_tokens")
    RUNNING_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    KV_USAGE_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    CACHE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    running_requests: int
    queued_requests: int
    kv_usage: float
    ranks: int
    cache_tokens: int
    def __init__(self, running_requests: _Optional[int] = ..., queued_requests: _Optional[int] = ..., kv_usage: _Optional[float] = ..., ranks: _Optional[int] = ..., cache_tokens: _Optional[int] = ...) -> None: ...

class RankLoad(_message.Message):
    __slots__ = ("requests", "queued_tokens", "held_tokens", "progress")
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    HELD_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    requests: int
    queued_tokens: int
    held_tokens: int
    progress: Progress
    def __init__(self, requests: _Optional[int] = ..., queued_tokens: _Optional[int] = ..., held_tokens: _Optional[int] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("tokens", "seconds", "tokens_a_second")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_A_SECOND_FIELD_NUMBER: _ClassVar[int]
    tokens: int
    seconds: float
    tokens_a_second: float
    def __init__(self, tokens: _Optional[int] = ..., seconds: _Optional[float] = ..., tokens_a_second: _Optional[float] = ...) -> None: ...

class Capabilities(_message.Message):
    __slots__ = ("engine", "kv_protocol", "model", "context_length", "max_running", "defers_grammar", "advances_grammar", "renews_lease", "features", "adapters", "decodes_alone", "checkpoint", "shape", "limits", "serves_metrics")
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    KV_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_LENGTH_FIELD_NUMBER: _ClassVar[int]
    MAX_RUNNING_FIELD_NUMBER: _ClassVar[int]
    DEFERS_GRAMMAR_FIELD_NUMBER: _ClassVar[int]
    ADVANCES_GRAMMAR_FIELD_NUMBER: _ClassVar[int]
    RENEWS_LEASE_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    ADAPTERS_FIELD_NUMBER: _ClassVar[int]
    DECODES_ALONE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    SERVES_METRICS_FIELD_NUMBER: _ClassVar[int]
    engine: str
    kv_protocol: str
    model: str
    context_length: int
    max_running: int
    defers_grammar: bool
    advances_grammar: bool
    renews_lease: bool
    features: _containers.RepeatedScalarFieldContainer[Feature]
    adapters: _containers.RepeatedScalarFieldContainer[str]
    decodes_alone: bool
    checkpoint: str
    shape: Shape
    limits: EngineLimits
    serves_metrics: bool
    def __init__(self, engine: _Optional[str] = ..., kv_protocol: _Optional[str] = ..., model: _Optional[str] = ..., context_length: _Optional[int] = ..., max_running: _Optional[int] = ..., defers_grammar: _Optional[bool] = ..., advances_grammar: _Optional[bool] = ..., renews_lease: _Optional[bool] = ..., features: _Optional[_Iterable[_Union[Feature, str]]] = ..., adapters: _Optional[_Iterable[str]] = ..., decodes_alone: _Optional[bool] = ..., checkpoint: _Optional[str] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., limits: _Optional[_Union[EngineLimits, _Mapping]] = ..., serves_metrics: _Optional[bool] = ...) -> None: ...

class EngineLimits(_message.Message):
    __slots__ = ("logit_biases", "prompt_tokens")
    LOGIT_BIASES_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    logit_biases: int
    prompt_tokens: int
    def __init__(self, logit_biases: _Optional[int] = ..., prompt_tokens: _Optional[int] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("type", "layers", "width")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    type: str
    layers: int
    width: int
    def __init__(self, type: _Optional[str] = ..., layers: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("leg", "job", "origin", "hand_off", "traceparent", "rank", "blocks")
    LEG_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    HAND_OFF_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    leg: int
    job: Job
    origin: Origin
    hand_off: HandOff
    traceparent: str
    rank: int
    blocks: bytes
    def __init__(self, leg: _Optional[int] = ..., job: _Optional[_Union[Job, _Mapping]] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., hand_off: _Optional[_Union[HandOff, _Mapping]] = ..., traceparent: _Optional[str] = ..., rank: _Optional[int] = ..., blocks: _Optional[bytes] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "prompt", "sampling", "format", "constraint", "constraint_after_thought", "constraint_consumed", "thought_opener", "thought_closer", "priority", "cache_salt", "prompt_logprobs", "images", "adapter", "experts_form", "experts_from", "reports_prompt", "gathered")
    ID_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINT_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINT_AFTER_THOUGHT_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINT_CONSUMED_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_OPENER_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_CLOSER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    CACHE_SALT_FIELD_NUMBER: _ClassVar[int]
    PROMPT_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    EXPERTS_FORM_FIELD_NUMBER: _ClassVar[int]
    EXPERTS_FROM_FIELD_NUMBER: _ClassVar[int]
    REPORTS_PROMPT_FIELD_NUMBER: _ClassVar[int]
    GATHERED_FIELD_NUMBER: _ClassVar[int]
    id: str
    prompt: bytes
    sampling: Sampling
    format: str
    constraint: str
    constraint_after_thought: str
    constraint_consumed: int
    thought_opener: _containers.RepeatedScalarFieldContainer[int]
    thought_closer: _containers.RepeatedScalarFieldContainer[int]
    priority: int
    cache_salt: str
    prompt_logprobs: int
    images: _containers.RepeatedCompositeFieldContainer[Image]
    adapter: str
    experts_form: ExpertsForm
    experts_from: int
    reports_prompt: bool
    gathered: bool
    def __init__(self, id: _Optional[str] = ..., prompt: _Optional[bytes] = ..., sampling: _Optional[_Union[Sampling, _Mapping]] = ..., format: _Optional[str] = ..., constraint: _Optional[str] = ..., constraint_after_thought: _Optional[str] = ..., constraint_consumed: _Optional[int] = ..., thought_opener: _Optional[_Iterable[int]] = ..., thought_closer: _Optional[_Iterable[int]] = ..., priority: _Optional[int] = ..., cache_salt: _Optional[str] = ..., prompt_logprobs: _Optional[int] = ..., images: _Optional[_Iterable[_Union[Image, _Mapping]]] = ..., adapter: _Optional[str] = ..., experts_form: _Optional[_Union[ExpertsForm, str]] = ..., experts_from: _Optional[int] = ..., reports_prompt: _Optional[bool] = ..., gathered: _Optional[bool] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("data", "media_type", "digest")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    media_type: str
    digest: bytes
    def __init__(self, data: _Optional[bytes] = ..., media_type: _Optional[str] = ..., digest: _Optional[bytes] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("thinking", "require_reasoning", "peer_defers_grammar", "lease_extension")
    THINKING_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_REASONING_FIELD_NUMBER: _ClassVar[int]
    PEER_DEFERS_GRAMMAR_FIELD_NUMBER: _ClassVar[int]
    LEASE_EXTENSION_FIELD_NUMBER: _ClassVar[int]
    thinking: Thinking
    require_reasoning: bool
    peer_defers_grammar: bool
    lease_extension: float
    def __init__(self, thinking: _Optional[_Union[Thinking, str]] = ..., require_reasoning: _Optional[bool] = ..., peer_defers_grammar: _Optional[bool] = ..., lease_extension: _Optional[float] = ...) -> None: ...

class Sampling(_message.Message):
    __slots__ = ("max_tokens", "temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty", "seed", "logit_bias", "stop_token_ids", "top_logprobs", "ignore_eos", "min_tokens", "bad_words")
    class LogitBiasEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    MIN_P_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_PENALTY_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_PENALTY_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    LOGIT_BIAS_FIELD_NUMBER: _ClassVar[int]
    STOP_TOKEN_IDS_FIELD_NUMBER: _ClassVar[int]
    TOP_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    IGNORE_EOS_FIELD_NUMBER: _ClassVar[int]
    MIN_TOKENS_FIELD_NUMBER: _ClassVar[int]
    BAD_WORDS_FIELD_NUMBER: _ClassVar[int]
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    frequency_penalty: float
    presence_penalty: float
    repetition_penalty: float
    seed: int
    logit_bias: _containers.ScalarMap[int, float]
    stop_token_ids: _containers.RepeatedScalarFieldContainer[int]
    top_logprobs: int
    ignore_eos: bool
    min_tokens: int
    bad_words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, max_tokens: _Optional[int] = ..., temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., top_k: _Optional[int] = ..., min_p: _Optional[float] = ..., frequency_penalty: _Optional[float] = ..., presence_penalty: _Optional[float] = ..., repetition_penalty: _Optional[float] = ..., seed: _Optional[int] = ..., logit_bias: _Optional[_Mapping[int, float]] = ..., stop_token_ids: _Optional[_Iterable[int]] = ..., top_logprobs: _Optional[int] = ..., ignore_eos: _Optional[bool] = ..., min_tokens: _Optional[int] = ..., bad_words: _Optional[_Iterable[str]] = ...) -> None: ...

class HandOff(_message.Message):
    __slots__ = ("version", "fingerprint", "thinking", "require_reasoning", "constraint_mode", "tokens", "logprobs", "kv_protocol", "kv_parameters", "lease_seconds", "weight_version")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    THINKING_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_REASONING_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINT_MODE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    KV_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    KV_PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_VERSION_FIELD_NUMBER: _ClassVar[int]
    version: int
    fingerprint: str
    thinking: Thinking
    require_reasoning: bool
    constraint_mode: ConstraintMode
    tokens: _containers.RepeatedScalarFieldContainer[int]
    logprobs: _containers.RepeatedCompositeFieldContainer[TokenLogprob]
    kv_protocol: str
    kv_parameters: bytes
    lease_seconds: float
    weight_version: str
    def __init__(self, version: _Optional[int] = ..., fingerprint: _Optional[str] = ..., thinking: _Optional[_Union[Thinking, str]] = ..., require_reasoning: _Optional[bool] = ..., constraint_mode: _Optional[_Union[ConstraintMode, str]] = ..., tokens: _Optional[_Iterable[int]] = ..., logprobs: _Optional[_Iterable[_Union[TokenLogprob, _Mapping]]] = ..., kv_protocol: _Optional[str] = ..., kv_parameters: _Optional[bytes] = ..., lease_seconds: _Optional[float] = ..., weight_version: _Optional[str] = ...) -> None: ...

class LegHandOff(_message.Message):
    __slots__ = ("leg", "hand_off")
    LEG_FIELD_NUMBER: _ClassVar[int]
    HAND_OFF_FIELD_NUMBER: _ClassVar[int]
    leg: int
    hand_off: HandOff
    def __init__(self, leg: _Optional[int] = ..., hand_off: _Optional[_Union[HandOff, _Mapping]] = ...) -> None: ...

class TokenLogprob(_message.Message):
    __slots__ = ("logprob", "top_tokens", "top_logprobs")
    LOGPROB_FIELD_NUMBER: _ClassVar[int]
    TOP_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOP_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    logprob: float
    top_tokens: _containers.RepeatedScalarFieldContainer[int]
    top_logprobs: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, logprob: _Optional[float] = ..., top_tokens: _Optional[_Iterable[int]] = ..., top_logprobs: _Optional[_Iterable[float]] = ...) -> None: ...

class LegLogprobs(_message.Message):
    __slots__ = ("leg", "entries")
    LEG_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    leg: int
    entries: _containers.RepeatedCompositeFieldContainer[TokenLogprob]
    def __init__(self, leg: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[TokenLogprob, _Mapping]]] = ...) -> None: ...

class End(_message.Message):
    __slots__ = ("leg", "outcome", "message", "cached_tokens", "prompt_logprobs", "weight_versions", "routed_experts")
    LEG_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    ROUTED_EXPERTS_FIELD_NUMBER: _ClassVar[int]
    leg: int
    outcome: Outcome
    message: str
    cached_tokens: int
    prompt_logprobs: _containers.RepeatedCompositeFieldContainer[TokenLogprob]
    weight_versions: _containers.RepeatedCompositeFieldContainer[WeightVersion]
    routed_experts: str
    def __init__(self, leg: _Optional[int] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., message: _Optional[str] = ..., cached_tokens: _Optional[int] = ..., prompt_logprobs: _Optional[_Iterable[_Union[TokenLogprob, _Mapping]]] = ..., weight_versions: _Optional[_Iterable[_Union[WeightVersion, _Mapping]]] = ..., routed_experts: _Optional[str] = ...) -> None: ...

class WeightVersion(_message.Message):
    __slots__ = ("version", "start")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    version: str
    start: int
    def __init__(self, version: _Optional[str] = ..., start: _Optional[int] = ...) -> None: ...
