"""Where and how a model runs. None of this changes what is asked of it, so none of it keys stored work."""

from typing import Literal

from pydantic import Field

from wmaudit.settings import Settings


class Serving(Settings):
    backend: Literal["auto", "local", "vllm", "server"] = "auto"
    """`auto` takes `server` if one is set, else managed vLLM where it is installed and has a GPU, else `local`."""
    server: str | None = None
    """The base URL of an OpenAI-compatible server, ending in `/v1`."""
    concurrency: int = Field(256, ge=1, le=16384)
    """Episodes or requests in flight."""
    cache_gb: float = Field(4.0, gt=0)
    """The in-process backend's memory budget for its KV cache."""
