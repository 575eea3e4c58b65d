"""Check that an environment keeps the contract, by playing it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import combinations
from math import isfinite
from random import Random

from wmaudit.envs.contract import Environment, Game, State, TaskInfo
from wmaudit.errors import InfrastructureError, UserError
from wmaudit.store.images import image_name

JUNK = ("", " \n", "xyzzy 99", "go\nto {0} %s \\ \"'<action>", "ünï 名 \U0001f600", "take " * 1000)
"""What a model may send."""


class ContractError(UserError):
    """An environment broke one of the contract's promises."""


@dataclass
class _Transcript:
    task_id: str
    goal: str
    commands: list[str]
    states: list[State]


def check_env(env: Environment, splits: Sequence[str] | None = None, tasks: int = 3, steps: int = 20) -> None:
    """Play `tasks` tasks of each split (by default, of all splits) for up to `steps` steps, several times over.

    An environment that is not `deterministic` is not replayed, and no `exclusive` task is played beside another.
    Raises `ContractError` for the first promise that is broken.
    """
    if tasks < 1 or steps < 1:
        raise UserError("check_env needs at least one task and one step")
    for attribute in ("name", "description"):
        _require(_is_text(getattr(env, attribute, None)), f"the environment has no `{attribute}`; set it to some text")
    splits = splits or env.splits
    _require(bool(splits) and not isinstance(splits, str), '`splits` must be a sequence of names, as in ("test",)')
    listed = {split: _task_ids(env, split) for split in splits}
    _check_disjoint(env, listed)
    for split, task_ids in listed.items():
        transcripts = []
        for task_id in Random(split).sample(task_ids, min(tasks, len(task_ids))):
            explored, abused = _record(env, task_id, steps), _record(env, task_id, steps, JUNK)
            if not env.deterministic:
                continue
            for transcript in (explored, abused):
                _replay(env, [transcript], "when it is played again", "derive all randomness from the task id")
            _require(
                _record(env, task_id, steps).commands == explored.commands,
                f"the explorer played {task_id!r} differently with the same rng; draw from that rng alone",
            )
            if not env.info(task_id).exclusive:
                transcripts += [explored, abused]
        live = env.max_live_games or len(transcripts) or 1
        for first in range(0, len(transcripts), live):
            _replay(
                env, transcripts[first : first + live], "while other games are live", "share no state between games"
            )


def _require(kept: bool, message: str) -> None:
    if not kept:
        raise ContractError(message)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_image(value: object) -> bool:
    try:
        return isinstance(value, bytes) and bool(image_name(value))
    except UserError:
        return False


