"""Read-only access to a run folder. It needs no model, environment or recipe code."""

from collections.abc import Iterator
from pathlib import Path

from wmaudit.errors import UserError
from wmaudit.records import (
    Arm,
    DataSplit,
    DataSummary,
    Episode,
    Manifest,
    Outcome,
    Permutation,
    Prediction,
    Regime,
    TrainingLog,
    Transition,
)
from wmaudit.store.files import read_episodes, read_record, read_records, scan_outcomes
from wmaudit.store.images import IMAGES, ImageStore

MANIFEST = "run.json"
EPISODES = "episodes.jsonl"
PREDICTIONS = "predictions.jsonl"
TRAINING_LOG = "training.json"
INTEGRITY = "integrity.json"
MODEL = "model"


class DataFolder:
    """Transitions, with the MIS permutation of each split."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary_path = path / "summary.json"
        self.images = ImageStore(path / IMAGES)

    def image_path(self, name: str) -> Path:
        return self.images.path(name)

    def transitions_path(self, split: DataSplit) -> Path:
        return self.path / f"{split}.jsonl"

    def permutation_path(self, split: DataSplit) -> Path:
        return self.path / f"{split}-permutation.json"

    def transitions(self, split: DataSplit) -> list[Transition]:
        return list(read_records(self.transitions_path(split), Transition))

    def permutation(self, split: DataSplit) -> list[int]:
        return read_record(self.permutation_path(split), Permutation).indices

    def summary(self) -> DataSummary:
        return read_record(self.summary_path, DataSummary)


class Run:
    """The artefacts of the recipe that last ran in a folder."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not (self.path / MANIFEST).is_file():
            raise UserError(f"{self.path} has no {MANIFEST}; give the folder that --out named")
        self.manifest = read_record(self.path / MANIFEST, Manifest)

    @property
    def regimes(self) -> list[Regime]:
        return sorted({regime for arm in self.manifest.arms for regime in arm.episodes})

    @property
    def data(self) -> DataFolder | None:
        return DataFolder(self.path / self.manifest.data) if self.manifest.data else None

    def episode_log(self, arm: Arm, regime: Regime) -> Path:
        return self.path / arm.episodes[regime] / EPISODES

    def outcomes(self, arm: Arm, regime: Regime) -> list[tuple[Outcome, int]]:
        """Each episode's outcome and offset in its log, sorted by task and sample.

        A log may also hold episodes of an earlier, larger evaluation; those are not part of this run.
        """
        tasks = set(self.manifest.tasks)
        found = scan_outcomes(self.episode_log(arm, regime))
        return [found[key] for key in sorted(found) if key[0] in tasks and key[1] < self.manifest.rollouts]

    def episodes(self, arm: Arm, regime: Regime) -> Iterator[Episode]:
        return read_episodes(self.episode_log(arm, regime), [offset for _, offset in self.outcomes(arm, regime)])

    def predictions(self, arm: Arm) -> list[Prediction]:
        return list(read_records(self.path / arm.predictions / PREDICTIONS, Prediction)) if arm.predictions else []

    def training_log(self, arm: Arm) -> TrainingLog | None:
        return read_record(self.path / arm.training / TRAINING_LOG, TrainingLog) if arm.training else None

    def checkpoint(self, arm: Arm) -> Path | None:
        """The arm's weights, if this run made them."""
        condition = self.manifest.conditions[arm.condition]
        folder = arm.training if condition.has_own_weights else self.manifest.base
        return self.path / folder / MODEL if folder else None
