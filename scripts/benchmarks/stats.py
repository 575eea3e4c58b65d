"""The paper's task bootstrap, against SciPy's at its best: one vectorised call whose draws all columns share."""

from typing import Any

import numpy as np
import scipy.stats

from benchmarks.timing import measure, side_by_side
from wmaudit.stats.bootstrap import DRAWS, bootstrap_means, percentile_interval
from wmaudit.stats.rates import pass_at_k

CONDITIONS, TASKS, ROLLOUTS = 8, 274, 64
KS = [1, 2, 4, 8, 16, 32, 64]
SCIPY_BATCH = 25
"""The fastest for SciPy: larger batches fall out of the cache."""


def stats(repeats: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    wins = rng.binomial(ROLLOUTS, rng.beta(0.4, 0.8, (TASKS, CONDITIONS)))
    scores = pass_at_k(np.full_like(wins, ROLLOUTS), wins, KS)

    def ours() -> np.ndarray:
        return percentile_interval(bootstrap_means(scores, None, DRAWS, np.random.default_rng(0)))

    def baseline(batch: int | None = SCIPY_BATCH) -> np.ndarray:
        found = scipy.stats.bootstrap(
            (scores,), np.mean, n_resamples=DRAWS, batch=batch, method="percentile", rng=np.random.default_rng(0)
        )
        return np.array(found.confidence_interval)

    np.testing.assert_allclose(ours(), baseline(), atol=0.005)
    # A run takes milliseconds, so the median needs more of them.
    result = side_by_side(ours, baseline, "scipy.stats.bootstrap at its best batch size", 5 * repeats)
    return result | {"baseline_default_batch_s": measure(lambda: baseline(batch=None))[0]}
