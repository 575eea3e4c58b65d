"""Attention that writes the new tokens' keys and values to their slots of a KV cache, and reads them from there.

A cache layer is [key or value, slot, head, position, head size]. Queries and results are [token, head, head size].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

BAND = 48
"""Neighbouring slots that a decoding step reads together, each as far as the longest of them."""


class PackedBatch:
    """Where the packed tokens of one forward pass belong. Its layers share the indices and masks."""

    def __init__(self, layers: list[Tensor], indices: np.ndarray, starts: np.ndarray, sizes: Sequence[int]) -> None:
        """Slot `indices[i]` holds `starts[i]` tokens, and takes `sizes[i]` more."""
        self.layers, device, ends = layers, layers[0].device, np.cumsum(sizes)
        self.slots = torch.from_numpy(np.repeat(indices, sizes)).to(device)
        self.positions = torch.from_numpy(np.arange(ends[-1]) + np.repeat(starts - (ends - sizes), sizes)).to(device)
        self.last_tokens = torch.from_numpy(ends - 1).to(device)
        self.width, self.length = int(indices.max()) + 1, int((starts + sizes).max())
        self.decoding = ends[-1] == len(indices)
        self.mask = _causal_mask(self.positions, self.length, layers[0].dtype)
        if self.decoding:
            self.mask = self.mask.new_zeros(self.width, self.length).index_copy_(0, self.slots, self.mask)
            reach = np.ones(indices.max() // BAND + 1, dtype=int)
            np.maximum.at(reach, indices // BAND, starts + 1)
            self.bands = [(slice(at * BAND, (at + 1) * BAND), length) for at, length in enumerate(reach.tolist())]
        self.pieces = list(zip(indices.tolist(), starts.tolist(), sizes, ends.tolist(), strict=True))

    def attend(self, layer: Tensor, query: Tensor, scale: float) -> Tensor:
        if self.decoding:
            queries = query.new_zeros(self.width, *query.shape[1:]).index_copy_(0, self.slots, query)
            layer = layer[:, : self.width]
            attended = [
                _attend_singly(queries[band], layer[:, band], self.mask[band, :length], scale)
                for band, length in self.bands
            ]
            return torch.cat(attended)[self.slots]
        query, parts = query.transpose(0, 1)[None], []
        for index, start, size, end in self.pieces:
            keys, values = layer[:, index : index + 1, :, : start + size]
            mask = self.mask[end - size : end, : start + size] if start else None
            parts.append(
                scaled_dot_product_attention(
                    query[:, :, end - size : end], keys, values, mask, is_causal=not start, scale=scale, enable_gqa=True
                )
            )
        return torch.cat(parts, dim=2)[0].transpose(0, 1)


class FixedBatch:
    """One token for each of the first slots. Its shapes depend on their number and on `length` alone."""

    def __init__(self, layers: list[Tensor], positions: Tensor, length: int) -> None:
        self.layers, self.positions = layers, positions
        self.slots = torch.arange(len(positions), device=positions.device)
        self.mask = _causal_mask(positions, length, layers[0].dtype)

    def attend(self, layer: Tensor, query: Tensor, scale: float) -> Tensor:
        return _attend_singly(query, layer[:, : len(query)], self.mask, scale)


def slot_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float,
    slot_batch: PackedBatch | FixedBatch, **_: Any,
) -> tuple[Tensor, None]:  # fmt: skip
    layer = slot_batch.layers[module.layer_idx]
    for half, new in zip(layer, (key, value), strict=True):
        half[slot_batch.slots, :, slot_batch.positions] = new[0].transpose(0, 1).to(layer.dtype)
    return slot_batch.attend(layer, query[0].transpose(0, 1).to(layer.dtype), scaling)[None], None


def _causal_mask(positions: Tensor, length: int, dtype: torch.dtype) -> Tensor:
    hidden = torch.arange(length, device=positions.device) > positions[:, None]
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def _attend_singly(query: Tensor, layer: Tensor, mask: Tensor, scale: float) -> Tensor:
    """One token of each slot. Query heads that share a key head stand in for positions, so each key is read once."""
    keys, values = layer[:, :, :, : mask.shape[1]]
    grouped = query.unflatten(1, (keys.shape[1], -1))
    return scaled_dot_product_attention(grouped, keys, values, mask[:, None, None], scale=scale).flatten(1, 2)
