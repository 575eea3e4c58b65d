"""Log-probabilities of many continuations of a context, with every shared token computed once.

A context and its continuations form a prefix tree, which the next query joins if its context extends this one. Trees
are packed into one row, in which a token attends to its ancestors only. An architecture for which that is not exact
takes one pass per continuation.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from wmaudit.models.attention import custom_attention, prebuilt_kernels, supports_custom_attention

PACK_TOKENS = 2048
LOGIT_ROWS = 512


class Query(NamedTuple):
    """Token ids. Neither the context nor a continuation is empty."""

    context: list[int]
    continuations: list[list[int]]


class _Tree:
    def __init__(self, context: list[int]) -> None:
        self.trunk = len(context)
        self.tokens, self.positions = list(context), list(range(self.trunk))
        self._children: dict[tuple[int, int], int] = {}
        # For each continuation, its tokens and the nodes whose outputs predict them.
        self.targets: list[list[int]] = []
        self.paths: list[list[int]] = []

    def admits(self, context: list[int]) -> bool:
        """Branches take masked attention, which soon costs more than sharing the trunk saves."""
        return (
            max(len(context), len(self._children)) <= 2 * self.trunk
            and context[: self.trunk] == self.tokens[: self.trunk]
        )

    def add(self, query: Query) -> None:
        fork = self._grow(self.trunk - 1, query.context[self.trunk :])[-1]
        self.targets += query.continuations
        self.paths += [self._grow(fork, continuation[:-1]) for continuation in query.continuations]

    def _grow(self, start: int, tokens: list[int]) -> list[int]:
        path = [start]
        for token in tokens:
            node = self._children.setdefault((path[-1], token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.positions.append(self.positions[path[-1]] + 1)
            path.append(node)
        return path

    def branch_mask(self) -> Tensor:
        """What each node after the trunk may see."""
        visible = np.zeros((len(self._children), len(self.tokens)), dtype=bool)
        visible[:, : self.trunk] = True
        for row, (parent, _) in enumerate(self._children):
            if parent >= self.trunk:
                visible[row] = visible[parent - self.trunk]
            visible[row, self.trunk + row] = True
        return torch.from_numpy(visible)


def tree_attention(
    _module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    scaling: float,
    trees: list[Tensor],
    **_: Any,
) -> tuple[Tensor, None]:
    """`trees` holds each packed tree's branch mask, whose shape gives its extent."""
    parts, start = [], 0
    for mask in trees:
        end = start + mask.shape[1]
        fork = end - mask.shape[0]
        for first, last, visible in [(start, fork, None), (fork, end, mask)]:
            if first < last:
                inputs = query[:, :, first:last], key[:, :, start:last], value[:, :, start:last], visible
                parts.append(
                    scaled_dot_product_attention(*inputs, is_causal=visible is None, scale=scaling, enable_gqa=True)
                )
        start = end
    return torch.cat(parts, dim=2).transpose(1, 2), None


@torch.inference_mode()
def log_probabilities(model: Any, queries: Sequence[Query]) -> list[list[float]]:
    """For each query, log p(continuation | context) of each continuation, in nats."""
    if not supports_custom_attention(model):
        with prebuilt_kernels():
            return [[plain_log_probability(model, context, tokens) for tokens in rest] for context, rest in queries]
    with custom_attention(model, tree_attention):
        scores = chain.from_iterable(_score_pack(model, pack) for pack in _packs(queries))
        return [list(islice(scores, len(query.continuations))) for query in queries]


@torch.inference_mode()
def plain_log_probability(model: Any, context: list[int], continuation: list[int]) -> float:
    tokens = torch.tensor([context + continuation], device=model.device)
    logits = model(tokens[:, :-1], logits_to_keep=len(continuation), use_cache=False).logits[0, -len(continuation) :]
    return -cross_entropy(logits.float(), tokens[0, len(context) :], reduction="sum").item()


def _packs(queries: Sequence[Query]) -> Iterator[list[_Tree]]:
    pack: list[_Tree] = []
    for query in queries:
        if not (pack and pack[-1].admits(query.context)):
            if sum(len(tree.tokens) for tree in pack) >= PACK_TOKENS:
                yield pack
                pack = []
            pack.append(_Tree(query.context))
        pack[-1].add(query)
    if pack:
        yield pack


def _score_pack(model: Any, trees: Sequence[_Tree]) -> list[float]:
    starts = np.cumsum([0, *(len(tree.tokens) for tree in trees[:-1])])
    paths = [start + np.array(path) for start, tree in zip(starts, trees, strict=True) for path in tree.paths]
    tokens = [token for tree in trees for token in tree.tokens]
    positions = [position for tree in trees for position in tree.positions]
    hidden = model.base_model(
        input_ids=torch.tensor([tokens], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        use_cache=False,
        trees=[tree.branch_mask().to(model.device) for tree in trees],
    ).last_hidden_state[0]

    # The vocabulary is projected once for each node, a few rows at a time.
    nodes, rows = np.unique(np.concatenate(paths), return_inverse=True)
    wanted, scores = np.concatenate([target for tree in trees for target in tree.targets]), np.empty(len(rows))
    for start in range(0, len(nodes), LOGIT_ROWS):
        log_p = model.get_output_embeddings()(hidden[nodes[start : start + LOGIT_ROWS]]).float().log_softmax(-1)
        here = rows // LOGIT_ROWS == start // LOGIT_ROWS
        scores[here] = log_p[rows[here] - start, wanted[here]].cpu().numpy()
    return np.add.reduceat(scores, np.cumsum([0, *map(len, paths[:-1])])).tolist()
