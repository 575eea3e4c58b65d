import numpy as np
import pytest
import scipy.stats

from wmaudit.stats.bootstrap import bootstrap_means
from wmaudit.stats.estimate import estimate

AUDITS = 3000


def single(*sides, clusters=None):
    """One metric of one seed, with its bootstrap."""
    sides = [np.asarray(side, float)[None, :, None] for side in sides]
    clusters = np.arange(sides[0].shape[1]) if clusters is None else clusters
    per_task = sides[0][0] - sides[1][0] if sides[1:] else sides[0][0]
    return estimate(sides, clusters, resampled=bootstrap_means(per_task, clusters, 2000, np.random.default_rng(0)))


def test_one_seed_gives_the_paired_t_test():
    a, b = np.random.default_rng(0).random((2, 60))
    found, test = estimate([a[None, :, None], b[None, :, None]], np.arange(60)), scipy.stats.ttest_rel(a, b)
    np.testing.assert_allclose(np.ravel(found.interval()), test.confidence_interval())
    assert found.p_difference()[0] == pytest.approx(test.pvalue, rel=1e-4)
    one_sided = [
        scipy.stats.ttest_1samp(a - b, 0.12, alternative="less").pvalue,
        scipy.stats.ttest_1samp(a - b, -0.12, alternative="greater").pvalue,
    ]
    assert found.p_equivalence(0.12)[0] == pytest.approx(max(one_sided), rel=1e-3)


def test_seeds_alone_give_welchs_test():
    a, b = np.array([0.3, 0.4, 0.45]), np.array([0.2, 0.21, 0.25, 0.3])
    found = estimate([np.tile(side[:, None, None], (1, 500, 1)) for side in (a, b)], np.arange(500))
    test = scipy.stats.ttest_ind(a, b, equal_var=False)
    np.testing.assert_allclose(np.ravel(found.interval()), test.confidence_interval())


def test_copies_of_a_task_in_one_cluster_add_nothing():
    values = np.random.default_rng(0).random(40)
    copied = single(values.repeat(5), clusters=np.arange(40).repeat(5))
    np.testing.assert_allclose(copied.interval(), single(values).interval(), atol=2e-6)


@pytest.mark.parametrize("tasks", [1, 2, 10, 274])
def test_constant_results_get_exact_binomial_limits(tasks):
    exact = scipy.stats.binomtest(0, tasks).proportion_ci().high
    zeros, ones = np.zeros(tasks), np.ones(tasks)
    reach = exact if tasks > 1 else 1
    np.testing.assert_allclose(np.ravel(single(zeros).interval()), [0, reach], atol=1e-9)
    np.testing.assert_allclose(np.ravel(single(ones).interval()), [1 - reach, 1], atol=1e-9)
    np.testing.assert_allclose(np.ravel(single(ones, ones).interval()), [-reach, reach], atol=1e-9)


def test_one_stray_win_does_not_collapse_the_interval():
    almost_nothing = np.zeros(20)
    almost_nothing[0] = 1 / 64
    assert single(almost_nothing, np.zeros(20)).smallest_margin()[0] > 0.05


@pytest.mark.parametrize(("gained", "significant"), [(4, False), (5, False), (6, True)])
def test_few_untied_tasks_follow_the_sign_test(gained, significant):
    found = single(np.arange(200) < gained, np.zeros(200))
    assert (found.p_difference()[0] < 0.05) == (found.interval()[0][0] > 0) == significant


def test_p_values_agree_with_intervals():
    rng = np.random.default_rng(0)
    a, b = (rng.random((2, 1, 30, 2000)) < np.array([0.5, 0.3])[:, None, None, None]).astype(float)
    found = estimate([a, b], np.arange(30), resampled=bootstrap_means(a[0] - b[0], None, 1000, rng))
    low, high = found.interval()
    np.testing.assert_array_equal(found.p_difference() < 0.05, (low > 0) | (high < 0))
    np.testing.assert_array_equal(found.p_equivalence(0.31) < 0.05, found.smallest_margin() < 0.31)


@pytest.mark.parametrize(
    ("seeds", "spread", "sizes"),
    [
        ((3, 3), 0.02, [1] * 50),
        ((3, 1), 0.02, [1] * 50),
        ((2, 1), 0.02, [1] * 50),
        ((1, 1), 0, [1, 2, 3] * 15),
        ((1, 1), 0, [12, 12, 12] + [1] * 30),
        ((1, 1), 0, [30] + [1] * 20),
        ((3, 3), 0.01, [10] * 4),
    ],
)
def test_false_positives_stay_near_five_percent(seeds, spread, sizes):
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    a, b = (
        0.5 + rng.normal(0, spread * (n > 1), (n, 1, AUDITS)) + rng.normal(0, 0.04, (n, len(clusters), AUDITS))
        for n in seeds
    )
    # Without a span, the t limits get no help from the allowance for unseen tasks.
    low, high = estimate([a + rng.normal(0, 0.05, (len(sizes), AUDITS))[clusters], b], clusters, span=None).interval()
    assert np.mean((low > 0) | (high < 0)) < 0.06
