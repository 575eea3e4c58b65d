"""What the settings that say `auto` mean on this machine."""

from importlib.util import find_spec

import torch
from accelerate.utils import parse_flag_from_env

from wmaudit.errors import UserError
from wmaudit.train.settings import TrainSettings


def has_gpu() -> bool:
    return torch.cuda.is_available() and not parse_flag_from_env("ACCELERATE_USE_CPU")


def compute_dtype(settings: TrainSettings) -> torch.dtype:
    automatic = settings.precision == "auto" and has_gpu() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if automatic or settings.precision == "bf16" else torch.float32


def uses_vllm(settings: TrainSettings) -> bool:
    available = has_gpu() and find_spec("vllm") is not None
    if settings.generation == "vllm" and not available:
        raise UserError("generation = 'vllm' needs a GPU and pip install '.[vllm]'; or set generation = 'local'")
    return available and settings.generation != "local"
