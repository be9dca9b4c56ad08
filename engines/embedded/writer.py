"""Chooses one answer's tokens: where sampling, the grammar and the thought meet."""

import math
from collections.abc import Callable
from typing import cast

import torch

from thinkrelay.engines.embedded.grammar import Grammar
from thinkrelay.engines.embedded.model import Model
from thinkrelay.engines.embedded.sampling import Sampler, logprob_of
from thinkrelay.engines.embedded.thought import Thought
from thinkrelay.engines.embedded.transfer import FirstStep
from thinkrelay.engines.protocol import Ending, EngineError, Task, rejected
from thinkrelay.proto import relay_pb2 as wire

Written = tuple[list[int], list[wire.TokenLogprob]]  # These are the arguments of an `Emit`.


class Writer:
    """Making one may compile a grammar, so do that off the stepping thread. A bad task is REJECTED."""

    def __init__(self, task: Task, model: Model, length: int, first: FirstStep | None) -> None:
        """`length` is the prompt's, images included. With `first`, it carries on after prefill's token."""
        _check(task, model)
        sampling = task.sampling
        self.prompt, self.priority = task.prompt, task.priority
        self.prompt_logprobs: list[wire.TokenLogprob] = []
        self._prompt_alternatives = task.prompt_logprobs
        self._alternatives = sampling.top_logprobs if sampling.HasField("top_logprobs") else None
        self.last = task.prompt[-1]
        self.ending: Ending | None = None
        self._room = min(sampling.max_tokens, (model.context_length or math.inf) - length)
        self._end_ids = frozenset(() if sampling.ignore_eos else sampling.stop_token_ids)
        self._owed, self._stop_ids = sampling.min_tokens, sampling.stop_token_ids[:]
        self._sampler = Sampler(sampling, task.prompt)
        self._origin = task.thinking if first is None else cast("wire.Thinking", first.thinking)
        self._thought = Thought(task, model.grammars.spellings, self._origin)
        self._defers = task.require_reasoning and not task.grammar_consumed
        self._grammar: Grammar | None = None
        if task.grammar:
            self._grammar = model.grammars.compile(task.grammar, sampling.stop_token_ids)
            if not all(map(self._grammar.accept, task.prompt[len(task.prompt) - task.grammar_consumed :])):
                raise rejected("the answer so far does not follow the grammar")
        if first is not None:
            self._advance(first.token)
            self._thought.take_over(first.token, task.thinking)

    @property
    def prompt_scorer(self) -> Callable[[torch.Tensor], None] | None:
        return None if self._prompt_alternatives is None else self._score

    def write(self, logits: torch.Tensor) -> Written:
        if logits.isnan().any():
            raise EngineError(wire.OUTCOME_FAILED, "the model's logits are not numbers; try a wider --dtype")
        token = self._choose(logits)
        self._advance(token)
        self._thought.feed(token)
        alternatives = self._alternatives
        return [token], [] if alternatives is None else [logprob_of(token, logits, alternatives)]

    def first_step(self) -> FirstStep:
        return FirstStep(token=self.last, thinking=self._origin)

    @property
    def _waiting(self) -> bool:
        return self._grammar is not None and self._defers and self._thought.state != wire.THINKING_CLOSED

    def _score(self, rows: torch.Tensor) -> None:
        """Each row predicts the prompt's next token, and the last row of all predicts the answer."""
        first = len(self.prompt_logprobs) + 1
        for token, logits in zip(self.prompt[first : first + len(rows)], rows, strict=False):
            self.prompt_logprobs.append(logprob_of(token, logits, self._prompt_alternatives or 0))

    def _choose(self, logits: torch.Tensor) -> int:
        thought, waiting = self._thought, self._waiting
        scores = self._sampler.scores(logits)
        if self._grammar is not None and not waiting:
            self._grammar.mask(scores)
        if self._owed > 0:
            going_on = scores.index_fill(0, torch.tensor(self._stop_ids, dtype=torch.long), -math.inf)
            if going_on.max() > -math.inf:  # a grammar that is complete leaves nothing but the end
                scores = going_on
        while True:
            token = self._sampler.draw(scores)
            if token is None:
                raise rejected("the grammar allows no token of this vocabulary")
            if not (waiting and thought.overshoots(token)):  # the excess would escape the grammar
                return token
            scores[token] = -math.inf

    def _advance(self, token: int) -> None:
        if self._grammar is not None and not self._waiting and not self._grammar.accept(token):
            raise EngineError(wire.OUTCOME_FAILED, f"token {token} does not follow the grammar")
        self._sampler.record(token)
        self.last = token
        self._room -= 1
        self._owed -= 1
        if token in self._end_ids:
            self.ending = Ending()
        elif self._room <= 0:
            self.ending = Ending(cut=True)


def _check(task: Task, model: Model) -> None:
    sampling = task.sampling
    if not task.prompt:
        raise rejected("the prompt is empty")
    if 0 < model.context_length <= len(task.prompt):
        raise rejected(f"a prompt of {len(task.prompt)} tokens fills the context of {model.context_length}")
    if sampling.max_tokens < 1:
        raise rejected("max_tokens must be at least 1")
    if task.prompt_logprobs is not None and len(task.prompt) > model.longest_scored_prompt:
        raise rejected(f"this model gives logprobs for prompts of up to {model.longest_scored_prompt} tokens")
    if task.grammar_consumed > len(task.prompt):
        raise rejected("the grammar is to consume more tokens than the prompt has")
    for name, ids in {
        "the prompt": task.prompt,
        "logit_bias": sampling.logit_bias,
        "stop_token_ids": sampling.stop_token_ids,
        "a thought marker": [*task.thought_opener, *task.thought_closer],
    }.items():
        if (token := max(ids, default=0)) >= model.vocabulary_size:
            raise rejected(f"{name} has token {token}, but the vocabulary has {model.vocabulary_size} tokens")
