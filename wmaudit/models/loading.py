"""Checkpoints and their tokenizers, loaded and prompted in one way for training and for evaluation."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tokenizers import decoders
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
from transformers.utils import cached_file, is_torchvision_available
from transformers.utils.logging import disable_progress_bar

from wmaudit.errors import UserError, first_line
from wmaudit.models.config import has_vision_tower, read_base_config
from wmaudit.models.interface import ModelRef

disable_progress_bar()

_PROCESSOR_FILES = "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"


@contextmanager
def _naming(ref: ModelRef) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise UserError(f"cannot load the model {ref.name!r} (give a Hub id or a folder): {cause}") from error


def takes_images(ref: ModelRef) -> bool:
    config = read_base_config(ref)
    return has_vision_tower(config) and config.get("model_type") in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def model_class(ref: ModelRef) -> Any:
    return AutoModelForImageTextToText if takes_images(ref) else AutoModelForCausalLM


def no_images_error(ref: ModelRef) -> UserError:
    return UserError(f"the model {ref.name!r} takes no images; use a vision-language model, such as Qwen2.5-VL")


def load_model(ref: ModelRef, dtype: torch.dtype | None = None, device: str | torch.device | None = None) -> Any:
    """By default on the GPU in bfloat16 if there is one, else on the CPU in float32."""
    on_gpu = torch.cuda.is_available()
    kind, dtype = model_class(ref), dtype or (torch.bfloat16 if on_gpu else torch.float32)
    with _naming(ref):
        # Else transformers would fetch GPU kernels from the Hub and run them, or fail where there is no network.
        model: Any = kind.from_pretrained(ref.name, revision=ref.revision, dtype=dtype, use_kernels=False)
    return model.to(device or ("cuda" if on_gpu else "cpu")).eval()


def load_tokenizer(ref: ModelRef) -> Any:
    with _naming(ref):
        tokenizer: Any = AutoTokenizer.from_pretrained(ref.name, revision=ref.revision)
        if takes_images(ref):
            from transformers import ProcessorMixin

            # The tokenizer's own template, if it has one, may know nothing of images.
            settings, _ = ProcessorMixin.get_processor_dict(ref.name, revision=ref.revision)
            tokenizer.chat_template = settings.get("chat_template") or tokenizer.chat_template
    if not tokenizer.chat_template:
        raise UserError(f"the model {ref.name!r} has no chat template; use an instruction-tuned model")
    return tokenizer


def load_processor(ref: ModelRef) -> Any:
    from transformers import CONFIG_MAPPING, PROCESSOR_MAPPING

    try:
        with _naming(ref):
            kind: Any = PROCESSOR_MAPPING[CONFIG_MAPPING[read_base_config(ref)["model_type"]]]
            if not is_torchvision_available():
                # Only videos need torchvision, and there are none.
                parts = [name for name in kind.get_attributes() if name != "video_processor"]
                kind = type(kind.__name__, (kind,), {"get_attributes": staticmethod(lambda: parts)})
            return kind.from_pretrained(ref.name, revision=ref.revision)
    except (ImportError, KeyError, TypeError) as error:
        cause = first_line(error)
        raise UserError(f"cannot load the processor of {ref.name!r} (it may need torchvision): {cause}") from error


def save_preprocessing(ref: ModelRef, folder: Path) -> None:
    """The tokenizer, and the processor's files as they are: here it may have been loaded without its video part."""
    load_tokenizer(ref).save_pretrained(folder)
    for name in _PROCESSOR_FILES if takes_images(ref) else ():
        if path := cached_file(ref.name, name, revision=ref.revision, _raise_exceptions_for_missing_entries=False):
            shutil.copyfile(path, folder / name)


def stop_token_ids(model: Any, tokenizer: Any) -> list[int]:
    listed = model.generation_config.eos_token_id
    return sorted({*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id} - {None})


def context_length(model: Any) -> int:
    """The most tokens that a prompt and its reply may have; in effect unlimited where the config names no limit."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


def decode_replies(tokenizer: Any, replies: Sequence[list[int]]) -> list[str]:
    return tokenizer.decode(replies, skip_special_tokens=True, clean_up_tokenization_spaces=False) if replies else []


def encode_prompts(tokenizer: Any, prompts: Sequence[str], systems: Sequence[str] = ()) -> list[list[int]]:
    """Each prompt as one user message, after any system message and before the reply's start. Nothing is truncated."""
    if not prompts:
        return []
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    for chat, system in zip(chats, systems, strict=False):
        if system:
            chat.insert(0, {"role": "system", "content": system})
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    return list(map(_text_encoder(tokenizer), texts))


@lru_cache(maxsize=4)
def _text_encoder(tokenizer: Any) -> Callable[[str], list[int]]:
    """Encode text, remembering the pieces between added tokens where those are tokenised independently.

    A compact transcript repeats its whole history at every step, and tokenising that would cost more than the tiny
    model does.
    """

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False, verbose=False)

    backend = getattr(tokenizer, "backend_tokenizer", None)
    added = tokenizer.added_tokens_decoder.values()
    independent = backend and backend.normalizer is None and isinstance(backend.decoder, decoders.ByteLevel)
    if not (independent and added) or any(token.lstrip or token.rstrip or token.single_word for token in added):
        return encode
    longest_first = sorted((token.content for token in added), key=len, reverse=True)
    boundary = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
    encode_piece = lru_cache(maxsize=4096)(encode)
    return lambda text: list(chain.from_iterable(map(encode_piece, boundary.split(text))))
