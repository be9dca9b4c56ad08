"""The one event stream as protobuf messages."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from thinkrelay.parsers import Arguments, CallEnd, CallStart, Content, Finish, Reasoning, Vocabulary
from thinkrelay.proto import api_pb2 as api
from thinkrelay.router.event_stream import AnswerEvent, BrokenCallEnd, Logprob

_REASONS = {
    "stop": api.FINISH_REASON_STOP,
    "length": api.FINISH_REASON_LENGTH,
    "tool_calls": api.FINISH_REASON_TOOL_CALLS,
}


def add_events(
    response: api.ChatResponse | api.ParseResponse,
    choice: int,
    events: Iterable[AnswerEvent],
    vocabulary: Vocabulary,
) -> None:
    """Neighbouring pieces of one text become one event."""
    add = response.events.add
    runs: Iterable[tuple[type, Iterable[Any]]] = groupby(events, type)
    for kind, run in runs:
        if kind is Reasoning:
            add(choice=choice, reasoning="".join([event.text for event in run]))
        elif kind is Content:
            add(choice=choice, content="".join([event.text for event in run]))
        elif kind is Arguments:
            pieces = list(run)
            text = "".join([event.text for event in pieces])
            add(choice=choice, call_arguments=api.CallArguments(index=pieces[0].index, text=text))
        elif kind is not BrokenCallEnd:
            for event in run:
                _fill(add(choice=choice), event, vocabulary)


def _fill(message: api.Event, event: AnswerEvent, vocabulary: Vocabulary) -> None:
    match event:
        case CallStart(index, id, name):
            message.call_start.CopyFrom(api.CallStart(index=index, id=id, name=name))
        case CallEnd(index):
            message.call_end.CopyFrom(api.CallEnd(index=index))
        case Finish(reason, stop_string):
            message.finish.CopyFrom(api.Finish(reason=_REASONS[reason], stop_string=stop_string))
        case Logprob(token, logprob):
            drawn, *others = (
                api.Token(id=id, piece=vocabulary.token_bytes(id), logprob=value)
                for id, value in [(token, logprob), *event.alternatives]
            )
            message.logprob.CopyFrom(api.Logprob(token=drawn, alternatives=others))
