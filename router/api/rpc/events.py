"""The one event stream as protobuf messages."""

from collections.abc import Sequence

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Content, Finish, Reasoning, Vocabulary
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.event_stream import AnswerEvent, Logprob, Tokens, merged

_REASONS = {
    "stop": api.FINISH_REASON_STOP,
    "length": api.FINISH_REASON_LENGTH,
    "tool_calls": api.FINISH_REASON_TOOL_CALLS,
}


def add_events(
    response: api.ChatResponse | api.ParseResponse,
    choice: int,
    events: Sequence[AnswerEvent],
    vocabulary: Vocabulary,
) -> None:
    """Neighbouring pieces of one text become one event."""
    add = response.events.add
    for event in merged(events) if len(events) > 1 else events:
        if type(event) is Reasoning:
            add(choice=choice, reasoning=event.text)
        elif type(event) is Content:
            add(choice=choice, content=event.text)
        elif type(event) is Arguments:
            add(choice=choice, call_arguments={"index": event.index, "text": event.text})
        elif type(event) is Logprob:
            fill_logprob(add(choice=choice).logprob, event, vocabulary)
        elif type(event) is Tokens:
            add(choice=choice, tokens={"ids": event.ids})
        elif type(event) is CallStart:
            add(choice=choice, call_start={"index": event.index, "id": event.id, "name": event.name})
        elif type(event) is CallEnd:  # A `BrokenCallEnd` is not sent.
            add(choice=choice, call_end={"index": event.index})
        elif type(event) is Finish:
            add(choice=choice, finish={"reason": _REASONS[event.reason], "stop_string": event.stop_string})


def fill_logprob(message: api.Logprob, entry: Logprob, vocabulary: Vocabulary) -> None:
    drawn, add = message.token, message.alternatives.add
    drawn.id, drawn.piece, drawn.logprob = entry.token, vocabulary.token_bytes(entry.token), entry.logprob
    for id, value in entry.alternatives:
        add(id=id, piece=vocabulary.token_bytes(id), logprob=value)
