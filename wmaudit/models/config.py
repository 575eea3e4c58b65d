"""A model's config.json, read without loading the model or torch."""

import json
from pathlib import Path
from typing import Any

from wmaudit.models.interface import ModelRef


def read_model_config(ref: ModelRef) -> dict[str, Any]:
    """Empty where it cannot be had; loading the model then says why."""
    try:
        if Path(ref.name).is_dir():
            path = Path(ref.name) / "config.json"
        else:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(ref.name, "config.json", revision=ref.revision))
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
