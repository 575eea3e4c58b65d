import subprocess
import sys

import evaluate
import numpy as np
import pandas as pd
import pytest

import wmaudit
from tests.synthetic import frame
from wmaudit.hub.spaces import stage_space


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub") / "wmaudit" / "pass_at_k"
    stage_space("pass_at_k", folder)
    return folder


@pytest.fixture(scope="module")
def metric(space):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(space.parents[1])
        return evaluate.load("wmaudit/pass_at_k")


def test_documented_call(metric):
    result = metric.compute(predictions=[[1, 0, 1], [0, 0, 0]], k=[1, 2])
    assert (result["pass@1"], result["pass@2"], result["pass^2"]) == pytest.approx((1 / 3, 1 / 2, 1 / 6))
    assert result["pass@1_low"] < result["pass@1"] < result["pass@1_high"]
    assert metric.compute(predictions=[[True, False, True], [False] * 3], k=[1, 2]) == result


def test_equals_compare(metric):
    wins = dict(zip(("new", "base"), np.random.default_rng(0).integers(0, 5, (2, 60)), strict=True))
    ids, clusters = [f"{task:02}" for task in range(60)], [f"{task // 3:02}" for task in range(60)]
    outcomes = {name: (np.arange(4) < won[:, None]).astype(int).tolist() for name, won in wins.items()}
    result = metric.compute(predictions=outcomes["new"], baseline=outcomes["base"], clusters=clusters)

    rows = pd.concat(frame(won, 4, condition=name, cluster=clusters, task_id=ids) for name, won in wins.items())
    comparison = wmaudit.compare(rows)
    for k in (1, 4):
        rate, contrast = comparison.conditions["new"].pass_at_k[k], comparison.contrast("new", "base", k)
        expected = rate.value, rate.low, rate.high, contrast.difference, contrast.low, contrast.high, contrast.p
        suffixes = "", "_low", "_high", "_difference", "_difference_low", "_difference_high", "_p"
        assert [result[f"pass@{k}{suffix}"] for suffix in suffixes] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"predictions": [[0.9, 1]]}, "each 1 or 0"),
        ({"predictions": [[1, 0], [-1, 1]]}, "task 1"),
        ({"predictions": [[1, 0], []]}, "task 1"),
        ({"predictions": [[1, 0], [1]], "k": [2]}, "from 1 to 1"),
        ({"predictions": [[1, 0]], "baseline": [[1], [0]]}, "one entry for each task"),
    ],
)
def test_bad_input_is_refused(metric, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        metric.compute(**arguments)


def test_siblings_need_no_wmaudit(space):
    code = "import sys; sys.modules['wmaudit'] = None; import pass_at_k.estimate, pass_at_k.rates"
    subprocess.run([sys.executable, "-c", code], cwd=space.parent, check=True)


def test_unknown_space(tmp_path):
    with pytest.raises(wmaudit.UserError, match="pass_at_k"):
        stage_space("pass_at", tmp_path)
