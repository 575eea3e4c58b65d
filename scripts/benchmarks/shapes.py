"""Checkpoints of Qwen2.5's shapes with random weights, which cost the same time and memory as the real ones."""

from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.trainers import SMOL
from wmaudit.models.interface import ModelRef
from wmaudit.models.loading import load_tokenizer

SHAPES: dict[str, dict[str, Any]] = {
    "3b": {
        "vocab_size": 151_936, "hidden_size": 2048, "intermediate_size": 11_008, "num_hidden_layers": 36,
        "num_attention_heads": 16, "num_key_value_heads": 2, "tie_word_embeddings": True,
    },
    "7b": {
        "vocab_size": 152_064, "hidden_size": 3584, "intermediate_size": 18_944, "num_hidden_layers": 28,
        "num_attention_heads": 28, "num_key_value_heads": 4,
    },
}  # fmt: skip


def random_qwen(size: str) -> ModelRef:
    """It has SmolLM2's tokenizer, so that prompts are those of the CPU cases. It lasts as long as the process."""
    if not torch.cuda.is_available():
        raise SystemExit("this needs a CUDA GPU")
    return ModelRef(_folder(size).name)


@cache
def _folder(size: str) -> TemporaryDirectory[str]:
    folder, tokenizer = TemporaryDirectory(), load_tokenizer(ModelRef(SMOL))
    special = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(Qwen2Config(**SHAPES[size], **special), dtype=torch.bfloat16)
    model.save_pretrained(folder.name)
    tokenizer.save_pretrained(folder.name)
    return folder
