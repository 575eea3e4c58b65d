import json
from collections import Counter

import pytest

from wmaudit import UserError, load_env
from wmaudit.envs.alfworld.generator import SPLITS, VERSION, generate
from wmaudit.envs.alfworld.goals import LOOK, PLACE_TWO, TASK_TYPES, goal_from_sentence
from wmaudit.envs.alfworld.household import OPENABLE, PLACES
from wmaudit.envs.alfworld.rules import GRAMMARS
from wmaudit.envs.alfworld.world import read_world
from wmaudit.seeding import fingerprint


def kinds(game, predicate):
    return {thing: kind.removesuffix("type") for thing, kind in game.facts[predicate]}


def test_games_change_only_with_the_generators_version():
    games = [generate(0, split, index) for split in SPLITS for index in range(60)]
    assert (VERSION, fingerprint(games)) == (1, "0eeee0ef58b95ab8")


def test_a_game_depends_on_its_seed_and_not_on_the_count():
    few, many = load_env("alfworld", generated_test_games=7), load_env("alfworld")
    other = load_env("alfworld", generator_seed=1)
    task_ids = few.tasks("generated_test")
    assert task_ids == many.tasks("generated_test")[:7]
    assert few.game_file(task_ids[6]) == many.game_file(task_ids[6])
    assert other.game_file(other.tasks("generated_test")[6]) != many.game_file(task_ids[6])
    with pytest.raises(UserError, match="unknown task"):
        other.start(task_ids[6])


def test_task_types_are_balanced_and_as_their_ids_say():
    env = load_env("alfworld")
    types = {task_id: env.info(task_id).task_type for task_id in env.tasks("generated_test")}
    assert Counter(types.values()) == dict.fromkeys(TASK_TYPES, 40)
    assert all(goal_from_sentence(env.start(task_id).goal).task_type == types[task_id] for task_id in types)


def test_no_test_floor_plan_is_trained_in_under_any_seed():
    train, test = (
        {tuple(sorted(kinds(generate(i % 3, split, i), "receptacletype").values())) for i in range(900)}
        for split in SPLITS
    )
    assert min(len(train), len(test)) > 400
    assert not train & test


def test_rooms_are_modest_plausible_and_solvable_by_the_unluckiest_search():
    for index in range(1200):
        game = generate(0, "generated_train", index)
        furniture, objects, goal = kinds(game, "receptacletype"), kinds(game, "objecttype"), game.goal
        assert 8 <= len(furniture) <= 14
        assert 12 <= len(objects) <= 22
        assert all(furniture[receptacle] in PLACES[objects[thing]] for thing, receptacle in game.facts["inreceptacle"])
        likely = PLACES[goal.item] | PLACES.get(goal.target, set())
        search = sum(1 + (kind in OPENABLE) for kind in furniture.values() if kind in likely)
        errands = 3 if goal.task_type == LOOK else 8 if goal.task_type == PLACE_TWO else 6
        assert search + errands <= 30


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_an_exported_game_reads_back_as_the_same_game(grammar, tmp_path):
    env = load_env("alfworld", generator_grammar=grammar, generated_test_games=24)
    env.export("generated_test", tmp_path)
    for index, task_id in enumerate(env.tasks("generated_test")):
        read = read_world(json.loads((tmp_path / task_id / "game.tw-pddl").read_text()))
        assert vars(read) == vars(generate(0, "generated_test", index).world(GRAMMARS[grammar]))
