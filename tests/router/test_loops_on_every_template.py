"""Whatever the template and whatever a client does to a turn, a loop's next prompt is right.

MORE_TEMPLATES may name a folder of further templates, beside which `models.json` lists their tokens.
TEMPLATE_SEEDS asks for a longer run.
"""

import json
import os
import random
import re
from array import array
from dataclasses import replace
from functools import cache
from itertools import takewhile
from operator import eq
from pathlib import Path

import pytest

from support.models import FAMILIES, TEMPLATES, tiny_checkpoint
from thinkrelay.model import Conversation, Message, Model, PastCall
from thinkrelay.model.continuation import Continuations
from thinkrelay.parsers import ChoiceState, OutputSpec, Tool, collect
from thinkrelay.parsers.writer import WrittenCall, write_calls
from thinkrelay.router.request import Caller, Request
from thinkrelay.router.turns.memory import TurnMemory
from thinkrelay.router.turns.recall import PastTurns
from thinkrelay.router.turns.request_turns import Answer, RequestTurns
from thinkrelay.router.turns.turn import Cause

SEEDS = int(os.environ.get("TEMPLATE_SEEDS", "4"))
FIELDS = {key: {"type": "string"} for key in ("text", "path")}
TOOLS = tuple(Tool(name, {"type": "object", "properties": FIELDS}, "Does it") for name in ("write", "send"))
# Each has its template's file, its end tokens, its other tokens and its first token.
MODELS = {
    name: (
        TEMPLATES / f"{one.template}.jinja",
        one.ends.split(),
        f"{one.special} {one.added}".split(),
        one.bos,
    )
    for name, one in FAMILIES.items()
}
if folder := os.environ.get("MORE_TEMPLATES"):
    for name, one in json.loads((Path(folder).parent / "models.json").read_text()).items():
        tokens = one["eos_tokens"], one["special_tokens"] + one["added_tokens"], one["bos_token"]
        MODELS[f"more-{name}"] = (Path(folder, f"{name}.jinja"), *tokens)


@cache
def model_named(name):
    file, ends, added, bos = MODELS[name]
    return Model(tiny_checkpoint(file.read_text(encoding="utf-8"), ends, added, bos=bos), name, None, False)


def at_once(coroutine):
    """With no shared store, the memory never waits."""
    with pytest.raises(StopIteration) as stop:
        coroutine.send(None)
    return stop.value.value


def ids_shared(one, other):
    return len(list(takewhile(bool, map(eq, one, other))))


