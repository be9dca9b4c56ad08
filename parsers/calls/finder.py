"""Divides the text after a thought into content and calls."""

import dataclasses
import re

from thinkrelay.parsers.calls.garbled import Opening, OpeningReader, markup_pieces
from thinkrelay.parsers.calls.held import HeldCalls
from thinkrelay.parsers.calls.markup import (
    LIST_END,
    NEXT_OBJECT,
    calls_follow,
    markup_in_list,
    markup_in_text,
    next_markup,
)
from thinkrelay.parsers.calls.nested import NestedCalls
from thinkrelay.parsers.calls.state import Place, Section, Seen, after, at_start, closes_nothing
from thinkrelay.parsers.events import Arguments
from thinkrelay.parsers.format import Calls, Format
from thinkrelay.parsers.output import Output
from thinkrelay.parsers.scan.patterns import END, FIRST_NONBLANK, MISS, NOTHING, Hit
from thinkrelay.parsers.scan.reader import FastPath, FedText, Program, Reader, Until, tee
from thinkrelay.parsers.spec import OutputSpec, Tool
from thinkrelay.parsers.syntaxes import SYNTAXES
from thinkrelay.parsers.syntaxes.base import NativeGrammarState
from thinkrelay.parsers.syntaxes.json_arguments import JsonArgumentsState
from thinkrelay.parsers.syntaxes.json_object import JsonObjectState
from thinkrelay.parsers.syntaxes.json_text import is_json, json_value
from thinkrelay.parsers.syntaxes.wrapped_arguments import WrappedArguments

_MARGIN = re.compile(r"[\s>`~]*")


