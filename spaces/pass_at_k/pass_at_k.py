"""Unbiased pass@k with intervals, as an `evaluate` metric. The sibling modules are wmaudit's own statistics."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import datasets
import evaluate
import numpy as np

from .bootstrap import DRAWS, bootstrap_means
from .estimate import estimate
from .rates import pass_at_k, pass_hat_k

_DESCRIPTION = """\
The chance that at least one of k attempts at a task succeeds, estimated without bias from n >= k attempts and averaged
over tasks, with a 95% interval. Given a baseline's outcomes on the same tasks, it adds the paired difference."""

_INPUTS = """
Args:
    predictions: a list of outcomes for each task, each 1 or 0 (or True or False).
    k: the values of k. By default 1, and the largest that every task allows.
    baseline: another model's outcomes on the same tasks, in the same order.
    clusters: a label for each task. Tasks that share one are related, and are resampled together.
Returns, for each k:
    pass@k, pass@k_low, pass@k_high: the estimate and its 95% limits.
    pass^k: the chance that all of k attempts succeed.
    pass@k_difference, pass@k_difference_low, pass@k_difference_high, pass@k_p: with a baseline, predictions minus
        baseline, its 95% limits, and the two-sided p-value, not corrected for several k.
"""


class PassAtK(evaluate.Metric):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"keep_in_memory": options.get("num_process", 1) == 1})

    def _info(self) -> evaluate.MetricInfo:
        # Declared as integers or booleans, a score of 0.9 would silently become an outcome.
        features = datasets.Features({"predictions": datasets.List(datasets.Value("float64"))})
        return evaluate.MetricInfo(description=_DESCRIPTION, citation="", inputs_description=_INPUTS, features=features)

    def _compute(
        self,
        predictions: Sequence[Sequence[float]],
        k: int | Iterable[int] | None = None,
        baseline: Sequence[Sequence[float]] | None = None,
        clusters: Sequence[object] | None = None,
    ) -> dict[str, float]:
        if any(other is not None and len(other) != len(predictions) for other in (baseline, clusters)):
            raise ValueError("baseline and clusters need one entry for each task of predictions")
        sides = [_count(side) for side in (predictions, baseline) if side is not None]
        ks = _check_k(k, min(int(attempts.min()) for attempts, _ in sides))
        labels = np.arange(len(predictions)) if clusters is None else [str(label) for label in clusters]
        groups = np.unique(labels, return_inverse=True)[1]

        scores = [pass_at_k(*side, ks) for side in sides]
        means = bootstrap_means(np.stack(scores, axis=1), groups, DRAWS, np.random.default_rng(0))
        own = estimate([scores[0][None]], groups, resampled=means[:, 0])
        columns = dict(zip(("pass@{}", "pass@{}_low", "pass@{}_high"), (own.value, *own.interval()), strict=True))
        columns["pass^{}"] = pass_hat_k(*sides[0], ks).mean(axis=0)
        if baseline is not None:
            paired = estimate([side[None] for side in scores], groups, resampled=means[:, 0] - means[:, 1])
            columns["pass@{}_difference"], columns["pass@{}_p"] = paired.value, paired.p_difference()
            columns["pass@{}_difference_low"], columns["pass@{}_difference_high"] = paired.interval()
        return {name.format(k): float(column[i]) for i, k in enumerate(ks) for name, column in columns.items()}


def _count(tasks: Sequence[Sequence[float]]) -> tuple[np.ndarray, np.ndarray]:
    """Attempts and successes for each task."""
    if len(tasks) == 0:
        raise ValueError("give the outcomes of at least one task")
    for number, outcomes in enumerate(tasks):
        if np.ndim(outcomes) != 1 or len(outcomes) == 0 or not all(outcome in (0, 1) for outcome in outcomes):
            raise ValueError(f"task {number} needs a list of one or more outcomes, each 1 or 0")
    return np.array([len(outcomes) for outcomes in tasks]), np.array([np.count_nonzero(outcomes) for outcomes in tasks])


def _check_k(k: int | Iterable[int] | None, fewest: int) -> list[int]:
    ks = [1, fewest] if k is None else list(k) if isinstance(k, Iterable) else [k]
    if not ks or not all(isinstance(value, Integral) and 1 <= value <= fewest for value in ks):
        raise ValueError(f"k must be whole numbers from 1 to {fewest}, the fewest attempts that a task has")
    return sorted(set(ks))
