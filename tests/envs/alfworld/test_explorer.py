from collections import Counter
from random import Random

import pytest

from wmaudit import UserError, load_env
from wmaudit.envs.alfworld.engine import HouseholdGame
from wmaudit.envs.alfworld.explorer import Explorer
from wmaudit.envs.alfworld.generator import generate
from wmaudit.envs.alfworld.rules import GRAMMARS


def play(game, noise=0.0, seed=0, limit=2000):
    player, steps = Explorer(game, Random(seed), noise), []
    while not game.state.done and len(steps) < limit:
        command = player(game.state)
        steps.append((command, game.step(command)))
    return steps


def test_it_wins_every_official_game(move_games):
    env = load_env("alfworld", data_dir=move_games)
    wins = Counter()
    for split in ("train", "valid_seen", "valid_unseen"):
        for task_id in env.tasks(split):
            wins[split] += play(env.start(task_id))[-1][1].success
    assert wins == {"train": 3553, "valid_seen": 140, "valid_unseen": 134}


def test_it_recovers_from_noise_in_official_games_of_the_put_grammar(put_games):
    env = load_env("alfworld", data_dir=put_games)
    for seed, task_id in enumerate(env.tasks("valid_seen") + env.tasks("valid_unseen")):
        assert play(env.start(task_id), 0.5, seed)[-1][1].success, task_id


def test_without_noise_it_wins_generated_games_in_30_steps_with_no_refusal():
    env = load_env("alfworld")
    for seed, task_id in enumerate(env.tasks("generated_test")):
        steps = play(env.start(task_id), seed=seed, limit=30)
        assert steps[-1][1].success
        assert not any(state.failed for _, state in steps)


def test_half_of_the_noise_is_refused_and_it_still_wins():
    env = load_env("alfworld")
    games = [play(env.start(task_id), 0.4, seed) for seed, task_id in enumerate(env.tasks("generated_test"))]
    assert all(steps[-1][1].success for steps in games)
    refused = [command for steps in games for command, state in steps if state.failed]
    assert len(refused) / sum(map(len, games)) == pytest.approx(0.2, abs=0.03)
    verbs = {command.split()[0] for command in refused}
    assert verbs == {"take", "move", "open", "close", "go", "use", "heat", "cool", "clean"}


def test_where_it_looks_depends_only_on_what_it_has_seen():
    for index in range(60):
        game = generate(0, "generated_test", index)
        kept = [fact for fact in game.facts["inreceptacle"] if not fact[0].startswith(f"{game.goal.item}_")]
        emptied = game._replace(facts=game.facts | {"inreceptacle": kept})
        real, blind = (play(HouseholdGame(g.world(GRAMMARS["move"])), limit=30) for g in (game, emptied))
        sighting = next(n for n, (_, state) in enumerate(real) if f"a {game.goal.item} " in state.observation)
        assert [command for command, _ in real[: sighting + 1]] == [command for command, _ in blind[: sighting + 1]]


def test_a_goal_in_free_words_is_a_clear_error():
    game = generate(0, "generated_test", 0)._replace(sentence="Tidy up.")
    with pytest.raises(UserError, match="collect with a model"):
        play(HouseholdGame(game.world(GRAMMARS["move"])))
