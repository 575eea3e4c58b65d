"""One step's gradient, accumulated over micro-batches. It depends on neither the token budget nor the ranks."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from accelerate.accelerator import Accelerator
from accelerate.utils import gather_object

from wmaudit.train.objectives import Terms, grpo_terms, opsd_terms, sft_terms, token_log_probs
from wmaudit.train.packing import Group, Response, micro_batches, per_token, response_tokens
from wmaudit.train.scoring import Scorer
from wmaudit.train.settings import TrainSettings

# Every rank must make as many passes as the busiest. This weighs nothing, and gives every weight a zero gradient.
FILLER = [Group([0, 0], [Response([0], count=0)], teacher_prompt=[0, 0])]

Objective = Callable[[Sequence[Group]], Terms]


class Updater:
    """Each method takes this rank's groups, and `responses`: the number that all ranks' sums are divided by."""

    def __init__(self, policy: Scorer, base: Scorer, settings: TrainSettings, accelerator: Accelerator) -> None:
        self._policy, self._base, self._settings, self._accelerator = policy, base, settings, accelerator

    def backward(self, objective: str, groups: Sequence[Group], responses: int) -> dict[str, float]:
        """Add the loss's gradient to the policy's, and return this rank's share of each term."""
        totals = {"grpo": self._grpo, "opsd": self._opsd, "sft": self._sft}[objective]
        batches = self._batches(groups)
        shares: Counter[str] = Counter()
        for batch in batches:
            # FSDP reduces every time: to wait, it would have to keep whole gradients on each rank.
            waits = batch is not batches[-1] and not self._accelerator.is_fsdp2
            with self._policy.active(), self._accelerator.no_sync(self._policy.wrapped) if waits else nullcontext():
                terms = totals(batch)
                # Ranks average their gradients, where these must add up.
                (terms["loss"] * self._accelerator.num_processes / responses).backward()
            shares.update(_shares(terms, responses))
        return dict(shares)

    def drift(self, groups: Sequence[Group], responses: int) -> dict[str, float]:
        """This rank's share of the entropy and the KL from the base model, as GRPO logs them."""
        shares = self._measure(self._policy, self._grpo, groups, responses)
        return {name: shares[name] for name in ("entropy", "kl")}

    def teacher_gain(self, groups: Sequence[Group], responses: int) -> float:
        """This rank's share of what the teacher's note adds to the log-probability of a response, per token."""

        def surprise(shown: Sequence[Group]) -> float:
            return self._measure(self._base, lambda batch: self._sft(batch, self._base), shown, responses)["loss"]

        return surprise(groups) - surprise(_as_taught(groups))

    @torch.no_grad()
    def _measure(self, scorer: Scorer, totals: Objective, groups: Sequence[Group], responses: int) -> dict[str, float]:
        shares: Counter[str] = Counter()
        with scorer.active():
            for batch in self._batches(groups):
                shares.update(_shares(totals(batch), responses))
        return dict(shares)

    def _batches(self, groups: Sequence[Group]) -> list[list[Group]]:
        batches = micro_batches(groups, self._settings.token_budget if self._policy.shares_prompts else 0)
        busiest = max(1, *gather_object([len(batches)]))
        return batches + [list(FILLER) for _ in range(busiest - len(batches))]

    def _grpo(self, groups: Sequence[Group]) -> Terms:
        tokens = response_tokens(groups, self._policy.device)
        advantages = per_token(groups, lambda response: response.advantage, self._policy.device)
        base = self._base.collect(groups, lambda logits, rows: token_log_probs(logits, tokens[rows]))
        weights = self._settings.kl, self._settings.entropy
        return self._policy.total(
            groups, lambda logits, rows: grpo_terms(logits, tokens[rows], advantages[rows], base[rows], *weights)
        )

    def _opsd(self, groups: Sequence[Group]) -> Terms:
        teacher = self._base.collect(_as_taught(groups), lambda logits, _: logits)
        alpha = self._settings.opsd_alpha
        return self._policy.total(groups, lambda logits, rows: opsd_terms(logits, teacher[rows], alpha))

    def _sft(self, groups: Sequence[Group], scorer: Scorer | None = None) -> Terms:
        tokens = response_tokens(groups, self._policy.device)
        return (scorer or self._policy).total(groups, lambda logits, rows: sft_terms(logits, tokens[rows]))


def _as_taught(groups: Sequence[Group]) -> list[Group]:
    return [replace(group, prompt=group.teacher_prompt) for group in groups]


def _shares(terms: Terms, responses: int) -> dict[str, float]:
    return {name: term.item() / responses for name, term in terms.items()}
