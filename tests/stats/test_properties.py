"""What must hold of the estimators on any input."""

from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from wmaudit.stats.estimate import ALPHA, estimate
from wmaudit.stats.rates import pass_at_k, pass_hat_k
from wmaudit.stats.significance import holm

seeded = settings(derandomize=True, max_examples=150, deadline=None)


@st.composite
def contrasts(draw):
    """Two sides of [seeds, tasks, 1] rates, and each task's cluster."""
    tasks, rates = draw(st.integers(1, 25)), st.sampled_from([0, 0.125, 0.5, 0.875, 1.0])
    sides = [draw(arrays(float, (draw(st.integers(1, 4)), tasks, 1), elements=rates, fill=st.nothing())) for _ in "ab"]
    labels = draw(st.lists(st.integers(0, 15), min_size=tasks, max_size=tasks))
    return sides, np.unique(labels, return_inverse=True)[1]


@seeded
@given(st.lists(st.booleans(), min_size=1, max_size=9))
def test_rates_are_means_over_every_subset_of_episodes(outcomes):
    counts, ks = (np.array([len(outcomes)]), np.array([sum(outcomes)])), range(1, len(outcomes) + 1)
    for rate, wins in (pass_at_k, any), (pass_hat_k, all):
        assert rate(*counts, ks)[0] == pytest.approx([fmean(map(wins, combinations(outcomes, k))) for k in ks])


@seeded
@given(arrays(float, st.integers(1, 12), elements=st.floats(0, 1)))
def test_holm_lies_between_raw_and_bonferroni_and_keeps_the_order(p):
    adjusted = holm(p)
    assert np.all(p <= adjusted) and np.all(adjusted <= np.minimum(p * len(p), 1))
    assert np.all(np.diff(adjusted[np.argsort(p)]) >= 0)


@seeded
@given(contrasts())
def test_an_interval_has_width_holds_its_value_and_agrees_with_its_p(contrast):
    sides, clusters = contrast
    found = estimate(sides, clusters)
    (low,), (high,) = found.interval()
    assert -1 <= low < high <= 1 and low - 1e-9 <= found.value[0] <= high + 1e-9
    assert (found.p_difference()[0] < ALPHA) == (low > 0 or high < 0)


@seeded
@given(contrasts(), st.randoms(use_true_random=False))
def test_swapping_the_sides_mirrors_an_interval_and_the_order_of_tasks_is_irrelevant(contrast, rng):
    sides, clusters = contrast
    order = rng.sample(range(len(clusters)), len(clusters))
    low, high = estimate(sides, clusters).interval()
    mirrored = estimate([side[:, order] for side in reversed(sides)], clusters[order]).interval()
    np.testing.assert_allclose(mirrored, (-high, -low), atol=1e-7)
