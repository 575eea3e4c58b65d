"""ScienceWorld episodes in our shared JVMs, against the official wrapper with a new JVM for each."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, islice
from random import Random
from typing import Any

import psutil
from scienceworld import ScienceWorldEnv

from benchmarks.timing import side_by_side
from wmaudit.envs.scienceworld.catalogue import parse_task_id
from wmaudit.envs.scienceworld.environment import ScienceWorld

EPISODES, STEPS, LIVE = 6, 30, 64
# Aimless play, as a weak agent's is: some commands work and some are refused, and none ends the episode.
ROOMS = ["hallway", "kitchen", "outside", "greenhouse", "hallway", "workshop"]
ROUND = [c for room in ROOMS for c in (f"open door to {room}", f"go to {room}", "look around", "open cupboard", "task")]
COMMANDS = list(islice(cycle(ROUND), STEPS))


def _official(task_id: str) -> float:
    env = ScienceWorldEnv(envStepLimit=40)
    env.load(*parse_task_id(task_id))
    env.reset()
    scores = [env.step(command)[3]["score"] for command in COMMANDS]
    env.close()
    return scores[-1]


def scienceworld(repeats: int) -> dict[str, Any]:
    with ScienceWorld() as env, ThreadPoolExecutor(os.cpu_count()) as threads:
        task_ids, scores = Random(0).sample(env.tasks("test"), LIVE), {}

        def ours(task_id: str) -> float:
            with env.start(task_id) as game:
                return [game.step(command).score for command in COMMANDS][-1]

        def play(side: Any) -> None:
            scores[side] = list(threads.map(side, task_ids[:EPISODES]))

        name = "the official wrapper with a new JVM per episode"
        result = side_by_side(lambda: play(ours), lambda: play(_official), name, repeats, warm_up=lambda: play(ours))
        assert scores[ours] == scores[_official]
        with ExitStack() as stack:
            for task_id in task_ids:
                stack.enter_context(env.start(task_id))
            jvms_mb = sum(psutil.Process(jvm.process.pid).memory_info().rss for jvm in env.pool.jvms) / 1e6
    return result | {f"jvms_mb_with_{LIVE}_live": round(jvms_mb)}
