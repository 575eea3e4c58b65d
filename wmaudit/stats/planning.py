"""Roughly how much more data would turn an inconclusive contrast into a verdict."""

import math

import numpy as np
from scipy.special import ndtri

from .estimate import Estimate

_FACTORS = np.geomspace(1.15, 50, 20)[:, None]
_SAME = np.ones((1, 1))


def growth_to_settle(
    found: Estimate, margin: float, alpha: np.ndarray, tasks: int, seeds: int
) -> list[list[dict[str, int]]]:
    """For each metric, the additions after which the interval would exclude zero or lie within the margin.

    Those are more tasks alone and more seeds alone, where either would do, and otherwise both together. It assumes
    that the difference and the spreads stay as observed. `seeds` is 0 where their variation is not part of `found`.
    """

    def enough(task_factors: np.ndarray, seed_factors: np.ndarray) -> list[dict[str, int] | None]:
        grown, z = found.grown(task_factors, seed_factors), np.broadcast_to(-ndtri(alpha), (1, len(alpha)))
        settled = grown.excludes_zero(-ndtri(alpha / 2)) | (grown.margin_needed(z) < margin)
        factors = np.hstack(np.broadcast_arrays(task_factors, seed_factors))[settled.argmax(axis=0)]
        return [
            {"tasks": _round_up(tasks * (by_task - 1)), "seeds": _round_up(seeds * (by_seed - 1))} if works else None
            for (by_task, by_seed), works in zip(factors, settled.any(axis=0), strict=True)
        ]

    if not seeds:
        return [[plan] if plan else [] for plan in enough(_FACTORS, _SAME)]
    options = zip(enough(_FACTORS, _SAME), enough(_SAME, _FACTORS), enough(_FACTORS, _FACTORS), strict=True)
    return [[plan for plan in alone if plan] or ([both] if both else []) for *alone, both in options]


def _round_up(count: float) -> int:
    """To two significant digits."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return math.ceil(count / step) * step
