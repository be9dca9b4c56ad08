"""Finds a model's format: tables are proposed from the strongest evidence on, and each is put on trial."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

from thinkrelay.model.checkpoint import Checkpoint
from thinkrelay.model.detect.calls import derive_calls
from thinkrelay.model.detect.derivation import find_wrapper, flat_calls, message_run, wrapper_in_added_tokens
from thinkrelay.model.detect.examples import as_in_markup
from thinkrelay.model.detect.instructions import as_in_example, contradicts, in_tokens, spelled_out
from thinkrelay.model.detect.renderings import Renderings
from thinkrelay.model.detect.response_template import ResponseTemplate
from thinkrelay.model.detect.thoughts import find_thought, in_added_tokens, opened_by_prompt, without_thought
from thinkrelay.model.detect.trials import Trials
from thinkrelay.model.template.fitting import FittedTemplate
from thinkrelay.model.template.markup import ABOUT_THOUGHT
from thinkrelay.model.template.probes import FIRST
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers import FORMATS, PLAIN, Format, FormatError, Vocabulary, format_from_dict
from thinkrelay.parsers.format import Thought
from thinkrelay.parsers.writer import WrittenCall, write_calls

DERIVED = "derived-"
_NAMED_THINKER = re.compile(r"(?i)(?<!non)(?<!no)-(?:reasoning|reasoner|thinking|thinker|think)\b")
_EXAMPLE = WrittenCall("call00000", "TOOL_NAME", {"argument": "value"})
_TOOLS_TEXT = (
    "You can call these tools. Each line gives one:\n\n{tools}\n\nTo call one, write exactly this:\n\n"
)

Proposal = tuple[Format, str]  # a table, and the evidence for it


@dataclass(frozen=True)
class Detection:
    format: Format
    reason: str
    fault: str  # what the model can be seen to write that the format does not read; empty if nothing


class Detector:
    def __init__(
        self, checkpoint: Checkpoint, fitted: FittedTemplate, vocabulary: Vocabulary, name: str
    ) -> None:
        """`name` is what the user calls the model."""
        self._names = [checkpoint.model_type, Path(name).name, name]
        self.renderings = renderings = Renderings(checkpoint, fitted)
        self.response_template = checkpoint.response_template
        self._shipped_table: Json | None = None
        self._thought, self._thought_evidence = find_thought(renderings)
        # A response_template names a thought for models that never think, too.
        self.sees_thought = self._thought is not None
        if checkpoint.response_template:
            with suppress(AttributeError, IndexError, KeyError, TypeError, RecursionError):
                self._read_response_template(ResponseTemplate(checkpoint.response_template, renderings.end))
        self._wrapper = find_wrapper(renderings, self._thought)
        self.trials = Trials(renderings, checkpoint.tokenizer, vocabulary, self._thought)
        if renderings.traits.calls and renderings.traits.tools:
            self.trials = replace(self.trials, told=self._told_otherwise())

    def detect(self, built_in: Collection[Format] = FORMATS.values()) -> Detection:
        flawed = []
        for format, reason in self._proposals(built_in):
            if not (verdict := self.judge(format, reason)).fault:
                return verdict
            flawed.append(verdict)
        # A table that reads simple turns, or else the thought alone, serves better than none.
        usable = (one for one in flawed if not self.trials.first_fault(one.format, simple=True))
        return next(chain(usable, (one for one in flawed if not one.format.calls)))

    def judge(self, format: Format, reason: str) -> Detection:
        unread = self.unread_thought(format) or self._unread_calls(format)
        return Detection(format, reason, unread or self.trials.first_fault(format))

    def unread_thought(self, format: Format) -> str:
        """The evidence for a thought that the format does not read; empty if there is none."""
        if format.thought_closer:
            return ""
        if self._thought:
            return f"the model marks its thought with {self._thought.open}, and the format has no thought"
        if self.renderings.switch.on or ABOUT_THOUGHT.search(opened_by_prompt(self.renderings)):
            return "the chat template has the model think, and the thought's markers are not known"
        if _NAMED_THINKER.search(self._names[1]):
            return "the model's name says that it thinks, and the thought's markers are not known"
        return ""

    def _unread_calls(self, format: Format) -> str:
        renderings = self.renderings
        offers_tools = renderings.traits.tools and not renderings.template.shape.tools_field
        if not format.calls and (renderings.traits.calls or offers_tools):
            return "the chat template offers the model tools, and the syntax of its calls is not known"
        return ""

    def _proposals(self, built_in: Collection[Format]) -> Iterator[Proposal]:
        renderings, traits = self.renderings, self.renderings.traits
        if self.trials.told:
            yield from self._instructed(built_in, ", which its history contradicts")
        if traits.calls:
            text = "".join(renderings.turn("", [FIRST]))
            alike = [one for one in built_in if _may_have_written(one, text)]
            yield from self._built_in(alike, "reads back the chat template's tool calls")
        yield from self._derived(self._shipped_table, "the checkpoint's response_template gives it")
        pairs = "it is derived from what the chat template writes"
        if run := message_run(renderings):
            yield from ((format, pairs) for format in as_format(run))
        if traits.calls:
            yield from self._derived(flat_calls(renderings, self._thought, self._wrapper), pairs)
        elif traits.tools:
            yield from self._instructed(built_in)
            tokens = in_tokens(built_in, renderings.added_tokens)
            yield from self._built_in(tokens, "has its markers among the tokenizer's added tokens")
        no_calls = (
            "no table reads its tool calls" if traits.calls else "the chat template writes no tool calls"
        )
        framing = self._framing()
        if "thought" in framing or "".join(framing.get("wrapper", {}).values()).strip():
            yield from self._derived({}, no_calls)
        yield PLAIN, no_calls

    def _instructed(self, built_in: Collection[Format], remark: str = "") -> Iterator[Proposal]:
        told = f"the calls that the chat template tells the model to write{remark}"
        yield from self._built_in(spelled_out(built_in, self.renderings.prompt()), f"has {told}")
        yield from self._derived(self._as_in_example(), f"it has {told}")

    def _as_in_example(self) -> Json | None:
        lexer, instructions = self.renderings.lexer, self.renderings.prompt()
        write = as_in_example(instructions, lexer) or as_in_markup(instructions, lexer)
        return derive_calls(write, lexer) if write else None

    def _told_otherwise(self) -> Format | None:
        """A table with the instructions' calls, if those of the history differ or cannot be read."""
        renderings, instructions = self.renderings, self.renderings.prompt()
        spelled = spelled_out(FORMATS.values(), instructions)
        example = self._as_in_example()
        tables = [*spelled, *(as_format(example) if example else ())]
        if not tables or message_run(renderings):
            return None
        past = without_thought(renderings.turn("", [FIRST])[1], self._thought)
        derived = self._derived(flat_calls(renderings, self._thought, self._wrapper), "")
        readable = any(
            not (_is_broken_json(format) or self.trials.first_fault(format, simple=True))
            for format, _ in derived
        )
        written = (write_calls(table, [FIRST]) for table in tables)
        differ = all(contradicts(one, past, instructions, renderings.lexer) for one in written)
        return tables[0] if differ or not readable else None

    def _built_in(self, formats: list[Format], evidence: str) -> Iterator[Proposal]:
        """Each as it is, and then with the thought and the answer's markers that this checkpoint shows."""
        framed = filter(self._has_the_framing, formats)
        yield from _ranked(
            [one for one in framed if not self.trials.first_fault(one, simple=True)], evidence, self._names
        )
        for format, _ in _ranked([one for one in formats if not one.messages], evidence, self._names):
            reason = f"its calls are those of {format.name}, which {evidence}"
            yield from self._derived(call_syntax(format) | {"tools_text": format.tools_text}, reason)

    def _has_the_framing(self, format: Format) -> bool:
        """Trials cannot tell where the template only mentions markers, and writes none of them."""
        if format.messages:
            return True
        if self._thought and (self._thought.variants or self._thought.also_close):
            return False
        prefix = format.wrapper.prefix if format.wrapper else ""
        if prefix.strip() != self._wrapper.get("prefix", "").strip() or (
            "open" in self._wrapper and not format.wrapper
        ):
            return False
        tokens = self.renderings.added_tokens
        return bool(self._thought or format.thought_closer in tokens or not in_added_tokens(self.renderings))

    def _derived(self, table: Json | None, reason: str) -> Iterator[Proposal]:
        if table is None:
            return
        table = self._framing() | table
        if "thought" in table:
            table["thought"]["ended_by_calls"] &= "calls" in table
            reason += f"; {self._thought_evidence or 'the added tokens hold the markers of a thought'}"
        for format in as_format(table):
            if format.calls and not (format.tools_text or self.renderings.traits.tools):
                example = write_calls(format, [_EXAMPLE._replace(id=_example_id(format))])
                format = _named(replace(format, tools_text=_TOOLS_TEXT + example))
            yield format, reason

    def _framing(self) -> Json:
        thought = self._thought or in_added_tokens(self.renderings)
        implied = {} if "close" in self._wrapper else wrapper_in_added_tokens(self.renderings)
        tables = {"thought": thought and asdict(thought), "wrapper": implied | self._wrapper}
        return {key: table for key, table in tables.items() if table}

    def _read_response_template(self, shipped: ResponseTemplate) -> None:
        thought: Thought | None = shipped.thought()
        if thought and not self._thought:
            self._thought, self._thought_evidence = thought, "the response_template has the thought's markers"
        write = shipped.call_writer()
        table = derive_calls(write, self.renderings.lexer) if write else {}
        wrapper = shipped.wrapper()
        if table is not None and (table or wrapper):
            self._shipped_table = table | ({"wrapper": wrapper} if wrapper else {})


