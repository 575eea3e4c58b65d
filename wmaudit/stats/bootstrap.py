"""The bootstrap of a mean over tasks, with the same draws for everything that is resampled together."""

import numpy as np

DRAWS = 10_000
_BATCH_ELEMENTS = 1 << 17


def cluster_totals(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Sum `values[units, ...]` within clusters, which are numbered from 0 without gaps."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)
    return np.add.reduceat(values[order], np.cumsum(sizes) - sizes)


def bootstrap_means(
    values: np.ndarray, clusters: np.ndarray | None, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Means of `values[units, ...]` over resampled clusters (None: over resampled units), as `[draws, ...]`.

    A draw is a count per cluster, so every column is resampled by one matrix product.
    """
    totals = np.column_stack([values.reshape(len(values), -1), np.ones(len(values))])
    if clusters is not None:
        totals = cluster_totals(totals, clusters)
    count = len(totals)
    sums = np.empty((draws, totals.shape[1]))
    batch = max(_BATCH_ELEMENTS // count, 16)
    for start in range(0, draws, batch):
        rows = min(batch, draws - start)
        picks = rng.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        weights = np.bincount(picks.ravel(), minlength=rows * count).reshape(rows, count)
        np.matmul(weights.astype(float), totals, out=sums[start : start + rows])
    return (sums[:, :-1] / sums[:, -1:]).reshape(draws, *values.shape[1:])


def percentile_interval(means: np.ndarray) -> np.ndarray:
    """The lower and upper 95% limits of `means[draws, ...]`, as `[2, ...]`."""
    ordered = np.sort(means, axis=0)
    tail = max(round(0.025 * len(means)) - 1, 0)
    return ordered[[tail, -1 - tail]]
