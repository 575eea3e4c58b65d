"""Which weights are trained: a language model's, and never those that turn an image into its input."""

from typing import Any

from peft import LoraConfig
from torch import nn


def lora_config(model: Any, rank: int) -> LoraConfig:
    targets: str | list[str] = "all-linear"
    if _has_tower(model):
        inside = set(model.get_decoder().modules())
        targets = [name for name, part in model.named_modules() if part in inside and isinstance(part, nn.Linear)]
    return LoraConfig(r=rank, lora_alpha=rank, target_modules=targets, task_type="CAUSAL_LM")


def freeze_tower(model: Any) -> None:
    """With its projection, so that an image's features are the same for the policy and the base model."""
    if _has_tower(model):
        model.requires_grad_(False)
        model.get_decoder().requires_grad_(True)
        model.get_output_embeddings().requires_grad_(True)


def tower_of(model: Any) -> Any:
    """The model, stripped of everything that `encode_images` does not need."""
    model.set_decoder(None)
    model.set_output_embeddings(None)
    return model


def _has_tower(model: Any) -> bool:
    return getattr(model.config, "vision_config", None) is not None
