"""Derives tables from turns that a model itself wrote."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from thinkrelay.model.detect.calls import derive_calls
from thinkrelay.model.detect.detection import as_format, call_syntax
from thinkrelay.model.detect.lexer import Lexer, leading_space, trailing_space
from thinkrelay.model.detect.renderings import Renderings
from thinkrelay.model.detect.thoughts import opened_by_prompt
from thinkrelay.model.template.markup import ABOUT_THOUGHT, closers_of
from thinkrelay.model.template.probes import FIRST, KEYS, SECOND, VALUES, CallWriter
from thinkrelay.model.template.renderer import Json
from thinkrelay.model.tokenize.control_tokens import any_of
from thinkrelay.parsers import FORMATS, Format
from thinkrelay.parsers.format import Thought
from thinkrelay.parsers.writer import WrittenCall

# A model is asked for these calls, since it needs words that mean something. The keys are in alphabetical
# order, and stand for those of the template's probes.
FLIGHT = FIRST._replace(name="find_flight", arguments={"departure": VALUES[0], "destination": VALUES[1]})
FERRY = FLIGHT._replace(name="find_ferry")
SEATS = FIRST._replace(
    name="book_seats",
    arguments={
        "budget": 99.5,
        "count": 2,
        "lead": {"surname": "Berg"},
        "stops": list(VALUES),
        "window": True,
    },
)


def proposals(renderings: Renderings, current: Format, answer: str, calls: list[str]) -> Iterator[Format]:
    """Propose tables for an answer and for turns of calls, those nearest to `current` first."""
    lexer = renderings.lexer
    opened = opened_by_prompt(renderings)
    seen = _thought_in(answer, opened if ABOUT_THOUGHT.search(opened) else "", lexer)
    kept = current.thought and (not seen or seen.close in current.thought.closers)
    thought = current.thought if kept else seen

    def after_thought(text: str) -> str:
        return re.split(any_of(thought.closers), text)[-1] if thought else text

    table = current.to_dict()
    framing: Json = {key: table[key] for key in ("wrapper", "tools_text") if key in table}
    framing |= {"thought": asdict(thought)} if thought else {}
    framing |= {"wrapper": wrapper} if (wrapper := _wrapper_in(after_thought(answer), lexer)) else {}
    turns = sorted(map(after_thought, calls), key=lambda text: FERRY.name not in text)
    typed = next((text for text in turns if SEATS.name in text), "")
    writers = (_as_in_sample(text, typed, lexer) for text in turns)
    syntaxes = [call_syntax(one) for one in (current, *FORMATS.values()) if not one.messages]
    syntaxes += filter(None, (derive_calls(write, lexer) for write in writers if write))
    for syntax in syntaxes:
        yield from as_format(framing | syntax)
    yield from (one for one in FORMATS.values() if one.messages)


def _thought_in(text: str, opened: str, lexer: Lexer) -> Thought | None:
    """Find the thought before an answer. `opened` is the marker with which the prompt opened one, if any."""
    leading = lexer.marker.match(text.lstrip())
    opener = opened or (leading[0] if leading else "")
    inside = text if opened else text.lstrip().removeprefix(opener)
    for closer in (*closers_of(opener), *lexer.marker.findall(inside)[:1]) if opener else ():
        thought, _, answer = inside.partition(closer)
        if answer.strip():
            return Thought(opener, closer, trailing_space(thought)[-1:], leading_space(answer))
    return None


def _wrapper_in(answer: str, lexer: Lexer) -> Json:
    """Find the pair of markers around an answer."""
    answer = answer.strip()
    opener = lexer.marker.match(answer)
    for closer in closers_of(opener[0]) if opener else ():
        if opener and answer.endswith(closer):
            inside = answer[opener.end() :].removesuffix(closer)
            return {"open": opener[0] + leading_space(inside), "close": trailing_space(inside) + closer}
    return {}


def _as_in_sample(text: str, typed: str, lexer: Lexer) -> CallWriter | None:
    """Write calls like the flight or ferry in `text`. The call of seats in `typed` shows the other types."""
    called = sorted((call.name for call in (FLIGHT, FERRY) if call.name in text), key=text.index)
    if not called:
        return None
    names = zip(called, (FIRST.name, SECOND.name), strict=False)
    for theirs, ours in (*names, *zip(FLIGHT.arguments, KEYS, strict=True)):
        text = text.replace(theirs, ours)
    markup = _without_prose(text, lexer)
    keys = {type(value): key for key, value in SEATS.arguments.items() if key in typed}

    def write(calls: Sequence[WrittenCall]) -> str:
        key, value = next(iter(calls[0].arguments.items()))
        if isinstance(value, str):
            return markup
        return typed.replace(keys[type(value)], key) if type(value) in keys else ""

    return write


def _without_prose(text: str, lexer: Lexer) -> str:
    """Calls begin at a marker, a fence or a bracket, or else with the line that names the first."""
    named = text.rfind(FIRST.name, 0, text.find(KEYS[0]))
    first = re.search(rf"{lexer.marker.pattern}|```|[\[{{]", text[:named])
    start = first.start() if first else text.rfind("\n", 0, named) + 1
    ends = [match.end() for match in re.finditer(rf"{lexer.marker.pattern}|```|[\]}})]", text)]
    return text[start : max(ends, default=len(text))]
