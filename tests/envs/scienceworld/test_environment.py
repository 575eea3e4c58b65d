"""Against the real simulator. With WMAUDIT_FULL=1 the comparisons run at full size, which takes about ten minutes."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

import psutil
import pytest
from scienceworld import ScienceWorldEnv

from wmaudit.envs.checker import check_env
from wmaudit.envs.registry import load_env
from wmaudit.envs.scienceworld.catalogue import FOLDS, VARIATIONS, agentgym_tasks, fold_tasks, parse_task_id
from wmaudit.errors import InfrastructureError, UserError

FULL = bool(os.environ.get("WMAUDIT_FULL"))
# This reaches the greenhouse from any room. Freed bees fly at random, so what is seen there depends on the generator.
ROOMS = ("kitchen", "hallway", "outside", "greenhouse")
FREE_THE_BEES = [c for room in ROOMS for c in (f"open door to {room}", f"go to {room}")] + ["open bee hive"]

pytestmark = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")


@pytest.fixture(scope="module")
def env():
    with load_env("scienceworld", move_limit=1000, memory_gb=4 if FULL else 0.4) as env:
        yield env


@pytest.fixture(scope="module")
def official():
    """The official wrapper, with the constant hashes that make its text repeatable."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-XX:+UnlockExperimentalVMOptions -XX:hashCode=2 -XX:TieredStopAtLevel=1")
        return ScienceWorldEnv(envStepLimit=1000)


def play(env, task_id, commands):
    with env.start(task_id) as game:
        return [game.state, *map(game.step, commands)]


def play_officially(wrapper, task_id, commands):
    wrapper.load(*parse_task_id(task_id))
    first, info = wrapper.reset()
    return [(first, info["score"], False), *((o, i["score"], done) for o, _, done, i in map(wrapper.step, commands))]


def test_the_catalogue_and_its_folds_are_the_simulators(official):
    assert list(VARIATIONS) == official.task_names
    folds = {fold: [] for fold in FOLDS}
    for name in VARIATIONS:
        getattr(official.server, "taskStr_$eq")(name)
        for fold, task_ids in folds.items():
            variations = getattr(official.server, f"getVariations{fold.title()}")().toString().strip("[]").split(", ")
            task_ids += [f"{name}/{variation}" for variation in variations]
    assert {fold: sorted(task_ids) for fold, task_ids in folds.items()} == {fold: fold_tasks(fold) for fold in FOLDS}


@pytest.mark.parametrize("task_id", ["find-animal/7", "chemistry-mix/3"])
def test_a_gold_path_wins_with_the_official_wrappers_text_and_scores(env, official, task_id):
    path = env.gold_path(*parse_task_id(task_id))
    states = play(env, task_id, path)
    assert [(s.observation, s.score, s.done) for s in states] == play_officially(official, task_id, path)
    assert states[-1].success


def test_gold_paths_of_agentgyms_items_score_as_in_the_official_wrapper(env, official, shared_data):
    task_ids = agentgym_tasks(shared_data / "scienceworld" / "agentgym-test.json")
    wrapper, scores = ScienceWorldEnv(envStepLimit=1000) if FULL else official, {}
    for task_id in task_ids if FULL else [task_id for task_id in task_ids if task_id.startswith("lifespan")][:1]:
        path = env.gold_path(*parse_task_id(task_id))
        scores[task_id] = play(env, task_id, path)[-1].score, play_officially(wrapper, task_id, path)[-1][1]
    print(f"{sum(ours == 100 for ours, _ in scores.values())} of {len(scores)} gold paths score 100")
    assert scores and {task_id: pair for task_id, pair in scores.items() if pair[0] != pair[1]} == {}


def test_live_episodes_equal_their_solo_replays_even_if_the_jvm_dies(env):
    task_ids = Random(0).sample(env.tasks("test"), 64) if FULL else ["boil/0", "find-animal/0", "grow-fruit/0"]
    commands = FREE_THE_BEES + ["wait1", "look around"] * (10 if FULL else 4)
    solo = [play(env, task_id, commands) for task_id in task_ids]
    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        games = [stack.enter_context(env.start(task_id)) for task_id in task_ids]
        rounds = [[game.state for game in games]]
        for turn, command in enumerate(commands):
            if turn == 3:
                env.pool.jvms[0].process.kill()
            if turn == 10:
                games[0].valid_actions()
            rounds.append(list(threads.map(lambda game, command=command: game.step(command), games)))
        jvms_gb = sum(psutil.Process(jvm.process.pid).memory_info().rss for jvm in env.pool.jvms) / 1e9
    print(f"{len(games)} live episodes took {jvms_gb:.2f} GB")
    assert list(map(list, zip(*rounds, strict=True))) == solo
    assert jvms_gb < 0.5 * len(env.pool.jvms)


def test_how_an_episode_ends_and_what_is_refused(env):
    *_, refused, lost = play(env, "boil/0", ["go to kitchen", "focus on air"])
    assert refused.failed and not refused.done
    assert (lost.done, lost.success, lost.score, lost.failed) == (True, False, -100, False)
    with load_env("scienceworld") as limited, pytest.MonkeyPatch.context() as patch:
        patch.setattr(limited, "pool", env.pool)
        states = play(limited, "boil/0", ["wait"] * 4)
    assert [(s.done, s.success, s.score) for s in states] == [(False, False, 0)] * 4 + [(True, False, 0)]


def test_it_keeps_the_contract_with_admissible_actions(env, monkeypatch):
    small = load_env("scienceworld", task_names=["lifespan-longest-lived"], list_actions=True)
    monkeypatch.setattr(small, "pool", env.pool)
    check_env(small, ["test"], tasks=1, steps=3)
    assert "open door to kitchen" in play(small, "boil/0", [])[0].actions and small.caveats(["test"])


def test_the_simulator_writes_nothing_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with load_env("scienceworld") as env:
        assert "hallway" in play(env, "boil/0", [])[0].observation
    assert not list(tmp_path.iterdir())


def test_a_task_has_one_id_in_every_split(tmp_path):
    (tmp_path / "items.json").write_text('["sciworld_0"]')
    env = load_env("scienceworld", agentgym_file=tmp_path / "items.json")
    assert env.tasks("agentgym") == ["boil/0"] and "boil/0" in env.tasks("train")
    assert env.content_key("test") == load_env("scienceworld", memory_gb=1).content_key("test")
    assert env.content_key("test") != load_env("scienceworld", move_limit=50).content_key("test")


def test_missing_or_broken_java_is_one_line(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"^ScienceWorld needs Java.*$"):
        load_env("scienceworld")
    (tmp_path / "java").write_text("#!/bin/sh\necho 'No runtime' >&2\n")
    (tmp_path / "java").chmod(0o755)
    with pytest.raises((UserError, InfrastructureError), match="No runtime"):
        load_env("scienceworld").start("boil/0")
