"""The exact McNemar test, and Holm's correction."""

import numpy as np
from scipy.special import bdtr


def mcnemar_p(gained: int, lost: int) -> float:
    """Two-sided, from the numbers of tasks that only one side solves."""
    return min(1.0, 2 * float(bdtr(min(gained, lost), gained + lost, 0.5)))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjusted p-values, in the order given."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)
