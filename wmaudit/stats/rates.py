"""Unbiased pass@k (Chen et al., 2021) and pass^k (Yao et al., 2024) from counts of episodes."""

from collections.abc import Sequence

import numpy as np


def pass_at_k(episodes: np.ndarray, wins: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """The chance that at least one of k episodes wins. Adds a last axis for k; NaN where episodes are fewer than k."""
    return 1 - _chance_to_avoid(episodes, wins, ks)


def pass_hat_k(episodes: np.ndarray, wins: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """The chance that all of k episodes win. Adds a last axis for k; NaN where episodes are fewer than k."""
    return _chance_to_avoid(episodes, episodes - wins, ks)


def _chance_to_avoid(total: np.ndarray, marked: np.ndarray, ks: Sequence[int]) -> np.ndarray:
    """C(total - marked, k) / C(total, k), as a running product, which neither overflows nor loses digits."""
    k = np.asarray(ks)
    chance = np.empty((*total.shape, len(k)))
    for n in np.unique(total):
        by_marked = np.ones((n + 1, len(k)))
        by_marked[1:] = np.cumprod(np.maximum(1 - k / np.arange(n, 0, -1)[:, None], 0), axis=0)
        by_marked[:, k > n] = np.nan
        chance[total == n] = by_marked[marked[total == n]]
    return chance
