"""The recipe's `[verdicts]` table."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from wmaudit.settings import Settings


class PrimaryContrast(Settings):
    a: str = "gt"
    """The condition under test."""
    b: str = "mis"
    """The condition that is subtracted from it."""
    k: PositiveInt = 1
    """The contrast is in pass@k at this k."""

    @model_validator(mode="after")
    def _sides_differ(self) -> Self:
        if self.a == self.b:
            raise ValueError("a and b must be different conditions")
        return self


class VerdictSettings(Settings):
    margin: float = Field(0.02, gt=0, lt=1)
    """The largest difference that counts as none, as a fraction: 0.02 is two points."""
    k: tuple[PositiveInt, ...] = ()
    """The values of k that get verdicts. Left empty: 1 and the number of rollouts. Curves show more."""
    baseline: str = "base"
    """The condition that every other is contrasted with."""
    primary: PrimaryContrast = PrimaryContrast()
    """The one contrast chosen in advance, which is tested without correction for the others."""
    paper: Literal["alfworld", "scienceworld", "visualwebarena"] | None = None
    """Show the paper's reported numbers for this environment beside the run's own."""
