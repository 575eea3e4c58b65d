import itertools
from dataclasses import replace

import pytest

from wmaudit import Environment, Game, State, TaskInfo, check_env, load_env
from wmaudit.envs.checker import ContractError


class Count(Game):
    goal = "reach 50."

    def __init__(self):
        self.value = 0
        self.state = State("At 0.", ["down", "up"])

    def step(self, action):
        self.value += {"up": 1, "down": -1}.get(action, 0)
        self.state = self.describe(State(f"At {self.value}.", ["down", "up"], failed=action not in ("up", "down")))
        return self.state

    def describe(self, state):
        return state


def environment(game=Count, **attributes):
    defaults = {
        "name": "count",
        "description": "a number line",
        "tasks": lambda self, split: [f"{split}/1", f"{split}/2"],
        "start": lambda self, task_id: game(),
    }
    return type("Counting", (Environment,), defaults | attributes)()


def with_game(**attributes):
    return environment(type("Broken", (Count,), attributes))


def with_states(**fields):
    return with_game(describe=lambda self, state: replace(state, **fields))


class SharedValue(Count):
    """Reset by each start, so that it passes when played alone."""

    value = property(lambda self: SharedValue.cell, lambda self, value: setattr(SharedValue, "cell", value))


class Reused(Count):
    def step(self, action):
        self.state.observation += "!"
        return self.state


def born_done(self):
    self.state = State("Won.", [], done=True, success=True)


clock = itertools.count()
PNG = b"\x89PNG"
BROKEN = {
    "has no `description`": environment(description=None),
    "sequence of names": environment(splits="test"),
    "not sorted": environment(tasks=lambda self, split: [f"{split}/9", f"{split}/10"]),
    "repeats an id": environment(tasks=lambda self, split: [split, split]),
    "each a string": environment(tasks=lambda self, split: [1, 2]),
    "changes between calls": environment(tasks=lambda self, split: [str(next(clock))]),
    r"tasks\('test'\) raised KeyError": environment(tasks=lambda self, split: {"train": ["1"]}[split]),
    "share 'train/1'": environment(tasks=lambda self, split: ["train/1"]),
    "no cluster": environment(info=lambda self, task_id: TaskInfo("", "")),
    "subclass of Game": environment(start=lambda self, task_id: None),
    "has no `goal`": with_game(goal=""),
    "no first `state`": with_game(__init__=lambda self: None),
    "over before its first step": with_game(__init__=born_done),
    "must set `state` and return it": with_game(step=lambda self, action: None),
    r"step\(''\) raised IndexError": with_game(step=lambda self, action: Count.step(self, action.split()[0])),
    "give a sorted list": with_states(actions=["up", "down"]),
    "leave it None": environment(offers_actions=False),
    "`observation` is blank": with_states(observation=""),
    "True or False": with_states(done=0),
    "finite number": with_states(score=float("nan")),
    "without `done`": with_states(success=True),
    "changed a state": environment(Reused),
    "played again": with_game(describe=lambda self, state: replace(state, score=next(clock))),
    "other games are live": environment(SharedValue),
    "same rng": environment(explorer=lambda self, game, rng, noise: lambda state: str(next(clock))),
    "bytes of a PNG in every state": environment(visual=True),
    "or set visual = True": with_states(image=PNG),
    "`images` must be": with_game(images=["goal.png"]),
    "`stopped_by` is set without": with_states(stopped_by="stop"),
    r"finish\(\) must set": with_game(finish=lambda self: None),
    r"well_formed\(\) raised IndexError": environment(well_formed=lambda self, action: action[0] == "u"),
    "closing .* twice": with_game(close=lambda self: delattr(self, "value")),
}


@pytest.mark.parametrize("message", BROKEN)
def test_each_broken_promise_has_its_own_one_line_error(message):
    with pytest.raises(ContractError, match=message) as caught:
        check_env(BROKEN[message])
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("blocking", [False, True])
def test_a_sound_environment_passes_with_every_game_closed_and_few_live(blocking):
    live, sizes = set(), []

    class Tracked(Count):
        def __init__(self):
            super().__init__()
            live.add(self)
            sizes.append(len(live))

        def close(self):
            live.discard(self)

    check_env(environment(Tracked, blocking=blocking, max_live_games=3))
    assert (max(sizes), live) == (3, set())


def test_a_live_world_need_not_repeat_itself_but_keeps_the_other_promises():
    class Watched(Count):
        images = [PNG]

        def __init__(self):
            super().__init__()
            self.state = self.describe(self.state)

        def describe(self, state):
            return replace(state, image=PNG + b"%d" % next(clock))

    check_env(environment(Watched, visual=True, deterministic=False))
    with pytest.raises(ContractError, match="its image is"):
        check_env(environment(Watched, visual=True))
    with pytest.raises(ContractError, match="leave it None"):
        check_env(environment(Watched, visual=True, deterministic=False, offers_actions=False))


def test_exclusive_tasks_may_share_state():
    check_env(environment(SharedValue, info=lambda self, task_id: TaskInfo("", task_id, exclusive=True)))


def test_a_published_selection_may_cut_across_folds_but_a_fold_may_not():
    lists = {"train": ["train/1"], "test": ["test/1"], "paper": ["test/1", "train/1"], "dev": ["train/1"]}
    env = environment(splits=tuple(lists), tasks=lambda self, split: lists[split])
    check_env(env, ["train", "test", "paper"])
    with pytest.raises(ContractError, match="'train' and 'dev' share"):
        check_env(env)


@pytest.mark.parametrize("grammar", ["move", "put"])
def test_generated_alfworld_keeps_the_contract(grammar):
    check_env(load_env("alfworld", generator_grammar=grammar), ["generated_train", "generated_test"], tasks=12)


def test_official_alfworld_games_keep_the_contract(move_games):
    check_env(load_env("alfworld", data_dir=move_games))
