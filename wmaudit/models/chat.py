"""A message as a model's prompt, whichever kind of model it is."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wmaudit.models.interface import ModelRef
from wmaudit.models.loading import encode_prompts, no_images_error, takes_images
from wmaudit.models.visual_chat import VisualChat


class TextChat:
    def __init__(self, ref: ModelRef, tokenizer: Any) -> None:
        self._ref, self._tokenizer = ref, tokenizer

    def encode(self, prompt: str, images: Sequence[Path], max_side: int | None) -> list[int]:
        if images:
            raise no_images_error(self._ref)
        return encode_prompts(self._tokenizer, [prompt])[0]

    def length(self, prompt: str, images: Sequence[Path], max_side: int | None) -> int:
        return len(self.encode(prompt, images, max_side))


def chat_for(ref: ModelRef, tokenizer: Any) -> TextChat | VisualChat:
    """Even without images, a vision-language model's template may drop a message that is a plain string."""
    return VisualChat(ref, tokenizer) if takes_images(ref) else TextChat(ref, tokenizer)
