"""Play a plan's episodes, many at once, and log each one as it ends.

An episode depends only on the plan's seed, its task and its sample number: not on the order of work, on what else is
in flight, or on how often it was interrupted.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wmaudit.envs.contract import Environment, State
from wmaudit.errors import ContextLimitError, InfrastructureError
from wmaudit.progress import note, progress
from wmaudit.records import DoneReason, Episode, Regime, Step, Turn
from wmaudit.rollout.policies import Call, Policy, Seat
from wmaudit.seeding import derive_seed
from wmaudit.store.files import appending, scan_outcomes

FRUITLESS_PASSES = 3
"""Errored episodes are retried until this many passes over them have finished none."""
OUTAGE_TASKS = 8
"""The infrastructure is down when this many tasks fail at their first step, with no step succeeding in between."""

EpisodeKey = tuple[str, int]


@dataclass(frozen=True)
class Plan:
    task_ids: Sequence[str]
    rollouts: int
    max_steps: int
    regime: Regime
    seed: int


def pending(plan: Plan, log: Path) -> list[EpisodeKey]:
    """The (task, sample) pairs that are missing or errored, a task's samples together.

    Tasks with errors come last, so that some which always fail cannot hold up the rest.
    """
    errored = {key: outcome.done_reason is DoneReason.ERROR for key, (outcome, _) in scan_outcomes(log).items()}
    suspects = {task_id for (task_id, _), failed in errored.items() if failed}
    task_ids = sorted(dict.fromkeys(plan.task_ids), key=suspects.__contains__)
    keys = ((task_id, sample) for task_id in task_ids for sample in range(plan.rollouts))
    return [key for key in keys if errored.get(key, True)]


async def roll_out(env: Environment, policy: Policy, plan: Plan, log: Path, label: str) -> int:
    """Play what is pending, and return how many episodes are still errored or missing."""
    todo = pending(plan, log)
    if not todo:
        return 0
    total = len(set(plan.task_ids)) * plan.rollouts
    workers = min(policy.concurrency, env.max_live_games or len(todo), len(todo))
    last_error, cut_short, fruitless = "", 0, 0

    with appending(log) as append, progress(label, total, total - len(todo)) as advance, _caller(env, workers) as call:

        def save(episode: Episode) -> None:
            nonlocal last_error, cut_short
            append(episode)
            last_error = episode.error or last_error
            cut_short += episode.done_reason is DoneReason.CONTEXT_LIMIT
            advance(0 if episode.error else 1)

        while todo and fruitless < FRUITLESS_PASSES:
            sweep = _Pass(env, policy, plan, call, save)
            left = await sweep.run(todo, workers)
            fruitless += len(left) == len(todo)
            todo = left
            if sweep.outage:
                break

    if cut_short:
        note(f"{label}: {cut_short} episodes ended at the model's context limit; a longer context would let them go on")
    if todo:
        note(f"{label}: {len(todo)} episodes are unfinished; the last error was: {last_error}")
    return len(todo)


class _Pass:
    """At most one attempt at each episode."""

    def __init__(
        self, env: Environment, policy: Policy, plan: Plan, call: Call, save: Callable[[Episode], None]
    ) -> None:
        self._env, self._policy, self._plan, self._call, self._save = env, policy, plan, call, save
        self._failing: set[str] = set()
        """The tasks that have failed at their first step since a step last succeeded."""

    @property
    def outage(self) -> bool:
        return len(self._failing) >= OUTAGE_TASKS

    async def run(self, todo: list[EpisodeKey], workers: int) -> list[EpisodeKey]:
        """Return the episodes that errored or were not tried."""
        left = dict.fromkeys(todo)
        # A failing task's other samples wait for the next pass: trying another task tells it from an outage sooner.
        queue = (key for key in todo if not self.outage and key[0] not in self._failing)

        async def work() -> None:
            for key in queue:
                episode = await self._play(*key)
                self._save(episode)
                if not episode.error:
                    del left[key]
                elif not episode.steps:
                    self._failing.add(episode.task_id)
                # A scripted player never waits, and Ctrl-C is only delivered to a task that does.
                await asyncio.sleep(0)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(workers):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        return list(left)

    async def _play(self, task_id: str, sample: int) -> Episode:
        env, plan = self._env, self._plan
        goal = first_observation = error = ""
        state, steps = State(""), list[Step]()
        try:
            async with AsyncExitStack() as stack:
                game = await self._call(env.start, task_id)
                stack.push_async_callback(self._call, game.close)
                goal, state, first_observation = game.goal, game.state, game.state.observation
                seat = Seat(env, game, plan.regime, derive_seed(plan.seed, task_id, sample), self._call)
                act = await stack.enter_async_context(self._policy.playing(seat))
                while not state.done and len(steps) < plan.max_steps:
                    action, reply, tokens = await act()
                    seat.history.append(Turn(observation=state.observation, action=action))
                    state = await self._call(game.step, env.fallback_action if action is None else action)
                    steps.append(
                        Step(
                            reply=reply,
                            tokens=tokens,
                            action=action,
                            observation=state.observation,
                            failed=state.failed,
                        )
                    )
                    self._failing.clear()
            reason = DoneReason.LOST if state.done else DoneReason.STEP_LIMIT
        except ContextLimitError:
            reason = DoneReason.CONTEXT_LIMIT
        except InfrastructureError as failure:
            reason, error = DoneReason.ERROR, str(failure) or type(failure).__name__
        success = bool(state.success) and not error
        info = env.info(task_id)
        return Episode(
            task_id=task_id,
            sample=sample,
            split=info.split,
            cluster=info.cluster,
            task_type=info.task_type,
            success=success,
            score=state.score,
            turns=len(steps),
            done_reason=DoneReason.WON if success else reason,
            error=error,
            goal=goal,
            first_observation=first_observation,
            steps=steps,
        )


@contextmanager
def _caller(env: Environment, workers: int) -> Iterator[Call]:
    """How to call the environment: in threads only if it blocks, as the in-process model batches on an idle loop."""

    async def directly(function: Callable[..., Any], *arguments: object) -> Any:
        return function(*arguments)

    async def in_thread(function: Callable[..., Any], *arguments: object) -> Any:
        future = asyncio.wrap_future(threads.submit(function, *arguments))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            # A thread cannot be stopped, and its game must not be closed in the middle of a step.
            await asyncio.gather(future, return_exceptions=True)
            raise

    with ThreadPoolExecutor(workers) as threads:
        yield in_thread if env.blocking else directly