@contextmanager
def _calling(what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (UserError, InfrastructureError):
        raise
    except Exception as error:
        raise ContractError(f"{what} raised {error!r:.200}; {fix}") from error


def _task_ids(env: Environment, split: str) -> list[str]:
    call = f"tasks({split!r})"
    with _calling(call, "list every split that `splits` names"):
        task_ids = env.tasks(split)
        _require(
            isinstance(task_ids, list) and bool(task_ids) and all(map(_is_text, task_ids)),
            f"{call} gave {task_ids!r:.60}; return a list of one or more ids, each a string",
        )
        _require(len(set(task_ids)) == len(task_ids), f"{call} repeats an id; list each task once")
        _require(task_ids == sorted(task_ids), f"{call} is not sorted; return sorted(ids)")
        _require(task_ids.copy() == env.tasks(split), f"{call} changes between calls; always list the same ids")
    return task_ids


def _check_disjoint(env: Environment, listed: dict[str, list[str]]) -> None:
    folds = {}
    for split, task_ids in listed.items():
        with _calling(f"info() for a task of {split!r}", "describe every listed task"):
            infos = list(map(env.info, task_ids))
        _require(
            all(isinstance(info, TaskInfo) and _is_text(info.cluster) for info in infos),
            f"info() gives no cluster for a task of {split!r}; return a TaskInfo that names one",
        )
        # A published list of tasks may cut across the environment's own folds, as ScienceWorld's `agentgym` does.
        homes = {info.split for info in infos}
        if split in ("train", "test") or len(homes) < 2 or not homes <= set(env.splits) - {split}:
            folds[split] = set(task_ids)
    for first, second in combinations(folds, 2):
        if shared := folds[first] & folds[second]:
            raise ContractError(f"splits {first!r} and {second!r} share {min(shared)!r}; put each task in one split")


@contextmanager
def _started(env: Environment, task_id: str) -> Iterator[Game]:
    with _calling(f"start({task_id!r})", "start every listed task"):
        game = env.start(task_id)
    _require(isinstance(game, Game), f"start({task_id!r}) gave {game!r:.60}; return a subclass of Game")
    try:
        yield game
    finally:
        with _calling(f"closing {task_id!r} twice", "make close() harmless to repeat"):
            game.close()
            game.close()


def _step(game: Game, task_id: str, command: str) -> State:
    with _calling(f"{task_id!r}: step({command[:40]!r})", "answer any text with a state, with failed=True if refused"):
        state = game.step(command)
    _require(state is not None and state == game.state, f"{task_id!r}: step() must set `state` and return it")
    return state


def _check_state(env: Environment, task_id: str, state: State) -> None:
    _require(isinstance(state, State), f"{task_id!r}: `state` is {state!r:.60}; set it to a State")
    actions = state.actions
    if env.offers_actions:
        in_order = isinstance(actions, list) and all(map(_is_text, actions)) and actions == sorted(set(actions))
        _require(
            in_order and bool(actions or state.done),
            f"{task_id!r}: `actions` is {actions!r:.60}; give a sorted list of one or more distinct commands, "
            "or set offers_actions = False",
        )
    promises = {
        "`actions` is set; leave it None, or set offers_actions = True": env.offers_actions or actions is None,
        "`observation` is blank or not a string; always describe the outcome": _is_text(state.observation),
        "`done`, `success` and `failed` must each be True or False": all(
            isinstance(flag, bool) for flag in (state.done, state.success, state.failed)
        ),
        "`score` must be a finite number": isinstance(state.score, int | float) and isfinite(state.score),
        "`success` is set without `done`; a win must end the episode": state.done or not state.success,
        "`image` must be the bytes of a PNG in every state": not env.visual or _is_image(state.image),
        "`image` is set; leave it None, or set visual = True": env.visual or state.image is None,
        "`url` and `stopped_by` must be strings": isinstance(state.url, str) and isinstance(state.stopped_by, str),
        "`stopped_by` is set without `done`; leave it empty until the end": state.done or not state.stopped_by,
    }
    for message, kept in promises.items():
        _require(kept, f"{task_id!r}: {message}")


def _record(env: Environment, task_id: str, steps: int, junk: Sequence[str] = ()) -> _Transcript:
    """Send the junk, then let the explorer play."""
    with _started(env, task_id) as game:
        _require(_is_text(getattr(game, "goal", None)), f"{task_id!r} has no `goal`; set it to the task's sentence")
        _require(hasattr(game, "state"), f"{task_id!r} has no first `state`; set it when the game starts")
        _check_state(env, task_id, game.state)
        _require(not game.state.done, f"{task_id!r} is over before its first step; leave it out of its split")
        _require(
            not game.images or (env.visual and all(map(_is_image, game.images))),
            f"{task_id!r}: `images` must be a list of the bytes of PNGs, and needs visual = True",
        )
        with _calling("well_formed()", "answer True or False for any text"):
            _require(all(isinstance(env.well_formed(text), bool) for text in junk), "well_formed() must give a bool")
        transcript = _Transcript(task_id, game.goal, [], [deepcopy(game.state)])
        script = iter([*junk, env.fallback_action] if junk else [])
        with _calling(f"the explorer for {task_id!r}", "give a command for every state"):
            player = env.explorer(game, Random(f"{task_id} {len(junk)}"), 0.5)
            while not game.state.done and len(transcript.commands) < steps + len(junk):
                earlier = game.state
                command = player(earlier) if (scripted := next(script, None)) is None else scripted
                _require(isinstance(command, str), f"the explorer gave {command!r:.60}; return a command as a string")
                _check_state(env, task_id, _step(game, task_id, command))
                _require(
                    earlier == transcript.states[-1],
                    f"{task_id!r}: step() changed a state that it had given out; build a new State, with its own list",
                )
                transcript.commands.append(command)
                transcript.states.append(deepcopy(game.state))
        if not game.state.done:
            with _calling(f"{task_id!r}: finish()", "let an episode be cut short at any step"):
                _require(game.finish() == game.state, f"{task_id!r}: finish() must set `state` and return it")
            _check_state(env, task_id, game.state)
        return transcript


def _replay(env: Environment, transcripts: list[_Transcript], when: str, fix: str) -> None:
    """Play the games side by side, a step each in turn; in threads, if that is how rollouts will play them."""

    def advance(game: Game, transcript: _Transcript, turn: int) -> None:
        if turn < len(transcript.states):
            state = _step(game, transcript.task_id, transcript.commands[turn - 1]) if turn else game.state
            found = {"goal": game.goal, **asdict(state)}
            for field, value in {"goal": transcript.goal, **asdict(transcript.states[turn])}.items():
                _require(
                    found[field] == value,
                    f"{transcript.task_id!r} differs {when}: at step {turn} its {field} is {found[field]!r:.100}, "
                    f"not {value!r:.100}; {fix}",
                )

    with ExitStack() as stack:
        games = [stack.enter_context(_started(env, transcript.task_id)) for transcript in transcripts]
        apply = stack.enter_context(ThreadPoolExecutor(len(games))).map if env.blocking else map
        for turn in range(max(len(transcript.states) for transcript in transcripts)):
            list(apply(advance, games, transcripts, [turn] * len(games)))
