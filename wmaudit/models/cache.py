"""A KV cache with one slot per sequence, and the attention that reads and writes it.

New tokens of all sequences go through the model packed into one row, so padding costs nothing outside attention.
A slot's keys and values are valid for exactly the tokens that it lists.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from wmaudit.models.vision import row_inputs

LENGTH_STEP = 128
BAND = 48
"""Neighbouring slots that a decoding step reads together, each as far as the longest of them."""


@dataclass(eq=False)
class Slot:
    index: int
    tokens: list[int] = field(default_factory=list)
    prompt: Sequence[int] | None = None
    """The last that it was brought to, which holds the features of its images."""

    def shared_length(self, tokens: Sequence[int]) -> int:
        length = min(len(self.tokens), len(tokens))
        if self.tokens[:length] == tokens[:length]:
            return length
        return int(np.argmax(np.array(self.tokens[:length]) != np.array(tokens[:length])))


class SlotCache:
    def __init__(self, model: Any, budget_bytes: float) -> None:
        config = model.config.get_text_config()
        self._model = model
        self._heads = config.num_key_value_heads
        self._head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        autocast = torch.is_autocast_enabled(model.device.type)
        self._dtype = torch.get_autocast_dtype(model.device.type) if autocast else model.dtype
        token_bytes = 2 * config.num_hidden_layers * self._heads * self._head_size * self._dtype.itemsize
        self.budget_tokens = int(budget_bytes // token_bytes)
        self.slots: list[Slot] = []
        self.length = 0
        # Each is [key or value, slot, head, position, head size].
        self.layers = [self._allocate(0, 0) for _ in range(config.num_hidden_layers)]

    def fits(self, count: int, length: int) -> bool:
        return count * _round_up(length) <= self.budget_tokens

    def reserve(self, count: int, length: int) -> None:
        """Make room for `count` sequences of `length`. The cache only shrinks, losing slots, to stay within budget."""
        if count <= len(self.slots) and length <= self.length:
            return
        length = _round_up(max(length, self.length) if self.fits(count, self.length) else length)
        count = max(count, min(len(self.slots), self.budget_tokens // length))
        kept, kept_length = min(count, len(self.slots)), min(length, self.length)
        for number, old in enumerate(self.layers):
            self.layers[number] = self._allocate(count, length)
            self.layers[number][:, :kept, :, :kept_length] = old[:, :kept, :, :kept_length]
        self.slots = self.slots[:kept] + [Slot(index) for index in range(kept, count)]
        self.length = length
        for slot in self.slots:
            del slot.tokens[length:]

    def copy(self, source: Slot, target: Slot, length: int) -> None:
        """Give `target` the first `length` tokens of `source`."""
        tokens = source.tokens[:length]
        start = target.shared_length(tokens)
        for layer in self.layers:
            layer[:, target.index, :, start:length] = layer[:, source.index, :, start:length]
        target.tokens = tokens

    def arrange(self, slots: Sequence[Slot]) -> None:
        """Put these slots first, and those of like length in one band, so that a decoding step reads little else."""
        longest_first = sorted(slots, key=lambda slot: -len(slot.tokens))
        for start in range(0, len(slots), BAND):
            self._move_to_front(longest_first[: start + BAND])

    def _move_to_front(self, slots: Sequence[Slot]) -> None:
        wanted = set(slots)
        holes = (slot for slot in self.slots[: len(slots)] if slot not in wanted)
        for slot, hole in zip([slot for slot in slots if slot.index >= len(slots)], holes, strict=True):
            moved, displaced = len(slot.tokens), len(hole.tokens)
            for layer in self.layers:
                spare = layer[:, slot.index, :, :moved].clone()
                layer[:, slot.index, :, :displaced] = layer[:, hole.index, :, :displaced]
                layer[:, hole.index, :, :moved] = spare
            hole.index, slot.index = slot.index, hole.index
            self.slots[slot.index], self.slots[hole.index] = slot, hole

    def feed(self, slots: Sequence[Slot], pieces: Sequence[Sequence[int]]) -> Tensor:
        """Append a piece to each slot, and return the logits after each. Call it with `slot_attention` in place."""
        batch = _Batch(self, slots, [len(piece) for piece in pieces], self._model.device)
        tokens = torch.tensor([list(chain.from_iterable(pieces))], device=self._model.device)
        spans = [
            (slot.prompt, start, start + size) for slot, (_, start, size, _) in zip(slots, batch.pieces, strict=True)
        ]
        with row_inputs(self._model, tokens, batch.positions[None], spans) as inputs:
            output = self._model(**inputs, logits_to_keep=batch.last_tokens, use_cache=False, slot_batch=batch)
        for slot, piece in zip(slots, pieces, strict=True):
            slot.tokens.extend(piece)
        return output.logits[0]

    def _allocate(self, count: int, length: int) -> Tensor:
        # Zeros, because a masked position still multiplies into the result, and garbage could be NaN.
        shape = 2, count, self._heads, length, self._head_size
        return torch.zeros(shape, dtype=self._dtype, device=self._model.device)


def _round_up(length: int) -> int:
    return -(-length // LENGTH_STEP) * LENGTH_STEP


class _Batch:
    """Where the packed tokens of one forward pass belong. Its layers share the indices and masks."""

    def __init__(self, cache: SlotCache, slots: Sequence[Slot], sizes: Sequence[int], device: torch.device) -> None:
        self.cache = cache
        indices = np.array([slot.index for slot in slots])
        starts, ends = np.array([len(slot.tokens) for slot in slots]), np.cumsum(sizes)
        self.slots = torch.from_numpy(np.repeat(indices, sizes)).to(device)
        self.positions = torch.from_numpy(np.arange(ends[-1]) + np.repeat(starts - (ends - sizes), sizes)).to(device)
        self.last_tokens = torch.from_numpy(ends - 1).to(device)
        self.width, self.length = int(indices.max()) + 1, int((starts + sizes).max())
        self.decoding = ends[-1] == len(slots)
        dtype = cache.layers[0].dtype
        visible = torch.arange(self.length, device=device) <= self.positions[:, None]
        self.mask = torch.zeros(visible.shape, dtype=dtype, device=device).masked_fill_(~visible, -torch.inf)
        if self.decoding:
            self.mask = self.mask.new_zeros(self.width, self.length).index_copy_(0, self.slots, self.mask)
            reach = np.ones(indices.max() // BAND + 1, dtype=int)
            np.maximum.at(reach, indices // BAND, starts + 1)
            self.bands = [(slice(at * BAND, (at + 1) * BAND), length) for at, length in enumerate(reach.tolist())]
        self.pieces = list(zip(indices.tolist(), starts.tolist(), sizes, ends.tolist(), strict=True))

    def attend(self, layer: Tensor, query: Tensor, scale: float) -> Tensor:
        """`query` and the result are [token, head, head size]."""
        if self.decoding:
            keys, values = layer[:, : self.width, :, : self.length]
            queries = query.new_zeros(self.width, *query.shape[1:]).index_copy_(0, self.slots, query)
            # The query heads that share a key head stand in for query positions, so each key is read once.
            grouped = queries.unflatten(1, (keys.shape[1], -1))
            attended = [
                scaled_dot_product_attention(
                    grouped[band], keys[band, :, :length], values[band, :, :length],
                    self.mask[band, None, None, :length], scale=scale,
                )
                for band, length in self.bands
            ]  # fmt: skip
            return torch.cat(attended)[self.slots].flatten(1, 2)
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


def slot_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, slot_batch: _Batch, **_: Any
) -> tuple[Tensor, None]:
    layer = slot_batch.cache.layers[module.layer_idx]
    for half, new in zip(layer, (key, value), strict=True):
        half[slot_batch.slots, :, slot_batch.positions] = new[0].transpose(0, 1).to(layer.dtype)
    return slot_batch.attend(layer, query[0].transpose(0, 1).to(layer.dtype), scaling)[None], None
