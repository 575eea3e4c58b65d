"""Groups of responses packed into one row that holds each prompt once, and the attention that keeps them apart."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from wmaudit.models.vision import Span


@dataclass(frozen=True)
class Response:
    tokens: Sequence[int]
    """All of them are scored."""
    advantage: float = 0.0
    count: int = 1
    """How many identical responses this one stands for; `advantage` is then their mean."""


@dataclass(frozen=True)
class Group:
    prompt: Sequence[int]
    responses: Sequence[Response]
    teacher_prompt: Sequence[int] = ()

    @property
    def size(self) -> int:
        longer_prompt = max(len(self.prompt), len(self.teacher_prompt))
        return longer_prompt + sum(len(response.tokens) for response in self.responses)


def merge_identical(responses: Iterable[Response]) -> list[Response]:
    """Exact, because the loss is linear in the advantage. A confident model repeats itself often."""
    advantages: dict[tuple[int, ...], list[float]] = {}
    for response in responses:
        advantages.setdefault(tuple(response.tokens), []).append(response.advantage)
    return [Response(tokens, sum(values) / len(values), len(values)) for tokens, values in advantages.items()]


def micro_batches(groups: Iterable[Group], token_budget: int) -> list[list[Group]]:
    """Only a group over the budget is split, and one response always runs."""
    batches: list[list[Group]] = []
    room = 0
    for part in chain.from_iterable(_split(group, token_budget) for group in groups):
        if part.size > room:
            batches.append([])
            room = token_budget
        batches[-1].append(part)
        room -= part.size
    return batches


def _split(group: Group, token_budget: int) -> Iterator[Group]:
    start, size = 0, replace(group, responses=[]).size
    used = size
    for index, response in enumerate(group.responses):
        if index > start and used + len(response.tokens) > token_budget:
            yield replace(group, responses=group.responses[start:index])
            start, used = index, size
        used += len(response.tokens)
    yield replace(group, responses=group.responses[start:])


def responses_of(groups: Iterable[Group]) -> list[Response]:
    return [response for group in groups for response in group.responses]


def response_tokens(groups: Iterable[Group], device: torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate([response.tokens for response in responses_of(groups)])).long().to(device)


def per_token(groups: Iterable[Group], value: Callable[[Response], float], device: torch.device) -> Tensor:
    """Each response's value, repeated for its tokens."""
    responses = responses_of(groups)
    values = np.repeat([value(response) for response in responses], [len(response.tokens) for response in responses])
    return torch.from_numpy(values).float().to(device)


class Packed:
    """All prompts, then all responses.

    A prompt's last token goes to the head of each of its responses, so the row's last `scored` positions are exactly
    those that predict a response token.
    """

    def __init__(self, groups: Sequence[Group], device: torch.device) -> None:
        pieces = [group.prompt[:-1] for group in groups]
        self.spans: list[Span] = [(group.prompt, 0, len(group.prompt) - 1) for group in groups]
        for group in groups:
            last = len(group.prompt) - 1
            pieces += [[group.prompt[last], *each.tokens[:-1]] for each in group.responses]
            self.spans += [(group.prompt, last, last + len(each.tokens)) for each in group.responses]
        tokens = np.fromiter(chain.from_iterable(pieces), np.int64)
        positions = np.concatenate([np.arange(start, end) for _, start, end in self.spans])
        self.input_ids, self.position_ids = (torch.from_numpy(row)[None].to(device) for row in (tokens, positions))

        # For attention alone, a group's responses are padded to one length. Causality hides the padding.
        lengths = [np.array([len(response.tokens) for response in group.responses]) for group in groups]
        real = np.concatenate([(np.arange(length.max()) < length[:, None]).ravel() for length in lengths])
        self.scored = int(real.sum())
        self._shapes = [(len(length), int(length.max())) for length in lengths]
        self._sizes = [len(group.prompt) - 1 for group in groups] + [count * width for count, width in self._shapes]
        prompt_tokens = len(tokens) - self.scored
        padded = np.concatenate([np.ones(prompt_tokens, bool), real])
        self._pad = torch.from_numpy(padded.cumsum() - 1).to(device)
        self._unpad = torch.from_numpy(padded.nonzero()[0]).to(device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float, last_layer: bool) -> Tensor:
        """Each prompt with itself, and each response with its prompt and itself. All are [token, head, head size]."""

        def attention(queries: Tensor, keys: Tensor, values: Tensor, **causality: Any) -> Tensor:
            queries, keys, values = (states.transpose(1, 2) for states in (queries, keys, values))
            attended = scaled_dot_product_attention(queries, keys, values, scale=scale, enable_gqa=True, **causality)
            return attended.transpose(1, 2).flatten(0, 1)

        # The fused kernels need one dtype, which autocast does not give after the rotary embedding.
        padded = (states.to(value.dtype).index_select(0, self._pad) for states in (query, key, value))
        pieces = list(zip(*(states.split(self._sizes) for states in padded), strict=True))
        prompts, responses = [], []
        for prompt, own, (count, width) in zip(pieces, pieces[len(self._shapes) :], self._shapes, strict=False):
            # Nothing reads a prompt's output of the last layer.
            unread = last_layer or not len(prompt[0])
            prompts.append(prompt[0].detach() if unread else attention(*(x[None] for x in prompt), is_causal=True))
            queries, *own_states = (states.unflatten(0, (count, width)) for states in own)
            keys, values = (
                torch.cat([shared.expand(count, -1, -1, -1), states], dim=1)
                for shared, states in zip(prompt[1:], own_states, strict=True)
            )
            responses.append(attention(queries, keys, values, attn_mask=causal_lower_right(width, keys.shape[1])))
        return torch.cat(prompts + responses).index_select(0, self._unpad)


def packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, packed: Packed, **_: Any
) -> tuple[Tensor, None]:
    last_layer = module.layer_idx == module.config.num_hidden_layers - 1
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    return packed.attend(query, key, value, scaling, last_layer)[None], None