def call_syntax(format: Format) -> Json:
    return {key: value for key, value in format.to_dict().items() if key in ("calls", "arguments")}


def _is_broken_json(format: Format) -> bool:
    """An object that a slip in the template has broken is derived as markup around the arguments."""
    return bool(format.calls and format.calls.body == "json" and '{"' in format.calls.open[0])


def _may_have_written(format: Format, text: str) -> bool:
    """Spares most built-in tables a trial."""
    assert format.calls
    return (
        "" in format.calls.open or not format.calls.open or any(one in text for one in format.calls.openers)
    )


def _example_id(format: Format) -> str:
    assert format.calls
    return format.call_id(_EXAMPLE.name, 0) if "{random}" not in format.calls.id else _EXAMPLE.id


def _ranked(formats: list[Format], evidence: str, names: list[str]) -> Iterator[Proposal]:
    """The one that a name points to comes first, and the first name counts most."""
    if len(formats) == 1:
        yield formats[0], f"it alone {evidence}"
        return
    tie = f"each of {' and '.join(format.name for format in formats)} {evidence}"
    chosen = None
    for name in names:
        hinted = [(hint, format) for format in formats for hint in format.hints if _bare(hint) in _bare(name)]
        if hinted:
            _, chosen = max(hinted, key=lambda pair: len(pair[0]))
            yield chosen, f"{tie}, and {name!r} decides"
            break
    yield from (
        (format, f"{tie}, so the first that fits is used") for format in formats if format is not chosen
    )


def as_format(table: Json) -> Iterator[Format]:
    """Nothing, if no table can say what was found."""
    with suppress(FormatError):
        yield _named(format_from_dict(table | {"name": DERIVED}))


def _named(format: Format) -> Format:
    """The name holds the table's digest, since routers and shims compare formats by name."""
    table = json.dumps(replace(format, name="").to_dict(), sort_keys=True)
    return replace(format, name=DERIVED + hashlib.sha256(table.encode()).hexdigest()[:8])


def _bare(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())
