"""Finds each result's call, and lists the results in their calls' order.

Many templates show no ids, so the model pairs calls and results by position.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from thinkrelay.model.conversation import Message, PastCall
from thinkrelay.model.template.traits import TemplateTraits

NO_RESULT = "[no result]"  # This holds the place of an unanswered call, so that later results keep theirs.
LOOSE_RESULT = "Result of {}:\n{}"

# A result is matched by the first of these that it shares with a call. The last leaves only their order.
_LIKENESSES: tuple[Callable[[str, str], object], ...] = (
    lambda id, name: (id, name),
    lambda id, name: id,
    lambda id, name: name,
    lambda id, name: None,
)

Place = list[Message]  # A stretch of the history, which may be filled later.


@dataclass(slots=True)
class _Round:
    """Calls made with nothing between them, in one message or several, and the results meant for them."""

    answers_before: int
    turns: list[Place] = field(default_factory=list)  # Each begins with a message that calls.
    calls: list[PastCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)  # These are where its results stood.


def paired(messages: list[Message], traits: TemplateTraits) -> list[Message]:
    """Afterwards a result has its call's id, and no other call of that turn has it."""
    if _in_order(messages, traits):
        return messages
    places, rounds = _find_rounds(messages, traits)
    ids: set[str] = set()
    earlier_calls = 0
    for round in rounds:
        if traits.repeated_ids:
            ids.clear()
        _fill(round, list(_with_own_ids(round.calls, ids, earlier_calls)), traits)
        earlier_calls += len(round.calls)
    return [message for place in places for message in place]


def _in_order(messages: list[Message], traits: TemplateTraits) -> bool:
    """Nearly every history is, and this is much quicker than pairing it."""
    ids: set[str] = set()
    rest = iter(messages)
    for message in rest:
        if message.calls:
            if traits.repeated_ids:
                ids.clear()
            for call in message.calls:
                result = next(rest, message)
                if result.role != "tool" or result.call_id != call.id or call.id in ids:
                    return False
                ids.add(call.id)
        elif message.role == "tool":
            return False
    return True


def _find_rounds(messages: list[Message], traits: TemplateTraits) -> tuple[list[Place], list[_Round]]:
    places: list[Place] = []
    rounds: list[_Round] = []
    callers: dict[str, _Round] = {}  # This holds the latest round that used each id.
    names: dict[str, str] = {}
    answers = 0
    may_remark = False  # The latest round's results are due, and no user has spoken since.
    for index, message in enumerate(messages):
        if message.calls:
            if not (index and messages[index - 1].calls):
                rounds.append(_Round(answers))
            places.append([message])
            rounds[-1].turns.append(places[-1])
            rounds[-1].calls += message.calls
            callers |= {call.id: rounds[-1] for call in message.calls if call.id}
            names |= {call.id: call.name for call in message.calls if call.id}
            may_remark = not _may_stand_apart(rounds[-1], traits)
        elif message.role == "tool" and rounds:
            round = callers.get(message.call_id, rounds[-1])
            if len(round.results) >= len(round.calls):
                round = rounds[-1]
            stays = round is rounds[-1] and _may_stand_apart(round, traits)
            places.append([])
            if stays:
                round.places.append(places[-1])
            if stays or round.answers_before == answers:
                round.results.append(message)
                may_remark &= len(rounds[-1].results) < len(rounds[-1].calls)
            else:
                # Were it moved up to its call, it would seem to have been answered already.
                places[-1].append(_as_users(message, names.get(message.call_id, "")))
        elif message.role == "tool":
            places.append([message if traits.stray_results else _as_users(message)])
        elif may_remark and _is_remark(messages, index):
            turn = rounds[-1].turns[-1][0]
            content = joined(turn.content, message.content)
            reasoning = joined(turn.reasoning, message.reasoning)
            rounds[-1].turns[-1][0] = replace(turn, content=content, reasoning=reasoning)
        else:
            places.append([message])
            answers += message.role == "assistant"
            may_remark &= message.role in ("system", "developer")
    return places, rounds


def _may_stand_apart(round: _Round, traits: TemplateTraits) -> bool:
    return traits.results_apart and len(round.turns) == 1 and (traits.parallel_calls or len(round.calls) == 1)


def _is_remark(messages: list[Message], index: int) -> bool:
    """Some clients send the text of a turn after its calls, as a message of its own."""
    return [message.role for message in messages[index : index + 2]] == ["assistant", "tool"]


def _with_own_ids(calls: list[PastCall], taken: set[str], earlier_calls: int) -> Iterator[PastCall]:
    for number, call in enumerate(calls, earlier_calls):
        id = call.id
        while not id or id in taken:
            id = f"{id or 'call'}_{number}"
        taken.add(id)
        yield replace(call, id=id)


def _fill(round: _Round, calls: list[PastCall], traits: TemplateTraits) -> None:
    """`calls` are the round's own, with the ids that they are to have."""
    found, strays = _match(round.calls, round.results)
    due = len(calls) if strays and traits.stray_results else max(found, default=-1) + 1
    start = 0
    for turn in round.turns:
        numbers = range(start, start := start + len(turn[0].calls))
        turn[0] = replace(turn[0], calls=tuple(calls[number] for number in numbers))
        for number in range(numbers.start, min(numbers.stop, due)):
            result = found.get(number) or Message("tool", NO_RESULT)
            turn.append(replace(result, call_id=calls[number].id))
    turn = round.turns[-1]
    turn += strays if traits.stray_results else map(_as_users, strays)
    if round.places:
        results, turn[1:] = turn[1:], []
        for number, result in enumerate(results):
            round.places[min(number, len(round.places) - 1)].append(result)


def _match(calls: list[PastCall], results: list[Message]) -> tuple[dict[int, Message], list[Message]]:
    """The result of each call that has one, by the call's position, and the results that are left over."""
    found: dict[int, Message] = {}
    ids = {call.id for call in calls if call.id}
    for rank, likeness in enumerate(_LIKENESSES):
        waiting: defaultdict[object, deque[int]] = defaultdict(deque)
        for number, call in enumerate(calls):
            if number not in found:
                waiting[likeness(call.id, call.name)].append(number)
        left = []
        for result in results:
            # A result that names one call never answers another, and a missing id is like no other.
            applies = (rank < 2) == (result.call_id in ids)
            if applies and (numbers := waiting.get(likeness(result.call_id, result.name))):
                found[numbers.popleft()] = result
            else:
                left.append(result)
        results = left
    return found, results


def _as_users(result: Message, name: str = "") -> Message:
    source = name or result.name or result.call_id or "a tool"
    return Message("user", LOOSE_RESULT.format(source, result.content))


def joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
