"""One request's OpenEngine events."""

from collections.abc import Callable, Sequence

from thinkrelay.engines.protocol import Emit, Ending, Prefilled, Task
from thinkrelay.engines.remote import logprob_entry
from thinkrelay.engines.transport.errors import reported
from thinkrelay.proto import openengine_pb2 as pb
from thinkrelay.proto import relay_pb2 as wire

NAME = "TensorRT-LLM"
_REJECTIONS = (pb.ERROR_CODE_INVALID_ARGUMENT, pb.ERROR_CODE_UNSUPPORTED_FEATURE)


class Reader:
    def __init__(
        self,
        task: Task,
        emit: Emit,
        prefilled: Prefilled | None = None,
        hand_off: Callable[[bytes], None] | None = None,
    ) -> None:
        """`hand_off` gets a context request's KV session, or nothing if its first token ended the answer."""
        self._emit, self._prefilled, self._hand_off = emit, prefilled, hand_off
        self._wants_logprobs = task.sampling.HasField("top_logprobs")
        self._last: int | None = None
        self._prompt_logprobs: Sequence[wire.TokenLogprob] = ()

    def take(self, response: pb.GenerateResponse) -> Ending | None:
        event = response.WhichOneof("event")
        if event == "token":
            self._tokens(response.token.tokens)
            return None
        if event == "prompt":
            self._prompt_logprobs = [_logprob(token) for token in response.prompt.tokens[1:]]
        if event == "error":
            outcome = wire.OUTCOME_REJECTED if response.error.code in _REJECTIONS else wire.OUTCOME_FAILED
            raise reported(NAME, outcome, response.error.message)
        if event == "finished":
            self._finish(response.finished)
        elif event != "prefill_ready":
            return None
        if self._hand_off:
            self._hand_off(response.prefill_ready.kv_session)
            self._hand_off = None
        cut = response.finished.reason == pb.FINISH_REASON_LENGTH
        return Ending(cut, response.usage.cached_prompt_tokens, self._prompt_logprobs)

    def _tokens(self, tokens: Sequence[pb.TokenInfo]) -> None:
        if not tokens:
            return
        ids = [token.token_id for token in tokens]
        logprobs = [_logprob(token) for token in tokens] if self._wants_logprobs else []
        if first := self._prefilled:
            self._prefilled = None
            if first.tokens and ids[0] != first.tokens[0]:
                raise reported(NAME, wire.OUTCOME_FAILED, "decode did not begin with prefill's token")
            if logprobs and first.logprobs:  # the session does not always carry it
                logprobs[0] = first.logprobs[0]
        self._last = ids[-1]
        self._emit(ids, logprobs)

    def _finish(self, finished: pb.GenerationFinished) -> None:
        if finished.reason not in (pb.FINISH_REASON_STOP, pb.FINISH_REASON_LENGTH):
            raise reported(NAME, wire.OUTCOME_FAILED, finished.message or "the request was cancelled")
        field = finished.stop_match.WhichOneof("match")
        if field and (end := getattr(finished.stop_match, field)) != self._last:  # named, but not streamed
            self._tokens([pb.TokenInfo(token_id=end)])


def _logprob(token: pb.TokenInfo) -> wire.TokenLogprob:
    return logprob_entry(token.logprob, ((other.token_id, other.logprob) for other in token.candidates))
