from fractions import Fraction
from math import comb

import numpy as np
import pytest
import scipy.stats

from wmaudit.stats.bootstrap import _picks, bootstrap_means, percentile_interval
from wmaudit.stats.rates import pass_at_k, pass_hat_k
from wmaudit.stats.significance import holm, mcnemar_p


@pytest.mark.parametrize("n", [1, 7, 64, 1000, 5000])
def test_rates_equal_exact_arithmetic(n):
    wins = np.unique(np.array([0, 1, 2, n // 3, n - 1, n]).clip(0, n))
    ks = sorted({1, min(2, n), (n + 1) // 2, n})
    episodes = np.full_like(wins, n)
    any_wins = [[float(1 - Fraction(comb(n - c, k), comb(n, k))) for k in ks] for c in wins]
    all_win = [[float(Fraction(comb(c, k), comb(n, k))) for k in ks] for c in wins]
    np.testing.assert_allclose(pass_at_k(episodes, wins, ks), any_wins, atol=1e-13, rtol=0)
    np.testing.assert_allclose(pass_hat_k(episodes, wins, ks), all_win, atol=1e-13, rtol=0)


def test_rates_are_undefined_with_fewer_episodes_than_k():
    rates = pass_at_k(np.array([0, 1, 2]), np.array([0, 1, 1]), [1, 2])
    np.testing.assert_array_equal(rates, [[np.nan, np.nan], [1, np.nan], [0.5, 1]])


@pytest.mark.parametrize("count", [1, 2, 274, 9000])
@pytest.mark.parametrize("clustered", [False, True])
def test_bootstrap_equals_plain_resampling(count, clustered):
    rng = np.random.default_rng(1)
    clusters = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 4, count) if clustered else 1))
    values = rng.random((len(clusters), 2, 3))
    draws = 5
    index_type = np.dtype(np.uint16 if count < 8000 else np.uint32)
    picks = _picks(count, draws * count, index_type, np.random.default_rng(0)).reshape(draws, count)
    members = [np.flatnonzero(clusters == c) if clustered else [c] for c in range(count)]
    plain = [values[np.concatenate([members[c] for c in draw])].mean(axis=0) for draw in picks]
    fast = bootstrap_means(values, clusters if clustered else None, draws, np.random.default_rng(0))
    np.testing.assert_allclose(fast, plain, atol=2e-7, rtol=0)


@pytest.mark.parametrize("count", [3, 274, 7000])
def test_picks_are_uniform(count):
    picks = _picks(count, 2_000_000, np.dtype(np.uint16), np.random.default_rng(0))
    assert picks.max() == count - 1
    assert scipy.stats.chisquare(np.bincount(picks)).pvalue > 0.001


def test_interval_agrees_with_scipy():
    values = np.random.default_rng(0).beta(0.3, 1, (274, 3))
    ours = percentile_interval(bootstrap_means(values, None, 10_000, np.random.default_rng(1)))
    theirs = scipy.stats.bootstrap((values,), np.mean, method="percentile", batch=100, rng=2).confidence_interval
    np.testing.assert_allclose(ours, theirs, atol=0.002)


def test_mcnemar():
    assert round(mcnemar_p(15, 5), 4) == 0.0414
    assert mcnemar_p(0, 0) == mcnemar_p(4, 4) == 1
    assert mcnemar_p(470, 530) == pytest.approx(scipy.stats.binomtest(470, 1000).pvalue)


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.6, 0.7])), [0.12, 0.05, 0.12, 1, 1])
