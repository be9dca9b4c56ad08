"""The one event stream as protobuf messages."""

from collections.abc import Sequence

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Content, Finish, Reasoning, Vocabulary
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.event_stream import AnswerEvent, BrokenCallEnd, Logprob, Tokens, merged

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
        elif type(event) is not BrokenCallEnd:
            _fill(add(choice=choice), event, vocabulary)


def _fill(message: api.Event, event: AnswerEvent, vocabulary: Vocabulary) -> None:
    match event:
        case CallStart(index, id, name):
            message.call_start.CopyFrom(api.CallStart(index=index, id=id, name=name))
        case CallEnd(index):
            message.call_end.CopyFrom(api.CallEnd(index=index))
        case Finish(reason, stop_string):
            message.finish.CopyFrom(api.Finish(reason=_REASONS[reason], stop_string=stop_string))
        case Logprob():
            fill_logprob(message.logprob, event, vocabulary)
        case Tokens(ids):
            message.tokens.CopyFrom(api.Tokens(ids=ids))


def fill_logprob(message: api.Logprob, entry: Logprob, vocabulary: Vocabulary) -> None:
    drawn, add = message.token, message.alternatives.add
    drawn.id, drawn.piece, drawn.logprob = entry.token, vocabulary.token_bytes(entry.token), entry.logprob
    for id, value in entry.alternatives:
        add(id=id, piece=vocabulary.token_bytes(id), logprob=value)
