"""Finds the markers of a flat turn's thought, whether or not its calls can be read."""

import re
from collections.abc import Iterator
from dataclasses import replace

from thinkrelay.model.detect.lexer import Lexer, leading_space, trailing_space
from thinkrelay.model.detect.renderings import Renderings
from thinkrelay.model.template.markup import (
    ABOUT_THOUGHT,
    TAG,
    closers_of,
    pairs_described,
    pairs_in,
    thought_pairs_in,
)
from thinkrelay.model.template.probes import FIRST, REMARK, THOUGHT
from thinkrelay.model.template.renderer import Json
from thinkrelay.parsers.format import Thought

_QUOTED_LEAD_IN = re.compile(r"""['"`]([A-Z][^'"`\n]{3,60}:)['"`]""")
_LONGEST_MARKER = 60


def find_thought(renderings: Renderings) -> tuple[Thought | None, str]:
    """The thought, and the evidence for it."""
    if thought := _as_written(renderings):
        return _completed(thought, renderings), "the chat template writes past thoughts so"
    for (opener, closer), evidence in _as_mentioned(renderings):
        if not renderings.end.search(closer):  # Such a pair marks a whole turn.
            return _completed(_laid_out(opener, closer, renderings), renderings), evidence
    return None, ""


def _completed(thought: Thought, renderings: Renderings) -> Thought:
    """Add the markers that other efforts open, and the others at which the template cuts a thought off."""
    variants = {}
    for variables in renderings.switch.each_effort:
        opener = opened_by_prompt(renderings, renderings.switch.on | variables)
        if _is_thought_tag(opener) and opener not in (thought.open, thought.close):
            variants[opener] = _known_closer(opener, renderings) or closers_of(opener)[0]
    cuts = filter(_is_thought_tag, dropped_before(renderings))
    others = (cut for cut in cuts if cut not in (thought.open, thought.close, *variants.values()))
    # Only a thought that the prompt opens is sure to be what they end.
    opened = thought.open == opened_by_prompt(renderings)
    return replace(thought, variants=variants, also_close=tuple(others) if opened else ())


def _is_thought_tag(marker: str) -> bool:
    return bool(TAG.fullmatch(marker) and ABOUT_THOUGHT.search(marker))


def _known_closer(opener: str, renderings: Renderings) -> str:
    known = {*renderings.added_tokens, *TAG.findall(renderings.template.source)}
    return next((closer for closer in closers_of(opener) if closer in known), "")


def in_added_tokens(renderings: Renderings) -> Thought | None:
    """The weakest evidence, since a family's tokenizer also serves its models that do not think."""
    tokens = set(renderings.added_tokens)
    about = " ".join(filter(ABOUT_THOUGHT.search, renderings.added_tokens))
    return next((_laid_out(*pair, renderings) for pair in pairs_in(about) if tokens.issuperset(pair)), None)


def opened_by_prompt(renderings: Renderings, variables: Json | None = None) -> str:
    """What the prompt ends with, and a past turn does not begin with."""
    tail = renderings.tail(variables)
    return tail[renderings.lexer.shared(tail, renderings.past()) :].strip()


def _as_written(renderings: Renderings) -> Thought | None:
    """From a turn with a thought and the same turn without."""
    lexer, found = renderings.lexer, []
    for content, calls, word in ((REMARK, [], REMARK), ("", [FIRST], FIRST.name)):
        before, shown, after = "".join(renderings.turn(content, calls, THOUGHT)).partition(THOUGHT)
        if shown:
            header, bare = renderings.turn(content, calls)
            found.append((before, after.partition(word)[0], bare.partition(word)[0], header + bare))
    if not found:
        return None
    before, after, bare, without = found[0]
    cuts = sorted(lexer.shared(before, other) for other in (without, renderings.past(), renderings.tail()))
    openers = (before[cut:].strip() for cut in cuts if not renderings.end.search(before[cut:]))
    opener = next(openers, "") or _last_marker(before.strip(), after, lexer)
    closer = _closer(after.strip().removesuffix(bare.strip()).strip() or after.strip(), opener, lexer)
    if not (opener and closer):
        return None
    padding = trailing_space(before) or leading_space(after)
    thought = Thought(opener, closer, padding, leading_space(after.partition(closer)[2]))
    return thought if closer in found[-1][1] else replace(thought, ended_by_calls=True)


def _last_marker(text: str, following: str, lexer: Lexer) -> str:
    """It may be a word between two tokens, if the closer in what is `following` ends in the same way."""
    line = text.rpartition("\n")[2]
    last, closing = lexer.atoms(line)[-3:], lexer.atoms(following)[:3]
    if len(last) == 3 and last[1:] == closing[1:] and lexer.marker.fullmatch(last[0]):
        return "".join(last)
    starts = [marker.start() for marker in lexer.marker.finditer(line)]
    return line[starts[-1] :] if starts else line


