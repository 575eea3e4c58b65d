"""Checkpoints and their tokenizers, loaded and prompted in one way for training and for evaluation."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any

import torch
from tokenizers import decoders
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

from wmaudit.errors import UserError
from wmaudit.models.interface import ModelRef

disable_progress_bar()


@contextmanager
def _naming(ref: ModelRef) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"cannot load the model {ref.name!r} (give a Hub id or a folder): {cause}") from error


def load_model(ref: ModelRef, dtype: torch.dtype | None = None, device: str | torch.device | None = None) -> Any:
    """By default on the GPU in bfloat16 if there is one, else on the CPU in float32."""
    on_gpu = torch.cuda.is_available()
    with _naming(ref):
        model: Any = AutoModelForCausalLM.from_pretrained(
            ref.name, revision=ref.revision, dtype=dtype or (torch.bfloat16 if on_gpu else torch.float32)
        )
    return model.to(device or ("cuda" if on_gpu else "cpu")).eval()


def load_tokenizer(ref: ModelRef) -> Any:
    with _naming(ref):
        tokenizer: Any = AutoTokenizer.from_pretrained(ref.name, revision=ref.revision)
    if not tokenizer.chat_template:
        raise UserError(f"the model {ref.name!r} has no chat template; use an instruction-tuned model")
    return tokenizer


def stop_token_ids(model: Any, tokenizer: Any) -> list[int]:
    listed = model.generation_config.eos_token_id
    return sorted({*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id} - {None})


def encode_prompts(tokenizer: Any, prompts: Sequence[str]) -> list[list[int]]:
    """Each prompt as one user message, followed by the start of the reply. Nothing is truncated."""
    if not prompts:
        return []
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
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
