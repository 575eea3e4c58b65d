"""Tiny checkpoints with random weights, for tests that need a real model."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from wmaudit.pretrain.tokenizer import train_tokenizer

TEXTS = ["You arrive at desk 1. On the desk 1, you see a pen 2.", "Nothing happens.", "go to desk 1", "take pen 2"]


def tiny_tokenizer():
    return train_tokenizer(TEXTS * 10, TEXTS[2:], vocabulary=320)


def tiny_model(architecture="llama", vocab_size=330, seed=0, **overrides):
    settings = {
        "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4,
        "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 4096, "initializer_range": 0.2,
        "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1,
    }  # fmt: skip
    torch.manual_seed(seed)
    config = AutoConfig.for_model(architecture, vocab_size=vocab_size, **settings | overrides)
    return AutoModelForCausalLM.from_config(config).eval()


def save_tiny_checkpoint(folder, architecture="llama", **overrides):
    tokenizer = tiny_tokenizer()
    tokenizer.save_pretrained(folder)
    tiny_model(architecture, len(tokenizer), **overrides).save_pretrained(folder)
    return folder
