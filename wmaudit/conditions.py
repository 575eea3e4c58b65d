"""A condition is data: what is trained, on which target, with which reward, and how the result acts."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wmaudit.settings import Settings


class Condition(Settings):
    objective: Literal["grpo", "opsd", "sft"] | None = None
    """How the base model is trained. Leave it out for a condition that needs no training."""
    target: Literal["true", "mismatched"] = "true"
    """Whether a row's target is its own next observation or another row's."""
    reward: str = Field("embedding", pattern=r"^(embedding|coin|format|none|.+:\w+)$")
    """GRPO's reward: `embedding`, `coin`, `format`, `none`, or your own `module:function`."""
    permute: bool = False
    """Shuffle the advantages within each group."""
    checkpoint: str | None = None
    """An existing model (a Hub id or a folder) to evaluate in place of the base model."""
    revision: str | None = None
    """The Hub revision of `checkpoint`."""
    policy: Literal["model", "no-repeat", "random"] = "model"
    """Who acts: the model, the model with repeated actions blocked, or random admissible actions."""
    temperature: float | None = Field(None, ge=0)
    """The sampling temperature in evaluation, in place of the recipe's."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.objective != "grpo" and (self.reward != "embedding" or self.permute):
            raise ValueError('`reward` and `permute` need objective = "grpo"')
        if not self.trained and self.target != "true":
            raise ValueError("`target` needs an objective")
        if self.trained and self.checkpoint:
            raise ValueError("a `checkpoint` is evaluated as it is; to train from it, make it model.name")
        return self

    @property
    def trained(self) -> bool:
        return self.objective is not None

    @property
    def has_own_weights(self) -> bool:
        return self.trained or self.checkpoint is not None

    @property
    def predicts(self) -> bool:
        """A control that only changes how BASE acts would repeat BASE's predictions."""
        return self.has_own_weights or self == Condition()

    @property
    def needs_targets(self) -> bool:
        scores_replies_alone = self.objective == "grpo" and self.reward != "embedding"
        return self.trained and (self.target == "mismatched" or not scores_replies_alone)

    @property
    def is_placebo(self) -> bool:
        """Trained on a signal that says nothing about the environment."""
        uninformative = self.objective == "grpo" and (self.permute or self.reward in ("coin", "format", "none"))
        return self.trained and (self.target == "mismatched" or uninformative)


BUILT_IN = {
    "base": Condition(),
    "gt": Condition(objective="grpo"),
    "mis": Condition(objective="grpo", target="mismatched"),
    "coin": Condition(objective="grpo", reward="coin"),
    "gt-perm": Condition(objective="grpo", permute=True),
    "mis-perm": Condition(objective="grpo", target="mismatched", permute=True),
    "opsd-gt": Condition(objective="opsd"),
    "opsd-mis": Condition(objective="opsd", target="mismatched"),
    "format": Condition(objective="grpo", reward="format"),
    "entropy-only": Condition(objective="grpo", reward="none"),
    "sft-gt": Condition(objective="sft"),
    "sft-mis": Condition(objective="sft", target="mismatched"),
    "base-cold": Condition(temperature=0.7),
    "base-hot": Condition(temperature=1.3),
    "base-no-repeat": Condition(policy="no-repeat"),
    "random": Condition(policy="random"),
}
