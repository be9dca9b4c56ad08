"""Renders a conversation with the turns that the router remembers of it. This is a part of `prepare`."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace

from thinkrelay.model import Conversation, Message, Model, Prompt, PromptError, PromptTooLong
from thinkrelay.model.continuation import OwnTurn
from thinkrelay.model.tokenize.encoder import NO_START, KnownStart
from thinkrelay.parsers import ChoiceState, OutputSpec, collect
from thinkrelay.router.request import Request
from thinkrelay.router.turns.keys import Places, digest, thought_digest
from thinkrelay.router.turns.turn import Cause, Output, Question, Recalled

Find = Callable[[Question], list[list[Output]]]  # It gives each key's turns, with the latest last.
_MOST_JOINTS = 4  # After so many turns that cannot be continued, no earlier one is tried.


class PastTurns:
    """The turns of one request's conversation, which are numbered from zero."""

    def __init__(
        self,
        request: Request,
        tools_digest: bytes,
        model: Model,
        scope: tuple[str, ...],
        find: Find,
        keeps_garbled: bool,
    ) -> None:
        """With `keeps_garbled`, even a turn whose markup had to be recovered goes back as it was written."""
        self._request, self._tools_digest, self._model, self._scope = request, tools_digest, model, scope
        self._find, self._keeps_garbled = find, keeps_garbled
        self._fitting: dict[int, Output] = {}
        self._causes: dict[int, Cause] = {}  # These say why a turn that was found is not continued.
        self.recalled: Recalled  # `render` sets this.

    def render(self, conversation: Conversation, context: int, most_tokens: int | None) -> Prompt:
        """The prompt, less the ids of `recalled.parent`, or those that it has `left_out` of the last turn's.

        Raises what `Model.render` does.
        """
        self._read(conversation)
        parent, own = self._parent()
        restored = self._restorable(after=parent)
        last = self._fitting.get(len(self._sent) - 1)
        start = last.known_start if last and not own else NO_START
        if own or restored or start.tokens:
            room = context - (self._fitting[parent].end if own else 0)
            cause = Cause.OVERFLOW
            try:
                prompt = self._render(self._with_thoughts(restored), room, own, start)
                if prompt.left_out + len(prompt.ids) < room:
                    return self._noted(prompt, parent, restored)
            except PromptTooLong:
                pass
            except PromptError:
                cause = Cause.TEMPLATE
            self._causes = dict.fromkeys(self._fitting, cause) | self._causes
        return self._noted(self._render(conversation, most_tokens, None, NO_START), -1, [])

    def _read(self, conversation: Conversation) -> None:
        self._conversation, request = conversation, self._request
        lifted = self._model.thought_blocks.lifted
        past = conversation.messages[: len(conversation.messages) - conversation.continue_final_message]
        past = [lifted(one) if one.content and one.role == "assistant" else one for one in past]
        images = (image.digest for image in request.images)
        self._places = Places(self._scope, self._tools_digest, past, images)
        sent = (past[index].reasoning for index in self._places.indexes)
        self._sent = array("I", [thought_digest(thought) if thought else 0 for thought in sent])
        setting = self._model.continuations.setting(conversation)
        self._setting = setting.digest + bytes([bool(request.add_special_tokens)])
        # Where the template drops old thoughts, the turns before the last question are of no use.
        self._first_useful = 0
        if self._model.thinks and not setting.shows_old_thoughts:
            asked = next((index for index in reversed(range(len(past))) if past[index].role == "user"), 0)
            self._first_useful = sum(index < asked for index in self._places.indexes) if asked else 0

    def _parent(self) -> tuple[int, OwnTurn | None]:
        """The last turn that the prompt can go on from, by its number and as the model needs it."""
        if (last := len(self._sent) - 1) < 0:
            return -1, None
        self._look_up([last])
        if own := self._own_turn(last):
            return last, own
        self._look_up(range(self._first_useful, last))
        usable = (number for number in sorted(self._fitting, reverse=True) if number < last)
        sound = [number for number in usable if self._keeps_garbled or not self._fitting[number].garbled]
        for number in sound[:_MOST_JOINTS]:
            if own := self._own_turn(number):
                return number, own
        return -1, None

    def _look_up(self, numbers: Sequence[int]) -> None:
        """Note the turn that fits each of these numbers, if just one does."""
        places = self._places
        keys = [places[number].exact_key(places.copies[number]) for number in numbers]
        for number, found in zip(
            numbers, self._find(Question(keys, self._sent)) if keys else (), strict=True
        ):
            if sent := self._sent[number]:
                found = [one for one in found if one.thought == sent]
            if len({one.ids for one in found}) > 1:
                self._causes[number] = Cause.AMBIGUOUS
            elif found:
                self._fitting[number] = max(reversed(found), key=lambda one: one.setting == self._setting)

    def _own_turn(self, number: int) -> OwnTurn | None:
        """None, with a note of the cause, if the turn's ids cannot begin the prompt."""
        if not (output := self._fitting.get(number)):
            return None
        model, ids, index = self._model, array("I", output.ids), self._places.indexes[number]
        # An engine would refuse a prompt with an id that has no text, or with a placeholder for no image.
        unsafe = not ids or max(ids) >= len(model.vocabulary) or model.image_placeholder in ids
        if unsafe or (output.garbled and not self._keeps_garbled):
            self._causes[number] = Cause.RECOVERED
        elif output.setting != self._setting:
            self._causes[number] = Cause.SETTINGS
        elif joint := model.continuations.joint(self._conversation, index):
            return OwnTurn(index, ids[-1], joint)
        else:
            dropped = number < self._first_useful or self._conversation.kept_thoughts is not None
            self._causes[number] = Cause.THOUGHTS if dropped and output.thought else Cause.TEMPLATE
        return None

    def _restorable(self, after: int) -> list[int]:
        """The turns that the template is to write, and whose thoughts the client left out."""
        if not self._model.traits.reasoning_keys or self._conversation.kept_thoughts == 0:
            return []
        first = max(after + 1, self._first_useful)
        return [number for number in self._fitting if number >= first and self._lacks_thought(number)]

    def _lacks_thought(self, number: int) -> bool:
        return not self._sent[number] and bool(self._fitting[number].thought)

    def _thought(self, output: Output) -> str:
        """Only ids are remembered, so the thought is read from them again."""
        model, spec = self._model, OutputSpec(tools=self._conversation.output.tools)
        parser = ChoiceState(model.format, model.vocabulary, output.prefill, spec)
        ids = array("I", output.ids).tolist()
        events = parser.feed_with(ids, output.closings)
        events += parser.finish(cut=not ids or ids[-1] not in model.end_ids)
        return collect(events).reasoning

    def _with_thoughts(self, numbers: list[int]) -> Conversation:
        messages: list[Message] = list(self._conversation.messages)
        for number in numbers:
            index, thought = self._places.indexes[number], self._thought(self._fitting[number])
            messages[index] = replace(messages[index], reasoning=thought)
        return replace(self._conversation, messages=messages)

    def _render(
        self, conversation: Conversation, most_tokens: int | None, own: OwnTurn | None, start: KnownStart
    ) -> Prompt:
        special = self._request.add_special_tokens and not own
        start = NO_START if special else start
        prompt = self._model.render(conversation, max_tokens=most_tokens, after=own, known_start=start)
        if special:
            return replace(prompt, ids=self._model.encode("") + prompt.ids, known_start=NO_START)
        return prompt

    def _noted(self, prompt: Prompt, parent: int, restored: list[int]) -> Prompt:
        """Set `recalled` for a prompt that goes on from the turn numbered `parent`, which is -1 for none."""
        places, last, shown = self._places, len(self._sent) - 1, array("I", self._sent)
        if parent >= 0 and self._lacks_thought(parent):
            restored = [parent, *restored]
        for number in restored:
            shown[number] = self._fitting[number].thought
        name = self._fitting[parent].turn if parent >= 0 else b""
        start = self._fitting[last].known_start.digest if prompt.left_out else b""
        used = (self._fitting[number] for number in (parent, *restored) if number >= 0)
        self.recalled = Recalled(
            parent=name,
            place=None if self._conversation.continue_final_message else places[last + 1],
            prompt_digest=digest(name or start, prompt.ids.tobytes()),
            setting=self._setting,
            private=not self._request.may_be_stored or any(output.private for output in used),
            first_thought=max(parent, 0),
            thoughts=shown[max(parent, 0) :].tobytes(),
            restored_thoughts=len(restored),
            last_keys=places[last].keys(places.copies[last]) if parent < last else None,
            last_turn=self._fitting[last].turn if last in self._fitting else b"",
            cause=self._causes.get(last),
        )
        return prompt