def _closer(following: str, opener: str, lexer: Lexer) -> str:
    """The start of what follows a thought. Where that is markup, the closer is as long as the opener."""
    line, opening = following.partition("\n")[0], lexer.atoms(opener)
    marker = lexer.marker.search(line)
    if not marker or not opening:
        return line.strip()
    if marker.start():
        return line[: marker.start()].strip() if not lexer.marker.search(opener) else line.strip()
    return "".join(lexer.atoms(line)[: len(opening) if lexer.marker.fullmatch(opening[-1]) else 1])


def _as_mentioned(renderings: Renderings) -> Iterator[tuple[tuple[str, str], str]]:
    """For a template that writes no past thought, from the strongest evidence on."""
    lexer, on, off = renderings.lexer, renderings.tail(), renderings.tail(renderings.switch.off)
    opened = opened_by_prompt(renderings)
    closed = (
        off[min(lexer.shared(off, on), lexer.shared(off, renderings.past())) :].strip() if off != on else ""
    )
    shown = "its prompts show the thought's markers"
    for pair in (*thought_pairs_in(on + off), *pairs_in(f"{opened} {closed}")):
        yield pair, shown
    if opened and (closer := closed.removeprefix(opened).strip()):
        yield (opened, closer), shown
    for halves in (
        lexer.marker.findall(closed),
        [line.strip() for line in closed.splitlines() if line.strip()],
    ):
        if len(halves) == 2:
            yield (halves[0], halves[1]), shown

    known = [*renderings.added_tokens, *TAG.findall(renderings.template.source)]
    # It may also cut at a marker that says that no thought follows, or at the answer's opener.
    for closer in sorted(
        dropped_before(renderings), key=lambda cut: (not ABOUT_THOUGHT.search(cut), "/" not in cut)
    ):
        implied = closer.replace("/", "", 1) if "/" in closer else ""
        if opener := opened or next((tag for tag in known if closer in closers_of(tag)), implied):
            yield (opener, closer), "the chat template drops a past turn's text up to the thought's closer"
    if TAG.fullmatch(opened) and ((closer := _known_closer(opened, renderings)) or _is_thought_tag(opened)):
        yield (opened, closer or closers_of(opened)[0]), "its prompts open a thought"

    told = "the chat template tells the model how to mark a thought"
    instructions = renderings.prompt(tools=False) + renderings.prompt()
    for pair in (*thought_pairs_in(instructions), *pairs_described(instructions, ABOUT_THOUGHT)):
        yield pair, told
    lead_ins = list(dict.fromkeys(_QUOTED_LEAD_IN.findall(instructions)))
    if len(lead_ins) == 2 and ABOUT_THOUGHT.search(lead_ins[0]):
        yield (lead_ins[0], lead_ins[1]), told
    if ABOUT_THOUGHT.search(opened):
        for closer in TAG.findall(instructions.partition(opened)[2].partition("\n\n")[0])[:1]:
            yield (opened, closer), told
    for pair in thought_pairs_in(" ".join(renderings.template.names.texts)):
        yield pair, "the chat template's source has the thought's markers"


def dropped_before(renderings: Renderings) -> Iterator[str]:
    """The texts of the source at which it cuts a past answer, to keep only the rest."""
    for text in dict.fromkeys(map(str.strip, renderings.template.names.texts)):
        if 2 < len(text) <= _LONGEST_MARKER and not text.isidentifier():
            past = renderings.past(THOUGHT + text + REMARK)
            if REMARK in past and THOUGHT not in past:
                yield text


def _laid_out(opener: str, closer: str, renderings: Renderings) -> Thought:
    """Where no prompt shows the newlines beside the markers, the usual ones are taken for framing."""
    tails = renderings.tail(), renderings.tail(renderings.switch.off)
    padding = next((leading_space(tail.rpartition(opener)[2]) for tail in tails if opener in tail), "\n")
    after = next((leading_space(tail.rpartition(closer)[2]) for tail in tails if closer in tail), "")
    return Thought(opener, closer, padding[:1], after or "\n\n")


def without_thought(text: str, thought: Thought | None) -> str:
    """A turn without the empty thought that it begins with, of which the prompt may hold the opener."""
    if not thought:
        return text
    empty = re.match(rf"\s*(?:{re.escape(thought.open)})?\s*{re.escape(thought.close)}", text)
    return text[empty.end() :].removeprefix(thought.after) if empty else text
