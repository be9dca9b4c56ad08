"""A model: everything between a conversation and the ids that an engine is sent."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from thinkrelay.model.checkpoint import Checkpoint, read_checkpoint
from thinkrelay.model.continuation import Continuations, OwnTurn
from thinkrelay.model.conversation import Conversation, Message, ModelError, PromptError, PromptTooLong
from thinkrelay.model.detect.detection import Detector
from thinkrelay.model.encoders.checkpoint_code import CheckpointCode
from thinkrelay.model.memory import release_freed_memory
from thinkrelay.model.template.chat_template import STOPPED_CLOCK, Template
from thinkrelay.model.template.demands import Demands
from thinkrelay.model.template.fitting import fit_template
from thinkrelay.model.template.history import HistoryShaper
from thinkrelay.model.template.images import fit_images
from thinkrelay.model.template.past_thoughts import ThoughtBlocks
from thinkrelay.model.template.probes import ASK, REMARK, TOOLS, say, tool_loop
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.template.shape import image_numbers
from thinkrelay.model.template.spellings import searched_tags
from thinkrelay.model.template.tail import render_with_tail
from thinkrelay.model.template.thinking_switch import ThinkingSwitch
from thinkrelay.model.template.tools import ToolPresenter
from thinkrelay.model.template.traits import learn_traits
from thinkrelay.model.template.turn_starts import learn_turn_starts
from thinkrelay.model.tokenize.control_tokens import SENTINEL, ControlTokenEscaper, check_unicode
from thinkrelay.model.tokenize.encoder import AMPLE_TOKEN, NO_START, Encoder, KnownStart, control_tokens
from thinkrelay.parsers import (
    PLAIN,
    Constraint,
    ConstraintError,
    FormatError,
    OutputSpec,
    ReasoningPrefill,
    Vocabulary,
    build_constraint,
    load_format,
    reasoning_prefill,
)
from thinkrelay.schema.reading import with_required_first

SHOWN_TAIL = 300
UNSTATED_PADDING = 1024  # An embedding whose size the config leaves out may have this many spare rows.
NO_FORMAT = (
    "has no known output format, so it cannot {}; start the router with --format NAME or --format FILE.toml"
)


@dataclass(slots=True)
class Prompt:
    ids: "array[int]"
    tail: str  # The end of the rendered text is kept for display.
    prefill: ReasoningPrefill
    spec: OutputSpec  # The parser must use this, not the request's own.
    constraint: Constraint | None
    image_order: tuple[int, ...] = ()  # Each placeholder stands for this image of the conversation.
    known_start: KnownStart = NO_START  # The conversation's next prompt is likely to begin with this too.
    left_out: int = 0  # The ids lack so many at their start, which the caller has.


class _Written(NamedTuple):
    """What a template wrote, and what it was given."""

    text: str
    tail: str
    messages: list[Json]
    variables: Json
    switch: ThinkingSwitch
    placeholder: int | None  # It is None if the conversation has no image.


class Model:
    @classmethod
    def load(
        cls,
        folder: Path,
        *,
        name: str,
        chat_template: Path | None = None,
        format: str | None = None,
        required_first: bool = False,
        trust_remote_code: bool = False,
    ) -> "Model":
        """`name` is what the user calls the model; `format` is a format's name or file. Raises ModelError."""
        checkpoint = read_checkpoint(folder, name, chat_template, trust_remote_code=trust_remote_code)
        model = cls(checkpoint, name, format, required_first)
        release_freed_memory()
        return model

    def __init__(self, checkpoint: Checkpoint, name: str, format: str | None, required_first: bool) -> None:
        self.name = name
        self.served_name = name  # Errors for clients use this one, since `name` may be a path.
        self.tokenizer = checkpoint.tokenizer
        self.context_length = checkpoint.context_length
        self.end_ids = checkpoint.end_ids
        self.sampling_defaults = checkpoint.sampling_defaults
        self.vocabulary = Vocabulary.from_tokenizer(self.tokenizer, self.end_ids)
        # The model can write any id below this. Those that only pad its embedding have no text.
        known = len(self.vocabulary)
        self.embedding_size = max(known, checkpoint.vocab_size or known + UNSTATED_PADDING)
        self._required_first = required_first

        # A router calls `load` on this in the processes that prepare requests, and renders only there.
        self.checkpoint_code = (
            checkpoint.renderer if isinstance(checkpoint.renderer, CheckpointCode) else None
        )
        renderers = dict.fromkeys([checkpoint.tools_renderer, checkpoint.renderer])
        fitted = [fit_template(renderer, checkpoint.special_tokens) for renderer in renderers]
        template, self.switch, self.traits = fitted[0].template, fitted[0].switch, fitted[0].traits
        detector = Detector(checkpoint, fitted[0], self.vocabulary, name)
        if format is None:
            found = detector.detect()
        else:
            try:
                found = detector.judge(load_format(format), "it was given with --format")
            except FormatError as error:
                raise ModelError(str(error)) from None
        self.format, self.format_reason, self.format_fault = found.format, found.reason, found.fault
        self.unread_thought = detector.unread_thought(self.format)
        self.detector = detector
        read = {name for one in fitted for name in one.template.names.variables}
        self.template_variables = read - template.reserved  # A request may set these.

        closer = self.format.thought_closer
        self._marker_ids: dict[str, tuple[int, ...]] = {}
        _, tail = render_with_tail(template, [ASK], None, self.switch.on)
        opens = reasoning_prefill(self.format, tail, thinks=False).starts_in_reasoning
        self.thinks = bool(
            closer and (opens or self.traits.reasoning_keys or self.switch.on or detector.sees_thought)
        )

        loop = tool_loop(as_text=not self.traits.object_arguments)
        sample = template.attempt([say("system", REMARK), *loop], TOOLS, self.switch.on)
        sources = [renderer.source for renderer in renderers]
        used = [*sources, sample, *self.format.markers, *checkpoint.special_tokens.values()]
        images = [fit_images(one, self.tokenizer, checkpoint.image_token_id) for one in fitted]
        # The prompt holds this token once for each image. It is None if the model cannot be shown any.
        self.image_placeholder = images[-1].placeholder if images[-1] else None
        used += [*checkpoint.end_tokens, *(one.markup for one in images if one)]
        control = control_tokens(self.tokenizer, used)
        tokens = {token.content for token in control.values()}
        searched = [tag for one in fitted for tag in searched_tags(one.template, tokens)]
        self._escaper = ControlTokenEscaper([*tokens, *searched])
        inner_tokens = [token.content for id, token in control.items() if id not in self.end_ids]
        self.vocabulary.turn_starts = learn_turn_starts(template, self.switch.on, self.format, inner_tokens)
        self.encoder = Encoder(self.tokenizer, control)
        bare = replace(fitted[-1], traits=learn_traits(fitted[-1].template, fitted[-1].switch.on, tools=None))
        self._with_tools, self._without_tools = (
            (
                one.template,
                one.switch,
                HistoryShaper(one, tools, self.format, self._escaper, self.encoder),
                Demands(one.template),
                with_images,
            )
            for one, tools, with_images in ((fitted[0], TOOLS, images[0]), (bare, None, images[-1]))
        )
        self.keep_switch = self._with_tools[2].keep_switch
        self._tools = ToolPresenter(template, self.traits, self.format, self._escaper)
        self.thought_blocks = ThoughtBlocks(self.format)
        ends = {control[id].content: id for id in self.end_ids if id in control}
        self.continuations = Continuations(
            lambda probe: self._write(probe, STOPPED_CLOCK).text, ends, self.format, self.thinks
        )

    def render(
        self,
        conversation: Conversation,
        *,
        max_tokens: int | None = None,
        after: OwnTurn | None = None,
        known_start: KnownStart = NO_START,
    ) -> Prompt:
        """Any thread may call it. Raises PromptError, or PromptTooLong for a prompt past `max_tokens`.

        With `after`, the prompt has only the ids that follow that turn, and `max_tokens` counts those.
        The ids of `known_start` are left out if the text begins with it.
        """
        spec = self._spec(conversation)
        new = conversation.messages[after.index + 1 :] if after else conversation.messages
        if max_tokens is not None:
            self._refuse_if_too_long(new, max_tokens)
        given = conversation if spec is conversation.output else replace(conversation, output=spec)
        written = self._write(self.continuations.shown(given, after) if after else given, {})
        text, repeats_token = (
            self.continuations.after(written.text, after) if after else (written.text, False)
        )

        switch, tail = written.switch, written.tail
        thinks = self.thinks and switch.is_on(
            written.variables, tail, effort_none_is_off=self.format.effort_none_is_off
        )
        begun = conversation.continue_final_message and bool(written.messages[-1]["content"].strip())
        prefill = reasoning_prefill(self.format, tail, thinks=thinks, continued=begun)
        try:
            constraint = build_constraint(self.format, prefill, spec)
        except ConstraintError as error:
            raise PromptError(str(error), error.field) from None
        if prefill.rule == "may_think" and switch.is_ignored(conversation):
            # The grammar admits the thought that was asked for, but no engine waits for it.
            prefill = reasoning_prefill(self.format, tail, thinks=False)
        # Sentinels go before the cut, so that no part of one is shown.
        shown = text[-SHOWN_TAIL * (len(SENTINEL) + 2) :].replace(SENTINEL, "")[-SHOWN_TAIL:]
        if written.placeholder is not None or not self.encoder.begins_with(text, known_start):
            known_start = NO_START
        ids, left_out = self.encoder.encode(text[known_start.characters :], max_tokens), known_start.tokens
        if repeats_token:
            del ids[0]
        if written.placeholder is None:
            start = NO_START if after else self.encoder.start_of(text, len(text) - len(tail), ids, left_out)
            return Prompt(ids, shown, prefill, spec, constraint, (), start, left_out)
        if (count := ids.count(written.placeholder)) != (due := sum(len(message.images) for message in new)):
            raise PromptError(
                f"the model's chat template wrote {count} placeholders for {due} images", "messages"
            )
        return Prompt(ids, shown, prefill, spec, constraint, image_numbers(written.messages))

    def _write(self, conversation: Conversation, clock: Json) -> _Written:
        """`clock` has the variables, if any, that fix the time which the template sees."""
        spec, continued = conversation.output, conversation.continue_final_message
        template, switch, history, demands, images = self._with_tools if spec.tools else self._without_tools
        given, placeholder = conversation.messages, None
        if any(message.images for message in given):
            if images is None:
                raise PromptError("this model's chat template cannot show images", "messages")
            template, placeholder = images.template, images.placeholder
            given = images.marked(given, self._escaper)
        try:
            variables = demands.variables(spec, self._escaper)
            variables |= self._variables(conversation, template, switch)
            variables = history.keep_switch.variables(conversation.kept_thoughts) | variables
            tools, tools_text = self._tools.present(spec.tools)
            messages = history.shape(
                given, tools_text, continued=continued, kept_thoughts=conversation.kept_thoughts
            )
        except RecursionError:
            raise PromptError("the request is nested too deeply") from None
        text, tail = render_with_tail(template, messages, tools, variables | clock, continued=continued)
        return _Written(history.restore_texts(text, messages), tail, messages, variables, switch, placeholder)

    def encode(self, text: str, max_tokens: int | None = None, *, special: bool = True) -> "array[int]":
        """A raw prompt: control tokens count, and with `special` the tokenizer adds its own at the start."""
        check_unicode(text, "prompt")
        if max_tokens is not None:
            self.encoder.refuse_if_too_long(text, max_tokens)
        return array("I", self.tokenizer.encode_batch_fast([text], add_special_tokens=special)[0].ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False))

    def marker_ids(self, marker: str) -> tuple[int, ...]:
        """Tokenize one of the format's markers."""
        if marker not in self._marker_ids:
            self._marker_ids[marker] = tuple(self.tokenizer.encode(marker, add_special_tokens=False).ids)
        return self._marker_ids[marker]

    def _refuse_if_too_long(self, messages: list[Message], max_tokens: int) -> None:
        """Refuse a huge request before it is rendered. Only an assistant's text may be left out."""
        if len(messages) > max_tokens:
            raise PromptTooLong(len(messages), max_tokens)
        texts = [message.content for message in messages if message.role != "assistant"]
        if sum(map(len, texts)) > AMPLE_TOKEN * max_tokens:
            self.encoder.refuse_if_too_long(" ".join(map(str.strip, texts)), max_tokens)

    def _spec(self, conversation: Conversation) -> OutputSpec:
        if not conversation.messages:
            raise PromptError("there must be at least one message", "messages")
        spec = conversation.output
        if spec.tool_choice == "required" and not spec.tools:
            raise PromptError("a call is required, but no tool is offered", "tool_choice")
        if spec.named_tool is not None and all(tool.name != spec.named_tool for tool in spec.tools):
            raise PromptError(f"the tool {spec.named_tool!r} is not among those offered", "tool_choice")
        if not self.format.calls and spec.tools and spec.tool_choice != "none":
            raise PromptError(f"{self.served_name} {NO_FORMAT.format('call tools')}", "tools")
        if self.format is PLAIN and conversation.thinking:
            raise PromptError(f"{self.served_name} {NO_FORMAT.format('be made to think')}", "thinking")
        if self._required_first:
            tools = tuple(
                replace(tool, parameters=with_required_first(tool.parameters)) for tool in spec.tools
            )
            spec = replace(spec, tools=tools, response_schema=with_required_first(spec.response_schema))
        calls = sum([len(message.calls) for message in conversation.messages])
        return spec if calls == spec.earlier_calls else replace(spec, earlier_calls=calls)

    def _variables(self, conversation: Conversation, template: Template, switch: ThinkingSwitch) -> Json:
        field = "chat_template_kwargs"
        if reserved := template.reserved.intersection(conversation.template_kwargs):
            raise PromptError(f"{field} cannot set {', '.join(sorted(reserved))}", field)
        own = switch.variables(conversation, effort_none_is_off=self.format.effort_none_is_off)
        own = {name: self._escaper.value(value, "reasoning_effort") for name, value in own.items()}
        given = switch.as_meant(conversation.template_kwargs)
        return own | {name: self._escaper.value(value, field) for name, value in given.items()}
