"""What every model backend offers: one reply to one user message."""

from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import Annotated, Protocol

from pydantic import Field

from wmaudit.settings import Settings

# Left out of a dump while it is unset, so that it is in no key of a text run.
ImageSide = Annotated[int | None, Field(ge=32, le=16384, exclude_if=not_)]


class Sampling(Settings):
    """Always sent in full, so that no server's or model's own defaults apply."""

    temperature: float = Field(1.0, ge=0)
    """0 is greedy."""
    top_p: float = Field(1.0, gt=0, le=1)
    """1 turns nucleus sampling off."""
    top_k: int = Field(0, ge=0)
    """0 turns top-k sampling off."""
    repetition_penalty: float = Field(1.0, gt=0)
    """1 turns the penalty off."""
    max_tokens: int = Field(1024, ge=1)
    """The longest reply."""
    max_image_side: ImageSide = None
    """Shrink each image until its longer side has at most this many pixels. Left out, the model's own limit applies."""


@dataclass(frozen=True, slots=True)
class ModelRef:
    name: str
    """A Hub id, a folder (full weights or a LoRA adapter), or the name under which a server offers the model."""
    revision: str | None = None


@dataclass(frozen=True, slots=True)
class Request:
    prompt: str
    sampling: Sampling
    seed: int
    session: str | None = None
    """Successive requests of one session mostly extend each other, so a backend may keep their KV cache."""
    images: tuple[Path, ...] = ()
    """Image files. They follow the text of the message, in this order, and nothing in the text can move them."""
    system: str = ""
    """The system message, if there is one."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    tokens: int


class Model(Protocol):
    concurrency: int
    """How many requests or sessions to keep in flight."""

    async def generate(self, request: Request) -> Reply:
        """Raises `ContextLimitError`, or `InfrastructureError` once its retries are spent."""

    def release(self, session: str) -> None:
        """The session will send nothing more."""
