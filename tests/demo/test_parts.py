import json
import os
import shutil

import pytest

from tests.released import tiny_release, tiny_run, wmaudit
from tests.synthetic import write_run
from wmaudit.demo import checkpoints
from wmaudit.demo.index import ERRORED, Index
from wmaudit.demo.live import Live
from wmaudit.demo.report import fresh_report, stored_report
from wmaudit.errors import UserError
from wmaudit.records import DoneReason
from wmaudit.report.build import write_report
from wmaudit.seeding import derive_seed
from wmaudit.store.files import appending
from wmaudit.store.run import Run


@pytest.fixture
def run(tmp_path_factory):
    return Run(tiny_run(tmp_path_factory.getbasetemp()))


def test_filters_match_a_plain_count_and_an_error_is_no_loss(tmp_path):
    run = write_run(tmp_path, tasks=40, rollouts=3)
    arms = {arm.label: arm for arm in run.manifest.arms}
    solved = {label: {e.task_id for e in run.episodes(arms[label], "nolist") if e.success} for label in arms}
    expected = sorted(solved["coin-s1"] - solved["base"])
    assert len(expected) > 1
    assert Index(run).tasks("nolist", 1, "coin", "base") == expected

    lost = next(e for e in run.episodes(arms["base"], "nolist") if e.task_id == expected[0])
    with appending(run.episode_log(arms["base"], "nolist")) as append:
        append(lost.model_copy(update={"error": "down", "done_reason": DoneReason.ERROR}))
    index = Index(run)
    assert index.tasks("nolist", 1, "coin", "base") == expected[1:]
    base, coin = (index.attempts(expected[0], name, "nolist", 1, None) for name in ("base", "coin"))
    assert (base.ends[0], base.episode.sample, coin.episode.success) == (ERRORED, 1, True)


def test_a_stale_report_is_not_shown_and_the_run_is_not_written_to(tmp_path):
    run = write_run(tmp_path, success={"base": 0.5}, accuracy={}, tasks=4, rollouts=2)
    assert stored_report(run) is None
    fresh = fresh_report(run)
    assert not (tmp_path / "report").exists()
    write_report(run)
    assert stored_report(run) == fresh
    os.utime(tmp_path / "report" / "report.json", (0, 0))
    assert stored_report(run) is None


def test_live_play_repeats_the_evaluation(run):
    arm, live = run.manifest.arms[2], Live(run)
    recorded = next(run.episodes(arm, "nolist"))
    seed = derive_seed(derive_seed(run.manifest.recipe["seed"], "evaluate", arm.seed), recorded.task_id, 0)
    *_, play = live.rollout(arm.label, recorded.task_id, "nolist", seed)
    assert play.over and play.episode.steps == recorded.steps

    row = run.data.transitions("test")[-1]
    play = live.start(row.task_id)
    for turn in row.history:
        play = live.step(play, turn.action, [])
    play = live.step(play, row.action, [arm.label])
    assert play.episode.steps[-1].observation == row.target
    assert play.guesses[-1][0].prediction == run.predictions(arm)[-1].prediction


def test_a_checkpoint_that_does_not_fit_is_not_loaded(run, tmp_path):
    config = json.loads((run.checkpoint(run.manifest.arms[0]) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 10**10}))
    with pytest.raises(UserError, match="too many for the free memory"):
        checkpoints.Shelf().get(checkpoints.ModelRef(str(tmp_path)))


def test_a_published_dataset_cannot_name_code_to_import(tmp_path_factory, tmp_path):
    source = tiny_release(tmp_path_factory.getbasetemp()) / "alfworld-generated-episodes"
    run = Run(shutil.copytree(source, tmp_path / "episodes"))
    run.manifest.recipe["environment"]["name"] = "maze:Maze"
    with pytest.raises(UserError, match="not part of wmaudit"):
        Live(run).start(run.manifest.tasks[0])


def test_a_folder_that_is_no_run(tmp_path):
    with pytest.raises(UserError, match=r"has no run\.json"):
        wmaudit("demo", tmp_path)
