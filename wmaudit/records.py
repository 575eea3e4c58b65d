"""What the stages write and read. Reports, the Hub release and the demo see nothing else.

Every stored record carries `format_version`. A change that an older record would not satisfy raises it and comes
with a migration; a new field with a default does not.
"""

from enum import StrEnum
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from wmaudit.conditions import Condition

FORMAT_VERSION = 1

Regime = Literal["list", "nolist"]
Judgement = Literal["correct", "incorrect", "unjudged"]
DataSplit = Literal["train", "test"]

IMAGE_NAME = r"[0-9a-f]{32}\.(?:png|jpg|gif|webp)"
ImageName = Annotated[str, Field(pattern=f"^{IMAGE_NAME}$")]
# Fields that only a visual environment fills are not written while empty, so that text records stay small.
SparseText = Annotated[str, Field(exclude_if=not_)]
SparseImage = Annotated[ImageName | None, Field(exclude_if=not_)]
SparseImages = Annotated[list[ImageName], Field(exclude_if=not_)]


class Record(BaseModel):
    format_version: int = Field(FORMAT_VERSION, le=FORMAT_VERSION)


class DoneReason(StrEnum):
    WON = "won"
    LOST = "lost"
    STEP_LIMIT = "step_limit"
    CONTEXT_LIMIT = "context_limit"
    ERROR = "error"
    """Broken infrastructure: rerun on resume, and never a failure of the agent."""


class Step(BaseModel):
    reply: str = ""
    """The model's whole output; empty for a scripted player."""
    tokens: int = 0
    action: str | None
    """None when the reply held no action, and the environment's fallback command was sent."""
    observation: str
    """What the environment answered."""
    failed: bool = False
    """The environment refused the command."""
    operation: SparseText = ""
    """A web agent's own sentence on what the action is for."""
    url: SparseText = ""
    image: SparseImage = None
    """The page that followed. There is none where a stop rule ended the episode without acting."""


class Turn(BaseModel):
    observation: str
    action: str | None
    operation: SparseText = ""


class Outcome(Record):
    """An episode without its text: all that statistics need."""

    task_id: str
    sample: int
    split: str
    cluster: str
    task_type: str
    success: bool
    score: float
    turns: int
    done_reason: DoneReason
    error: str = ""
    stopped_by: SparseText = ""
    """The environment's own word for the rule that ended the episode."""


class Episode(Outcome):
    # `goal` stays first here: `scan_outcomes` parses a stored line only up to it.
    goal: str
    first_observation: str
    steps: list[Step]
    goal_images: SparseImages = []
    first_url: SparseText = ""
    first_image: SparseImage = None

    def images(self) -> list[str]:
        """Every image that it names, in order."""
        return list(filter(None, [*self.goal_images, self.first_image, *(step.image for step in self.steps)]))

    def history(self) -> list[Turn]:
        """Each action with the observation that it was taken on."""
        seen = [self.first_observation, *(step.observation for step in self.steps)]
        return [
            Turn(observation=before, action=step.action, operation=step.operation)
            for before, step in zip(seen, self.steps, strict=False)
        ]


class Transition(Record):
    id: str
    task_id: str
    split: str
    """The environment's split that the task belongs to."""
    cluster: str
    goal: str
    history: list[Turn]
    observation: str
    action: str
    prompt: str
    target: str
    """The true next observation; empty in a visual environment, which has no target."""
    url: SparseText = ""
    images: SparseImages = []
    """What the prompt shows, by name: `DataFolder.image_path` finds the files."""


class Permutation(Record):
    """Under MIS, row `i` takes the target of row `indices[i]`, whose text differs from its own."""

    indices: list[int]


class DataSummary(Record):
    collector: str
    """`explorer`, the collecting model's name, or the data's source."""
    rows: dict[DataSplit, int]
    caveats: list[str] = []
    """What a reader of the results must know about this data, in sentences."""


class TrainingLog(Record):
    rows: int
    """Rows that were eligible for training."""
    dropped_for_length: int
    steps: list[dict[str, float]]
    """One entry per update: `step`, `loss`, and whichever the objective has of `reward`, `zero_advantage`,
    `format_failures`, `response_length`, `entropy`, `kl` and `teacher_gain`."""


class RewardIntegrity(Record):
    threshold: float
    mismatch_passes: float
    """The share of rows whose MIS target is within the reward threshold of the true one."""


class Prediction(Record):
    transition_id: str
    task_id: str
    split: str
    cluster: str
    goal: str
    observation: str
    action: str
    target: str
    reply: str
    prediction: str | None
    """None is a format failure: the reply had no closed, non-empty span."""
    verdict: Judgement | None = None


class Arm(BaseModel):
    """One condition at one training seed. Paths are relative to the run folder, and unset until their stage ends."""

    condition: str
    seed: int | None
    """None for a condition that is not trained."""
    training: str | None = None
    """Holds `model/` and `training.json`."""
    episodes: dict[Regime, str] = {}
    """Each holds `episodes.jsonl`."""
    predictions: str | None = None
    """Holds `predictions.jsonl`, judged."""
    analyses: dict[str, str] = {}
    """Folders by the name of the analysis."""

    @property
    def label(self) -> str:
        return self.condition if self.seed is None else f"{self.condition}-s{self.seed}"


class Manifest(Record):
    """`run.json`: the latest recipe that ran in a folder, and the artefacts that belong to it."""

    kind: Literal["audit", "rollout"] = "audit"
    recipe: dict[str, Any]
    versions: dict[str, str]
    environment: str
    """The name under which results are shown and published: `alfworld`, `alfworld-generated`, ..."""
    caveats: list[str] = []
    """Sentences that must stand beside every result, such as that the games are generated."""
    tasks: list[str]
    rollouts: int
    conditions: dict[str, Condition]
    arms: list[Arm]
    base: str | None = None
    """Holds `model/`, when the run pre-trained its base."""
    data: str | None = None
    """Holds `{train,test}.jsonl`, `{train,test}-permutation.json` and `summary.json`."""
    analyses: dict[str, str] = {}
    """Run-wide analyses: folders by name."""
    images: SparseText = ""
    """Holds the images that episodes name. It is set only for a visual environment."""

    @property
    def visual(self) -> bool:
        """Such a run has no targets, and so no held-out transitions, permutations or predictions."""
        return bool(self.images)