class CallFinder(Reader):
    """Reads a flat turn's answer, or one message after another. `state.py` has its states."""

    in_thought = False
    markers_optional = False  # Set it to read a call's bare body as if its opener had come.

    def __init__(self, format: Format, spec: OutputSpec, out: Output) -> None:
        super().__init__()
        self._format, self._spec = format, spec
        self._fed = FedText()  # Markup that proves to be no call is taken from here.
        self._held_calls = HeldCalls(format, spec, out, self._fed)
        self.follow_markdown = self._held_calls.follow_markdown
        self._nested_calls = NestedCalls(format)
        self.unconstrained = not spec.constrained
        self.recipient = ""
        self.gave_json = False  # A response schema's demand for JSON has been met.
        self.native: NativeGrammarState | None = None
        self._holds_calls = False
        self._garbled: OpeningReader | None = None
        self._arguments: WrappedArguments | None = None  # These are the open call's.
        self._recovery: tuple[str, str] | None = None  # This rule and detail await the call's name.
        if (calls := format.calls) and spec.callable_tools:
            self.native = SYNTAXES[calls.body](format, calls, self)
            self._tools = spec.tools_by_name
            self._holds_calls = calls.held
            if markup := markup_pieces(format):
                self._garbled = OpeningReader(format, markup, self, tuple(self._tools))
        self._head_start = 0  # The call that is being read begins here.

    @property
    def out(self) -> Output:
        return self._held_calls.out

    def open(self, *, calls: bool = True, recipient: str = "", header: str = "") -> None:
        """Start on an answer or a message. Call markup in it counts only if `calls`."""
        self._header = self._pass_over(header)  # If a call that follows at once is text, so is this.
        self.recipient = recipient
        self._body = self.native if calls else None
        # Whitespace and a section's opener wait in `_pending`: beside a call they are framing.
        self._pending: list[str] = []
        self._between_texts = ""  # The newlines before a call are content if more text follows it.
        per_call = bool(self._body and self._body.calls.section_per_call)
        self._state = at_start(bool(self._body), bool(self._format.messages), per_call)
        if self.native and self._spec.allows_prose and not self.in_thought:  # A forced call is never quoted.
            self._held_calls.follow_quotes()
        self.start(self._read())

    def for_trial(self) -> "CallFinder":
        """Open a finder like this one, whose results reach no client."""
        trial = CallFinder(self._format, self._spec, self.out.for_trial())
        trial.open()
        return trial

    def feed(self, text: str) -> None:
        if self.native:
            self._fed.add(text)
        super().feed(text)

    def finish(self, cut: bool) -> None:
        if cut and self._in_forced_markup:
            self.drop_held()
        super().finish(cut)
        if not self._format.messages:
            self.end_turn(cut)

    def end_message(self, terminator: str) -> None:
        """End the open quote with its message, unless it may hold a call whose own terminator this is."""
        held = self._held_calls
        may_be_quoted = self._body and held.may_quote_last_call
        if self._state.follows_call or (may_be_quoted and held.holding):
            self._pass_over(terminator)
        elif may_be_quoted and held.in_blockquote:
            self._content(terminator, self._pass_over(terminator).stop)
        if not may_be_quoted:
            held.end(self.position, cut=False)

    def end_turn(self, cut: bool) -> None:
        self._held_calls.end(self.position, cut)

    def _see(self, seen: Seen) -> None:
        self._state = after(self._state, seen)

    def _pass_over(self, framing: str) -> range:
        if self.native:
            self._fed.add(framing)
        self.position += len(framing)
        return range(self.position - len(framing), self.position)

    @property
    def _in_forced_markup(self) -> bool:
        """Whether only a call's markup can stand here, so that what the token limit cuts of it is framing."""
        return self._spec.tool_choice == "required" and not (self._state.in_text or self.in_thought)

    def dispose(self) -> None:
        super().dispose()
        self._garbled = self._arguments = None
        if self.native:
            del self.native.reader

    def _read(self) -> Program[None]:
        body = self._body
        if body and not body.calls.open:
            yield from self._read_body(body, Hit("head", "", {"name": self.recipient}, ""))
        if self._spec.response_schema is not None and not self.in_thought:
            yield from self._read_json_answer()
        if body and body.is_listed(body.calls) and not body.calls.section_open:
            yield from self._read_list(body)
        # A grammar has not checked a garbled call, so none counts under one.
        garbled = self._garbled if body and self.unconstrained else None
        markup = markup_in_text(self._format, body is not None, bool(garbled), self.in_thought)
        step = Until(markup, self.text, self._text_fast_path)
        while True:
            hit = MISS
            if garbled and not self._state.in_text:
                hit = yield from self._read_after_markup(garbled)
            if hit is MISS:
                hit = yield step
            if hit is END:
                break
            if garbled and self._may_be_garbled(garbled, hit):
                yield from self._read_garbled_call(garbled, hit)
            elif hit.name in ("garbled", "line"):
                self.unread(hit.text[1:])  # The rest may hold other markup.
                self.text(hit.text[0])
            elif body and (hit.name == "head" or self._lacks_only_its_closer(body, hit)):
                yield from self._read_call(body, hit)
            elif body and hit.name == "list":
                self._take_as_framing(hit._replace(name="section_open" if body.calls.section_open else "gap"))
                yield from self._read_list(body)
            elif not (body and self._take_as_framing(hit)):
                if hit.name == "think":
                    self.out.decide("late_think_marker", detail=hit.text)
                elif hit.name in ("opener", "unclosed"):
                    self.out.decide("not_a_call" if body else "calls_not_allowed", detail=hit.text)
                self.text(hit.text)
        if self._state.closer_owed and not self.cut:
            self.out.decide("closer_recovered", detail="at the end")
        if self._state.section is Section.OPENING or not (self._state.follows_call or self._format.messages):
            self._release_pending()

    def _read_list(self, body: NativeGrammarState, follows_entry: bool = False) -> Program[None]:
        """Read calls that have no opener of their own, for as long as nothing else stands between them."""
        step = Until(markup_in_list(self._format, body.calls))
        while True:
            yield Until(FIRST_NONBLANK, self.text)
            hit = yield step
            if hit.name == "head":
                yield from self._read_body(body, hit)
            elif hit.name == "separator" and follows_entry:
                self._pending.append(hit.text)
                self._see(Seen.GAP)
            elif hit.name == "stray" and follows_entry and self._state.follows_call:
                self.out.decide("stray_closer", detail=hit.text)
            elif hit.name not in ("close", "section_close") or not (
                self._state.follows_call and self._take_as_framing(hit)
            ):
                return self.unread(hit.text)
            elif hit.name == "section_close":
                return None
            follows_entry = hit.name != "separator"

    def _read_json_answer(self) -> Program[None]:
        """Read the JSON value that a response schema demands, with all markup as text, unless calls come."""
        first = yield Until(FIRST_NONBLANK, self.text)
        calls = self._body.calls if self._body else None
        if first is END or (calls and self._format.messages):
            return
        if (
            calls
            and "" in calls.open
            and first.following == "{"
            and not SYNTAXES[calls.body].is_listed(calls)
        ):
            self.gave_json = True  # If the object is a bare call, that meets the demand as well.
            return
        if calls and (yield Until(calls_follow(self._format, calls))).name == "opener":
            self.gave_json = not calls.openers  # A bare list is calls or else the answer.
            return
        if first.following in '{["':
            self.gave_json = yield from json_value(self, None, self.text, self._text_fast_path)
        else:
            scalar: list[str] = []
            yield Until(NOTHING, tee(scalar.append, self.text))
            self.gave_json = is_json("".join(scalar))

    def _lacks_only_its_closer(self, body: NativeGrammarState, hit: Hit) -> bool:
        return (
            hit.name == "unclosed" and self.unconstrained and not self.cut and self.offers(body.name_in(hit))
        )

    def _read_after_markup(self, garbled: OpeningReader) -> Program[Hit]:
        """Skip stray closers, and return the markup that comes next. Anything else may be a garbled call."""
        yield Until(FIRST_NONBLANK, self.text)
        hit = yield Until(next_markup(self._format))
        while self._state.follows_call and (hit is MISS or closes_nothing(self._state, hit.name)):
            self.unread(hit.text)
            if (stray := (yield Until(garbled.markup.stray_closers))).name != "stray":
                hit = MISS
                break
            self.out.decide("stray_closer", detail=stray.text)
            self._pending.clear()
            yield Until(FIRST_NONBLANK, self.text)
            hit = yield Until(next_markup(self._format))
        may_be_garbled = self.position >= garbled.none_before and (
            self._state.section is not Section.OUTSIDE or not self.in_thought
        )
        return Hit("garbled", "", {}, "") if hit is MISS and may_be_garbled else hit

    def _may_be_garbled(self, garbled: OpeningReader, hit: Hit) -> bool:
        body = self._body
        if not body or self.position - len(hit.text) < garbled.none_before:
            return False
        if hit.name == "line":
            return hit.following in garbled.first_characters and not self.in_thought
        if hit.name in ("head", "unclosed"):
            is_unknown = bool(hit.holes.keys() & {"name", "id", "callee"}) and not self.offers(
                body.name_in(hit)
            )
            return is_unknown or self._lacks_section(body)
        if hit.name in ("section_open", "list"):
            return self._state.section is Section.OPENING
        is_stray = not self._state.in_text and closes_nothing(self._state, hit.name)
        return is_stray or hit.name in ("garbled", "opener")

    def _read_garbled_call(self, garbled: OpeningReader, start: Hit) -> Program[None]:
        """Read a call with a garbled opening. If there is none, leave `start` to be read again."""
        body = self._body
        assert body
        has_sections = bool(body.calls.section_open or self._format.messages)
        in_section = has_sections and self._state.section is not Section.OUTSIDE
        if start.name == "line":
            following = yield Until(next_markup(self._format))
            is_in_order = following is not MISS and not self._may_be_garbled(garbled, following)
            self.unread(following.text)
            if is_in_order:
                garbled.none_before = self.position
                return self.unread(start.text)
        self.unread(start.text)
        opening = yield from garbled.read(
            enveloped=(in_section or self.markers_optional) and not self._state.in_text,
            mid_line=self._state.in_text and start.name != "line",
            recipient=self.recipient if self.offers(self.recipient) and not self._state.follows_call else "",
        )
        if not opening:
            return None
        markup = opening.text.lstrip()
        blank = opening.text.removesuffix(markup) if markup else opening.text
        if text := blank.removesuffix(body.calls.before):
            self.text(text, ahead=len(opening.text) - len(text))
        reader = self._reader_for(body, opening)
        is_foreign = not isinstance(body, type(reader))
        self._recovery = "json_recovered" if is_foreign else "opener_recovered", markup
        yield from self._read_body(reader, Hit("head", opening.text[len(text) :], {"name": opening.name}, ""))
        if body.is_listed(body.calls) and not is_foreign and self._state.follows_call:
            yield from self._read_list(body, follows_entry=True)
        elif opening.form == "json_call" and self._state.follows_call:
            while self._state.follows_call and (comma := (yield Until(NEXT_OBJECT))).name == "comma":
                yield from self._read_body(reader, comma)
            if self._state.follows_call and (markup.rstrip().endswith("[") or body.calls.bracketed):
                yield Until(LIST_END)
        self._recovery = None
        return None

    def _reader_for(self, body: NativeGrammarState, opening: Opening) -> NativeGrammarState:
        if opening.form == "json_call":
            return JsonObjectState(self._format, dataclasses.replace(body.calls, offered_only=True), self)
        return body if opening.form == "native" else JsonArgumentsState(self._format, body.calls, self)

    def _lacks_section(self, body: NativeGrammarState) -> bool:
        return bool(body.calls.section_open) and self._state.section is Section.OUTSIDE

    def _read_call(self, body: NativeGrammarState, head: Hit) -> Program[None]:
        if self._lacks_section(body):
            self.out.decide("not_a_call", detail=head.text)
            self.text(head.text)
        elif head.holes.keys() & {"name", "id"} and not self._resolve(body.name_in(head)):
            self.out.decide("not_a_call", detail=head.text)
            self._see(Seen.NAMELESS_CALL)
            self.text(head.text)
        else:
            if self._format.messages and body.calls.section_open and self._state.section is Section.OPEN:
                self.out.decide("opener_recovered", detail=body.calls.section_open.strip())
            yield from self._read_body(body, head)

    def _read_body(self, body: NativeGrammarState, head: Hit) -> Program[None]:
        self._head_start = self.position - len(head.text)
        program = body.read(head)
        if self.unconstrained:
            program = self._nested_calls.around(program, self)
        yield from program

    def _take_as_framing(self, hit: Hit) -> bool:
        """Move past markup that stands around calls. Return False if it is text here."""
        state = self._state
        if hit.name == "section_open" and state.section is Section.OPENING:
            self._release_pending(ahead=len(hit.text))
        if hit.name in ("gap", "section_open"):
            self._see(Seen.GAP if hit.name == "gap" else Seen.SECTION_OPENER)
            self._pending.append(hit.text)
        elif hit.name == "filler" and state.follows_call:
            self._pending.append(hit.text)
        elif hit.name in ("close", "section_close") and not closes_nothing(state, hit.name):
            self._see(Seen.CALL_CLOSER if hit.name == "close" else Seen.SECTION_CLOSER)
            self._pending.clear()
        else:
            if hit.name == "section_close":
                self._release_pending(ahead=len(hit.text))
                self._see(Seen.SECTION_CLOSER)
            return False
        return True

    def text(self, text: str, ahead: int = 0) -> None:
        """Take text that is no call. The reader has read `ahead` more characters after it."""
        if self._state.in_text:
            self._content(text, self.position - ahead)
        else:
            self._pending.append(text)
            if text and not text.isspace():
                self._release_pending(ahead)

    def _release_pending(self, ahead: int = 0) -> None:
        if self.cut and self._in_forced_markup:
            return
        if self._state.section is Section.OPENING:
            self.out.decide("not_a_call", detail="".join(self._pending[:4]).strip())
        self._see(Seen.TEXT)
        self.out.content(self._between_texts)
        self._content("".join(self._pending), self.position - ahead)
        self._pending.clear()
        self._between_texts = ""

    def _content(self, text: str, end: int) -> None:
        if self._held_calls.text(text, end):
            self._see(Seen.CALL_WAS_TEXT)

    def _text_fast_path(self) -> FastPath | None:
        return self._held_calls.fast_path() if self._state.in_text else None

    def _place_call(self, name: str, start: int, margin: str) -> None:
        """Note that a call begins at `start`. Its `margin` was taken for framing, but may open a quote."""
        self._held_calls.begin_call(name, start, margin)

    def _margin(self, calls: Calls, start: int) -> str:
        if self._state.section is Section.HAS_CALLS and calls.section_open:
            return ""  # The calls of one section are quoted together or not at all.
        markup = self._fed.between(start, self.position)
        own_fences = (at for opener in calls.openers if (at := markup.find(opener)) >= 0)
        margin = _MARGIN.match(markup, 0, min(own_fences, default=len(markup)))
        return margin[0] if margin else ""

    # The call syntax reports to the methods below.

    def offers(self, name: str) -> bool:
        return self.native is not None and self._resolve(name) in self._tools

    def _resolve(self, name: str) -> str:
        assert self.native
        prefix = self.native.calls.name_prefix
        bare = name.removeprefix(prefix)
        half = bare[: len(bare) // 2]
        doubled = self._format.messages and bare == f"{half}.{half}"
        for known in (bare, name, doubled and half):
            if known and known in self._tools:
                return known
        return bare

    def begin_call(self, name: str, id: str = "") -> Tool | None:
        assert self.native
        resolved, pending = self._resolve(name), "".join(self._pending)
        start = self._head_start - len(pending)
        margin = self._margin(self.native.calls, start)
        self._place_call(resolved, self._header.start if start == self._header.stop else start, margin)
        if self._state.place in (Place.TEXT, Place.MARKUP_AFTER_TEXT):
            self._between_texts = pending[: len(pending) - len(pending.lstrip())]
        if self._state.closer_owed:
            self.out.decide("closer_recovered", detail="before the next call")
        if self._recovery:
            self.out.decide(self._recovery[0], detail=self._recovery[1])
        self._pending.clear()
        self._recovery = None
        self._see(Seen.CALL_START)
        self.out.decide("call_started", "call", resolved)
        if resolved not in self._tools:
            self.out.decide("unknown_tool", detail=resolved)
        elif name.endswith(f"{resolved}.{resolved}"):
            self.out.decide("name_collapsed", detail=name)
        self._call = resolved, id
        self._held_arguments: list[str] = []
        if not self._holds_calls:
            self.out.start_call(resolved, id)
        self._arguments = WrappedArguments(self._tools.get(resolved), self._write_arguments)
        return self._tools.get(resolved)

    def arguments(self, text: str) -> None:
        assert self._arguments
        self._arguments.write(text)

    def _end_arguments(self) -> None:
        if self._arguments and self._arguments.end():
            self.out.decide("arguments_unwrapped", detail=self._call[0])

    def _write_arguments(self, text: str) -> None:
        if self._holds_calls:
            self._held_arguments.append(text)
        else:
            self.out.arguments(text)

    def arguments_fast_path(self) -> FastPath | None:
        is_held = self._holds_calls or self._held_calls.holding
        return (Arguments, "") if self._arguments and self._arguments.is_plain and not is_held else None

    def end_call(self, *, complete: bool = True, closer_owed: bool = False) -> None:
        assert self.native
        self._end_arguments()
        if self._holds_calls:
            self.out.start_call(*self._call)
            self.out.arguments("".join(self._held_arguments))
        if closer_owed and self.native.calls.close:
            self._see(Seen.ARGUMENTS_END)
        self.out.end_call(complete)
        self.out.decide("call_ended", "content", self._call[0])
        self._held_calls.end_call(self._head_start, self.position, complete)

    def abandon_call(self) -> None:
        """Leave the call unfinished, since the output or the message has ended inside it."""
        self._end_arguments()
        self.out.decide("call_cut", detail=self._call[0])
        self.out.leave_call_unfinished()
        self._held_calls.end_call(self._head_start, self.position, complete=False)
        if self._holds_calls:
            self.text(self._fed.between(self._head_start, self.position))