class Loop:
    """Plays a client, the router and a model. Every text is a word that occurs nowhere else."""

    def __init__(self, model, seed):
        self.model, self.dice, self.memory, self.words = model, random.Random(seed), TurnMemory(2**24), 0
        self.messages = [Message("system", self.word())] * (self.dice.random() < 0.5)
        self.messages.append(Message("user", self.word()))
        self.thinking = self.dice.choice([None, model.thinks, model.thinks, False])
        self.so_far = array("I")

    def word(self):
        self.words += 1
        return f"w{self.words}q"

    def conversation(self, *more):
        return Conversation([*self.messages, *more], OutputSpec(TOOLS), thinking=self.thinking)

    def prompt(self):
        turns, conversation = RequestTurns(self.memory, None, "owner"), self.conversation()
        request = Request(Caller("chat"), "", conversation)
        past = PastTurns(
            request, b"tools", self.model, ("owner",), lambda asked: at_once(turns.find(asked)), False
        )
        return turns, *at_once(turns.complete(past.render(conversation, 10**6, None), past.recalled))

    def written(self, prompt, thought, calls):
        """A turn as the format or else the template spells it, with the template's end token."""
        model, format, last = self.model, self.model.format, self.word()
        past = tuple(PastCall(call.id, call.name, json.dumps(call.arguments)) for call in calls)
        turn = Message("assistant", "" if calls else last, thought, past)
        after = [Message("tool", "ok", call_id=call.id) for call in calls] or [Message("user", "ok")]
        asked = Conversation([Message("user", "ask")], OutputSpec(TOOLS), thinking=self.thinking)
        ids = model.render(replace(asked, messages=[*asked.messages, turn, *after])).ids
        whole = model.decode(ids)
        ends = [model.decode([id]) for id in sorted(model.end_ids)]
        said = re.search(calls[-1].arguments["path"] if calls else last, whole).end()
        end = re.compile("|".join(map(re.escape, ends))).search(whole, said)
        if format.messages:  # In a history, such a template ends an answer as it ends any message.
            begun = len(model.decode(ids[: ids_shared(model.render(asked).ids, ids)]))
            return whole[begun : end.end()] if calls else whole[begun:said] + ends[0]
        text = write_calls(format, calls) if calls else last
        if format.wrapper and not calls:
            text = format.wrapper.open + text + format.wrapper.close
        if thought:
            opener = "" if prompt.prefill.starts_in_reasoning else format.thought.open
            text = f"{opener}{thought}{format.thought.close}{text}"
        return text + (end[0] if end else ends[0])

    def answer(self, turns, prompt, calls):
        """Write a turn with so many calls, and return it as the client gets it."""
        model, number = self.model, prompt.spec.earlier_calls
        thought = self.word() if prompt.prefill.expects_reasoning else ""
        made = [
            WrittenCall(
                model.format.call_id(tool.name, number + n), tool.name, {key: self.word() for key in FIELDS}
            )
            for n, tool in enumerate(TOOLS[:calls])
        ]
        text = self.written(prompt, thought, made)
        ids = model.tokenizer.encode(text, add_special_tokens=False).ids
        parser = ChoiceState(model.format, model.vocabulary, prompt.prefill, prompt.spec)
        got = collect([*parser.feed(ids), *parser.finish(cut=False)])
        assert len(got.calls) == calls, text
        [turn] = turns.remember([Answer(array("I", ids), (), got, parser.decisions)])
        assert not turn.output.garbled, (text, parser.decisions)
        self.so_far = prompt.ids + array("I", ids)
        past = tuple(PastCall(call.id, call.name, call.arguments) for call in got.calls)
        return Message("assistant", got.content, got.reasoning, past)

    def sent_back(self, turn):
        """What harmless things clients do."""
        dice = self.dice
        if dice.random() < 0.5:
            respelled = (
                json.dumps(json.loads(one.arguments), sort_keys=True, indent=1) for one in turn.calls
            )
            turn = replace(
                turn, calls=tuple(replace(a, arguments=b) for a, b in zip(turn.calls, respelled, strict=True))
            )
        in_content = replace(turn, reasoning="", content=f"<think>{turn.reasoning}</think>\n{turn.content}")
        return dice.choice([turn, replace(turn, reasoning="", content=f"{turn.content}\n"), in_content])

    def edited(self, turn):
        word = self.word()
        edits = [replace(turn, content=word)]
        edits += [replace(turn, reasoning=word)] * bool(self.model.traits.reasoning_keys)
        for call in turn.calls[:1]:
            arguments = json.dumps(json.loads(call.arguments) | {"text": word})
            edits.append(replace(turn, calls=(replace(call, arguments=arguments), *turn.calls[1:])))
        return self.dice.choice(edits)

    def follow_up(self, turn):
        """The results in any order and perhaps a note, or else a new question."""
        if not turn.calls:
            return [Message("user", self.word())]
        news = [Message("tool", self.word(), call_id=call.id) for call in turn.calls]
        self.dice.shuffle(news)
        role = self.dice.choice([None, None, None, "system", "developer", "user"])
        return news + ([Message(role, self.word())] if role else [])


def words_in(model, ids):
    return re.findall(r"w\d+q", model.decode(ids))


