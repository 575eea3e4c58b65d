"""The base of every recipe table. A stage defines its own table; `wmaudit.recipe` puts them together."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and closed to unknown keys. The string under a field is its entry in the recipe reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
