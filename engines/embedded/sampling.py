"""From logits to a token, by one sequence's parameters."""

import math
import random
from collections import Counter
from collections.abc import Sequence

import torch

from thinkrelay.proto import relay_pb2 as wire

_GREEDY_BELOW = 1e-5


class Sampler:
    def __init__(self, parameters: wire.Sampling, prompt: Sequence[int]) -> None:
        self._parameters = parameters
        self._seed = parameters.seed if parameters.HasField("seed") else random.getrandbits(64)
        self._position = len(prompt)
        self._written: Counter[int] = Counter()
        self._repetition = parameters.repetition_penalty or 1.0
        self._seen = set(prompt) if self._repetition != 1.0 else set()
        self._biased = torch.tensor(list(parameters.logit_bias), dtype=torch.long)
        self._biases = torch.tensor([parameters.logit_bias[token] for token in self._biased.tolist()])

    def record(self, token: int) -> None:
        self._position += 1
        self._written[token] += 1
        self._seen.add(token)

    def scores(self, logits: torch.Tensor) -> torch.Tensor:
        """A copy of the logits with biases and penalties applied."""
        parameters = self._parameters
        scores = logits.index_add(0, self._biased, self._biases)
        if self._repetition != 1.0:
            seen = torch.tensor(list(self._seen))
            before = scores[seen]
            penalised = torch.where(before > 0, before / self._repetition, before * self._repetition)
            scores[seen] = penalised.nan_to_num()
        if self._written and (parameters.frequency_penalty or parameters.presence_penalty):
            counts = torch.tensor(list(self._written.values()))
            penalties = counts * parameters.frequency_penalty + parameters.presence_penalty
            scores[torch.tensor(list(self._written))] -= penalties
        return scores

    def draw(self, scores: torch.Tensor) -> int | None:
        """None if every token is masked."""
        parameters = self._parameters
        best, likeliest = scores.max(0)
        if best == -math.inf:
            return None
        if parameters.temperature < _GREEDY_BELOW:
            return int(likeliest)
        if 0 < parameters.top_k < len(scores):
            scores, tokens = scores.topk(parameters.top_k)
        else:
            tokens = torch.arange(len(scores))
        weights = ((scores.double() - best) / parameters.temperature).exp()  # the likeliest has weight 1
        total = float(weights.sum())
        nucleus = 0 < parameters.top_p < 1
        # Tokens this light cannot be in the nucleus, and sorting is far quicker without them.
        negligible = (1 - parameters.top_p) * total / len(weights) if nucleus else 0.0
        kept = (weights > 0) & (weights >= min(1.0, max(parameters.min_p, negligible)))
        weights, tokens = weights[kept], tokens[kept]
        if nucleus:
            weights, order = weights.sort(descending=True)
            kept = weights.cumsum(0) - weights < parameters.top_p * total
            weights, tokens = weights[kept], tokens[order][kept]
        # The draw depends on seed and position alone, not on the batch or on which process makes it.
        point = random.Random(f"{self._seed}/{self._position}").random()
        cumulative = weights.cumsum(0)
        return int(tokens[torch.searchsorted(cumulative, point * cumulative[-1])])


def logprob_of(token: int, logits: torch.Tensor, alternatives: int) -> wire.TokenLogprob:
    """By the model's own distribution, before biases, penalties, masks and temperature."""
    logprobs = logits.log_softmax(0)
    values, tokens = logprobs.topk(min(alternatives, len(logits)))
    return wire.TokenLogprob(
        logprob=float(logprobs[token]), top_tokens=tokens.tolist(), top_logprobs=values.tolist()
    )
