"""Held-out prediction accuracy, compared: the check that training taught what it was meant to."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wmaudit.analysis.stored import judge_doubt
from wmaudit.records import Prediction
from wmaudit.results.comparison import Comparison
from wmaudit.results.pairs import Pair, audit_pairs, content_pairs
from wmaudit.results.sources import run_settings
from wmaudit.results.verdicts import Contrast, Rate, Scoreboard
from wmaudit.store.run import Run

_CORRECT, _WRONG, _MALFORMED, _UNJUDGED = range(4)


@dataclass(frozen=True)
class ConditionAccuracy:
    """The four shares add up to 1."""

    seeds: int
    accuracy: Rate
    """Correct over all rows. Its upper bound counts the unjudged as correct."""
    wrong_dynamics: float
    format_failures: float
    unjudged: float
    by_split: dict[str, float]


@dataclass(frozen=True)
class Accuracy:
    conditions: dict[str, ConditionAccuracy]
    contrasts: list[Contrast]
    transitions: int
    clusters: int
    content_pairs: list[Pair]
    caveats: list[str]

    def contrast(self, a: str, b: str) -> Contrast | None:
        """In whichever direction it was taken."""
        return next((c for c in self.contrasts if {c.a, c.b} == {a, b}), None)

    def gate(self, comparison: Comparison) -> None:
        """Withhold verdicts on content unless true targets taught better prediction than mismatched ones did."""
        for real, placebo in self.content_pairs:
            learned = self.contrast(real, placebo)
            if not learned or learned.verdict == ("better" if learned.a == real else "worse"):
                continue
            if learned.withheld:
                reason = f"it is not known whether {real} learned to predict better than {placebo}"
            elif learned.verdict == "inconclusive":
                reason = f"{real} did not learn to predict measurably better than {placebo}"
            else:
                reason = f"{real} did not learn to predict better than {placebo}"
            for contrast in comparison.contrasts:
                if {contrast.a, contrast.b} == {real, placebo}:
                    contrast.withhold(reason)


def prediction_accuracy(run: Run) -> Accuracy | None:
    """None if the run has no predictions."""
    definitions, settings = run.manifest.conditions, run_settings(run)
    arms: dict[str, list[dict[str, Prediction]]] = defaultdict(list)
    absent = []
    for arm in run.manifest.arms:
        if predictions := run.predictions(arm):
            arms[arm.condition].append({row.transition_id: row for row in predictions})
        elif definitions[arm.condition].has_own_weights:
            absent.append(arm)
    every_arm = [rows for seeds in arms.values() for rows in seeds]
    seen = set().union(*every_arm)
    ids = sorted(seen.intersection(*every_arm))
    if not ids:
        return None
    left_out = ", ".join(dict.fromkeys(arm.label if arm.condition in arms else arm.condition for arm in absent))
    caveats = [f"Prediction accuracy leaves out {left_out}, which made no predictions."] if absent else []
    if len(ids) < len(seen):
        caveats.append(f"Accuracy leaves out {len(seen) - len(ids):,} transitions that not every condition predicted.")

    reference = [every_arm[0][id_] for id_ in ids]
    clusters = np.unique([row.cluster or row.task_id for row in reference], return_inverse=True)[1]
    splits = np.array([row.split for row in reference])
    kinds = {name: np.array([[_kind(rows[id_]) for id_ in ids] for rows in seeds]) for name, seeds in arms.items()}
    scores = {name: _scores(kind) for name, kind in kinds.items()}
    untrained = [name for name in arms if not definitions[name].has_own_weights]
    board = Scoreboard(scores, untrained, clusters, units_are_tasks=False)

    conditions = {
        name: ConditionAccuracy(
            seeds=len(kind),
            accuracy=board.rates(name)[0],
            wrong_dynamics=float(np.mean(kind == _WRONG)),
            format_failures=float(np.mean(kind == _MALFORMED)),
            unjudged=float(np.mean(kind == _UNJUDGED)),
            by_split={str(split): float(np.mean(kind[:, splits == split] == _CORRECT)) for split in np.unique(splits)},
        )
        for name, kind in kinds.items()
    }
    pairs = audit_pairs(list(arms), settings, definitions)
    primary = settings.primary.a, settings.primary.b, "accuracy"
    contrasts = board.contrasts(pairs, ["accuracy"], settings.margin, primary, unknown="unjudged predictions")
    if doubt := judge_doubt(run):
        for contrast in contrasts:
            contrast.withhold(doubt)
    return Accuracy(conditions, contrasts, len(ids), int(clusters.max()) + 1, content_pairs(definitions), caveats)


def _kind(row: Prediction) -> int:
    if row.prediction is None:
        return _MALFORMED
    return {"correct": _CORRECT, "incorrect": _WRONG}.get(row.verdict or "", _UNJUDGED)


def _scores(kind: np.ndarray) -> np.ndarray:
    correct = kind == _CORRECT
    return np.stack([correct, correct, correct | (kind == _UNJUDGED)], axis=-1)[..., None].astype(float)
