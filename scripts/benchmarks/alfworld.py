"""`alfworld_step`: seconds per step, admissible commands included, on our engine and on ALFWorld's.

The games are the official ones if $ALFWORLD_DATA names them, and else generated ones, whose smaller rooms favour the
baseline. Loading is left out on both sides.
"""

import os
import statistics
from random import Random
from typing import Any

from benchmarks.timing import measure
from wmaudit.envs.alfworld.environment import ALFWorld
from wmaudit.envs.alfworld.goals import TASK_TYPES
from wmaudit.envs.contract import State

STEPS = 20
OUR_ROUNDS = 200
"""One round on our engine is too short to time."""


def alfworld_step(repeats: int) -> dict[str, Any]:
    split = "valid_unseen" if os.environ.get("ALFWORLD_DATA") else "generated_test"
    ours, official = ALFWorld(), ALFWorld(engine="official")
    one_of_each = {ours.info(task_id).task_type: task_id for task_id in ours.tasks(split)}
    walks = {one_of_each[task_type]: _walk(ours, one_of_each[task_type]) for task_type in TASK_TYPES}

    def play(env: ALFWorld, rounds: int) -> tuple[float, float, list[State]]:
        games = [(env.start(task_id), commands) for _ in range(rounds) for task_id, commands in walks.items()]

        def step_all() -> None:
            for game, commands in games:
                for command in commands:
                    game.step(command)

        seconds, peak_mb = measure(step_all)
        for game, _ in games:
            game.close()
        return seconds / (len(games) * STEPS), peak_mb, [game.state for game, _ in games[: len(walks)]]

    # Starting a game runs the same code as a step, so both engines are warm.
    runs = [(play(ours, OUR_ROUNDS), play(official, 1)) for _ in range(repeats)]
    if any(our_run[2] != their_run[2] for our_run, their_run in runs):
        raise AssertionError("the engines ended in different states")
    result: dict[str, Any] = {"baseline": f"ALFWorld's official engine, per step, on {split}"}
    for side, measured in zip(("ours", "baseline"), zip(*runs, strict=True), strict=True):
        result[f"{side}_s"] = statistics.median(seconds for seconds, _, _ in measured)
        result[f"{side}_peak_mb"] = round(min(peak for _, peak, _ in measured))
    return result


def _walk(env: ALFWorld, task_id: str) -> list[str]:
    """Admissible commands only: a refused one costs our engine less, and would flatter it."""
    rng, game, commands = Random(task_id), env.start(task_id), []
    for _ in range(STEPS):
        commands.append(rng.choice(game.state.actions or []))
        game.step(commands[-1])
    return commands
