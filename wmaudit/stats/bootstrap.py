"""The bootstrap of a mean over tasks, with the same draws for everything that is resampled together."""

import numpy as np

DRAWS = 10_000
DECIMALS = 6
_BATCH_ELEMENTS = 60_000


def cluster_totals(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Sum `values[units, ...]` within clusters, which are numbered from 0 without gaps."""
    order = np.argsort(clusters, kind="stable")
    sizes = np.bincount(clusters)
    return np.add.reduceat(values[order], np.cumsum(sizes) - sizes)


def bootstrap_means(
    values: np.ndarray, clusters: np.ndarray | None, draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Means of `values[units, ...]` over resampled clusters (None: over resampled units), as `[draws, ...]`.

    A draw is a count per cluster, so every column is resampled by one matrix product. That is in single precision,
    whose error on centred values is a thousandth of the resampling error: read results to `DECIMALS` places.
    """
    columns = values.reshape(len(values), -1)
    centre = columns.mean(axis=0)
    # The last column counts a draw's units, which varies when clusters differ in size.
    totals = np.column_stack([columns - centre, np.ones(len(values))])
    totals = (totals if clusters is None else cluster_totals(totals, clusters)).T.astype(np.float32, order="C")

    count = totals.shape[1]
    batch = max(_BATCH_ELEMENTS // count, 8)
    index_type = np.min_scalar_type(batch * count)
    row_starts = np.repeat(np.arange(0, batch * count, count, dtype=index_type), count)
    slots, weights = np.empty(batch * count, np.intp), np.empty(batch * count, np.float32)
    sums = np.empty((len(totals), draws), np.float32)
    for start in range(0, draws, batch):
        size = min(batch, draws - start) * count
        weights.fill(0)
        slots[:size] = _picks(count, size, index_type, rng) + row_starts[:size]
        np.add.at(weights, slots[:size], np.float32(1))
        np.matmul(totals, weights[:size].reshape(-1, count).T, out=sums[:, start : start + batch])
    means = sums[:-1]
    means /= sums[-1]
    means += centre.astype(np.float32)[:, None]
    return means.T.reshape(draws, *values.shape[1:])


def _picks(count: int, size: int, dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    """Exactly uniform on `range(count)`, like `rng.integers`, which would take a third of the bootstrap's time."""
    bits = rng.bit_generator.random_raw(size * dtype.itemsize // 8 + 1).view(dtype)[:size]
    picks = bits // (np.iinfo(dtype).max // count)
    leftover = np.flatnonzero(picks >= count)
    picks[leftover] = rng.integers(count, size=len(leftover))
    return picks


def percentile_interval(means: np.ndarray) -> np.ndarray:
    """The lower and upper 95% limits of `means[draws, ...]`, as `[2, ...]`."""
    tail = max(round(0.025 * len(means)) - 1, 0)
    columns = means.reshape(len(means), -1).T
    limits = np.array([[np.partition(column, rank)[rank] for column in columns] for rank in (tail, -1 - tail)])
    # Adding zero turns -0.0 into 0.0.
    return limits.reshape(2, *means.shape[1:]).astype(float).round(DECIMALS) + 0.0
