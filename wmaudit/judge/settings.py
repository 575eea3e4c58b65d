"""The recipe's `[judge]` table."""

from pydantic import Field, field_validator

from wmaudit.errors import UserError
from wmaudit.judge.rubric import RUBRIC, RUBRIC_VERSION
from wmaudit.judge.rules import RULES_VERSION
from wmaudit.models.settings import Serving
from wmaudit.seeding import fingerprint
from wmaudit.settings import Settings

_WITHOUT_MODEL = ("rules", "exact")


class JudgeSettings(Settings):
    model: str = Field("rules", min_length=1)
    """`rules` (ALFWorld only), `exact` (only the true text is correct), or the name of a language model."""
    revision: str | None = None
    """The Hub revision of the model."""
    serving: Serving = Serving()
    """Where the model runs."""

    @field_validator("model")
    @classmethod
    def _own_names_in_any_case(cls, model: str) -> str:
        return model.lower() if model.lower() in _WITHOUT_MODEL else model

    @property
    def uses_model(self) -> bool:
        return self.model not in _WITHOUT_MODEL

    def key(self) -> dict[str, object]:
        """All that can change a verdict."""
        key: dict[str, object] = {"model": self.model, "rubric": RUBRIC_VERSION}
        if self.uses_model:
            return key | {"revision": self.revision, "prompt": fingerprint(RUBRIC)}
        return key | {"rules": RULES_VERSION} if self.model == "rules" else key

    def check(self, env_name: str) -> None:
        if self.model == "rules" and env_name != "alfworld":
            raise UserError(
                f"the rule judge reads only alfworld, not {env_name}; name a language model as the judge, or 'exact'"
            )