@pytest.mark.slow
@pytest.mark.usefixtures("stopped_clock")
@pytest.mark.parametrize("name", MODELS)
def test_unedited_turns_extend_the_last_prompt_and_edited_ones_are_shown_as_sent(name, monkeypatch):
    model = model_named(name)
    if not model.format.calls:
        pytest.skip("it writes no calls")
    joint = Continuations.joint

    def with_whole_history(*arguments):
        return (found := joint(*arguments)) and found._replace(stands_alone=False)

    for seed in range(SEEDS):
        loop = Loop(model, f"{name} {seed}")
        turns, prompt, _ = loop.prompt()
        for step in range(6):
            calls = loop.dice.choice([0, 1, 1, 1, 1 + model.traits.parallel_calls])
            turn = loop.answer(turns, prompt, calls)
            is_edited, news = loop.dice.random() < 0.2, loop.follow_up(turn)
            loop.messages += [copy := loop.edited(turn) if is_edited else loop.sent_back(turn), *news]
            turns, prompt, lineage = loop.prompt()
            where = f"seed {seed}, step {step}:\n{model.decode(loop.so_far)}\n\n{model.decode(prompt.ids)}"

            with monkeypatch.context() as patch:
                patch.setattr(Continuations, "joint", with_whole_history)
                patch.setattr(model.encoder, "begins_with", lambda text, start: False)
                _, uncached, _ = loop.prompt()
            assert (uncached.ids, uncached.prefill) == (prompt.ids, prompt.prefill), where

            plain = model.render(loop.conversation())
            shown, as_sent = words_in(model, prompt.ids), words_in(model, plain.ids)
            assert set(as_sent) <= set(shown) and len(shown) == len(set(shown)), where
            if is_edited:
                original = set(re.findall(r"w\d+q", repr(turn))) - set(re.findall(r"w\d+q", repr(copy)))
                assert original.isdisjoint(shown), where
                # It is still exact if the template shows the edit after the turn, or not at all.
                assert lineage.exact or lineage.departure.cause is Cause.EDITED, where
            elif news[-1].role != "user":
                assert prompt.ids[: len(loop.so_far)] == loop.so_far and lineage.exact, where
                assert words_in(model, prompt.ids[len(loop.so_far) :]) == [
                    word for word in as_sent if word in {one.content for one in news}
                ], where
            elif turn.reasoning and not turn.calls and model.traits.reasoning_keys:
                # At a new question the template decides, as if the client had sent the thought.
                whole = replace(loop.conversation(), messages=[*loop.messages[:-2], turn, *news])
                thought = turn.reasoning.strip()
                assert (thought in shown) == (thought in words_in(model, model.render(whole).ids)), where
            if departure := lineage.departure:
                assert departure.token == ids_shared(loop.so_far, prompt.ids), where
            assert lineage.exact == (prompt.ids[: len(loop.so_far)] == loop.so_far), where


@pytest.mark.parametrize("name", ["qwen3.5", "glm-5.3", "gpt-oss"])
@pytest.mark.parametrize("calls", [0, 1])
def test_a_turn_tokenizes_no_more_as_its_conversation_grows(name, calls, monkeypatch):
    """With no calls, each turn follows a new question, at which these templates write the past anew."""
    model, sizes = model_named(name), []
    loop, encode = Loop(model, 0), model.encoder.encode
    loop.thinking, loop.words = True, 1000
    turns, prompt, _ = loop.prompt()
    for _ in range(8):
        turn = loop.answer(turns, prompt, calls)
        news = [Message("tool", "ok", call_id=call.id) for call in turn.calls] or [Message("user", "More.")]
        loop.messages += [replace(turn, reasoning=""), *news]
        with monkeypatch.context() as patch:
            sizes.append(texts := [])
            patch.setattr(
                model.encoder, "encode", lambda *given, to=texts: to.append(given[0]) or encode(*given)
            )
            turns, prompt, _ = loop.prompt()
    assert len("".join(sizes[-1])) == len("".join(sizes[1])) > 0
