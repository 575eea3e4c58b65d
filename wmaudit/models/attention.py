"""Running a transformers model with our own attention function, and knowing when that is exact."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

# In these, tokens meet only in plain causal attention, and the logits are the LM head's output unchanged.
PLAIN_ARCHITECTURES: tuple[str, ...] = ("llama", "mistral", "qwen2", "qwen3")
# These put an image's features in the place of its tokens, and then run such a model.
PLAIN_VISION_ARCHITECTURES = {"idefics3": PLAIN_ARCHITECTURES, "qwen2_5_vl": ("qwen2_5_vl_text",)}
# These rescale positions by the longest sequence in the batch, so that packing would change the result.
_BATCH_DEPENDENT_ROPE = ("dynamic", "longrope")
# cuDNN's kernel, which torch prefers on recent GPUs, is built anew for every shape, and ours seldom repeat.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def prebuilt_kernels() -> AbstractContextManager[Any]:
    return sdpa_kernel(_KERNELS)


def supports_custom_attention(model: Any) -> bool:
    config, plain = model.config, PLAIN_ARCHITECTURES
    if config.model_type in PLAIN_VISION_ARCHITECTURES:
        config, plain = config.text_config, PLAIN_VISION_ARCHITECTURES[config.model_type]
    return (
        config.model_type in plain
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters["rope_type"] not in _BATCH_DEPENDENT_ROPE
    )


@contextmanager
def custom_attention(model: Any, function: Callable[..., Any]) -> Iterator[None]:
    """Make every layer of the language model call `function(module, query, key, value, mask, **kwargs)`.

    The model builds no mask meanwhile, and passes unknown keywords of its `forward` on to `function`.
    """
    name = f"{function.__module__}.{function.__name__}"
    AttentionInterface.register(name, function)
    config = model.get_decoder().config
    previous, config._attn_implementation = config._attn_implementation, name
    try:
        with prebuilt_kernels():
            yield
    finally:
        config._attn_implementation = previous
