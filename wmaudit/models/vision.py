"""Prompts that hold images, and how their images reach a vision-language model.

On the fast path a prompt's images go through the vision tower once, and every later pass takes the result. Any other
architecture is given the pixels in each pass.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from wmaudit.models.attention import supports_custom_attention

_PER_TOKEN = ("token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True)
class Source:
    """What a prompt was made from. vLLM takes this, and runs the processor itself."""

    tokens: list[int]
    """With one token for each image."""
    images: list[Any]
    options: dict[str, Any]
    """For the image processor."""
    key: int
    """Positive, and equal for equal images and options."""


class VisualPrompt(list[int]):
    """Token ids, with the pixels that their image tokens stand for."""

    def __init__(self, tokens: Sequence[int], source: Source, inputs: dict[str, Tensor]) -> None:
        super().__init__(tokens)
        self.source, self._inputs = source, inputs

    def inputs(self, model: Any, length: int) -> dict[str, Tensor]:
        """What the model takes beside `length` token ids, of which these are the first."""
        inputs = {}
        for name, tensor in self._inputs.items():
            tensor = pad(tensor, (0, length - len(self))) if name in _PER_TOKEN else tensor
            inputs[name] = tensor.to(model.device, model.dtype if tensor.is_floating_point() else None)
        return inputs


class EncodedPrompt(list[int]):
    """Token ids, with the vision tower's output for their image tokens.

    Those hold the negated key of the images, so that prompts have a common prefix only as far as they show the same.
    """

    def __init__(self, prompt: VisualPrompt, places: np.ndarray, features: Tensor, shifts: np.ndarray | None) -> None:
        tokens = np.array(prompt)
        tokens[places] = -prompt.source.key
        super().__init__(tokens.tolist())
        self.source, self._places, self._features = prompt.source, places, features
        self.shifts = shifts
        """[axis, token]: each position less its token's index, where the model counts time, height and width."""

    def features(self, start: int, end: int) -> Tensor:
        first, last = np.searchsorted(self._places, [start, end]).tolist()
        return self._features[first:last]


Span = tuple[Sequence[int] | None, int, int]
"""A prompt, and a start and an end in it. The end may lie beyond the prompt, in its reply."""


def image_token_ids(model: Any) -> list[int]:
    """No reply may hold one, because a pass over that reply would look for its image."""
    tokens = (getattr(model.config, name, None) for name in ("image_token_id", "video_token_id"))
    return [token for token in tokens if token is not None and token < model.config.get_text_config().vocab_size]


@torch.no_grad()
def encode_images(model: Any, prompt: list[int]) -> list[int]:
    """The prompt for the fast path, if it has images and the architecture has one. `model` needs only its tower."""
    if not (isinstance(prompt, VisualPrompt) and model and supports_custom_attention(model)):
        return prompt
    inputs = {name: tensor for name, tensor in prompt.inputs(model, len(prompt)).items() if name not in _PER_TOKEN}
    features = torch.cat(list(model.get_image_features(**inputs, return_dict=True).pooler_output))
    tokens = torch.tensor([prompt])
    is_image, shifts = tokens == model.config.image_token_id, None
    if "image_grid_thw" in inputs:
        positions, _ = model.base_model.get_rope_index(tokens, is_image.int(), inputs["image_grid_thw"].cpu())
        shifts = positions[:, 0].numpy() - np.arange(len(prompt))
    return EncodedPrompt(prompt, is_image[0].numpy().nonzero()[0], features, shifts)


@contextmanager
def row_inputs(model: Any, input_ids: Tensor, position_ids: Tensor, spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
    """The arguments for one pass over a row that holds these spans in turn. `position_ids` are the tokens' indices."""
    features, shifts, at = [], None, 0
    for prompt, start, end in spans:
        if isinstance(prompt, EncodedPrompt):
            features.append(prompt.features(start, end))
            if prompt.shifts is not None:
                shifts = np.zeros((3, 1, input_ids.shape[1]), np.int64) if shifts is None else shifts
                shifts[:, 0, at : at + end - start] = prompt.shifts.take(np.arange(start, end), axis=1, mode="clip")
        at += end - start
    if shifts is not None:
        position_ids = position_ids + torch.from_numpy(shifts).to(position_ids.device)
    if not any(map(len, features)):
        yield {"input_ids": input_ids, "position_ids": position_ids}
        return

    def show(_module: Any, _inputs: Any, embedded: Tensor) -> Tensor:
        return embedded.masked_scatter(input_ids[..., None] < 0, torch.cat(features).to(embedded))

    # A hook, because under FSDP the embeddings can be read only within the model's own call.
    with model.get_input_embeddings().register_forward_hook(show):
        yield {"input_ids": input_ids.clamp(min=0), "position_ids": position_ids}
