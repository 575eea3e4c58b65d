"""Choosing the next token. A row's choices depend on its own seed and logits, never on the rest of the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from wmaudit.models.interface import Sampling


class Sampler:
    """Holds the replies of one batch while they grow."""

    def __init__(
        self, prompts: Sequence[Sequence[int]], seeds: Sequence[int], sampling: Sampling, banned: Sequence[int] = ()
    ) -> None:
        self._banned = list(banned)
        self.replies: list[list[int]] = [[] for _ in prompts]
        self._prompts = prompts
        self._sampling = sampling
        self._uniforms = np.stack([np.random.default_rng(seed).random(sampling.max_tokens) for seed in seeds])
        self._filters: list[Any] = []
        if sampling.top_k:
            self._filters.append(TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            self._filters.append(TopPLogitsWarper(sampling.top_p))

    def extend(self, rows: Sequence[int], logits: Tensor) -> list[int]:
        """Add a token to each of `rows`, whose replies are all of one length."""
        logits = self._penalise(rows, logits.float())
        if self._banned:
            logits = logits.index_fill(-1, torch.tensor(self._banned, device=logits.device), -torch.inf)
        if self._sampling.temperature == 0:
            tokens = logits.argmax(-1).tolist()
        else:
            logits = logits / self._sampling.temperature
            for restrict in self._filters:
                logits = restrict(None, logits)
            # Double precision keeps the tail of a large vocabulary from vanishing in the running sum.
            cumulative = logits.softmax(-1).cumsum(-1, dtype=torch.float64)
            uniforms = torch.from_numpy(self._uniforms[rows, len(self.replies[rows[0]])]).to(logits.device)
            tokens = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)[:, 0].tolist()
        for row, token in zip(rows, tokens, strict=True):
            self.replies[row].append(token)
        return tokens

    def _penalise(self, rows: Sequence[int], logits: Tensor) -> Tensor:
        if self._sampling.repetition_penalty == 1:
            return logits
        seen = [torch.tensor([*self._prompts[row], *self.replies[row]]) for row in rows]
        padded = pad_sequence(seen, batch_first=True, padding_value=-1)
        padded = padded.where(padded >= 0, padded[:, :1])
        penalise: Any = RepetitionPenaltyLogitsProcessor(float(self._sampling.repetition_penalty))
        return penalise(padded.to(logits.device), logits)
