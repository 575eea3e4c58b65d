"""The official engine is the oracle. scripts/check_alfworld_engine.py makes the same comparison at full size."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from random import Random

import pytest

from scripts.check_alfworld_engine import Tour, trace
from wmaudit import UserError, check_env, load_env
from wmaudit.envs.alfworld.engine import HouseholdGame
from wmaudit.envs.alfworld.generator import GeneratedGame
from wmaudit.envs.alfworld.goals import PLACE, Goal
from wmaudit.envs.alfworld.official import OfficialGame
from wmaudit.envs.alfworld.rules import GRAMMARS, HELP
from wmaudit.envs.alfworld.world import read_world

ROOM = """
atlocation: agent1 loc_bar_0
receptacleatlocation: desk_bar_a loc_bar_1, drawer_bar_a loc_bar_1, sink_bar_a_bar_sinkbasin loc_bar_2, \
    sink_bar_b loc_bar_2, fridge_bar_a loc_bar_2, microwave_bar_a loc_bar_2
receptacletype: desk_bar_a desktype, drawer_bar_a drawertype, sink_bar_a_bar_sinkbasin sinkbasintype, \
    sink_bar_b sinktype, fridge_bar_a fridgetype, microwave_bar_a microwavetype
openable: drawer_bar_a, fridge_bar_a
objecttype: apple_bar_10 appletype, apple_bar_9 appletype, bowl_bar_a bowltype, knife_bar_a knifetype, \
    desklamp_bar_a desklamptype
inreceptacle: apple_bar_10 desk_bar_a, apple_bar_9 fridge_bar_a, bowl_bar_a desk_bar_a, knife_bar_a desk_bar_a, \
    knife_bar_a sink_bar_a_bar_sinkbasin, desklamp_bar_a desk_bar_a
objectatlocation: apple_bar_10 loc_bar_1, apple_bar_9 loc_bar_2, bowl_bar_a loc_bar_1, knife_bar_a loc_bar_1
inreceptacleobject: apple_bar_10 bowl_bar_a
cancontain: drawertype appletype, drawertype bowltype, sinkbasintype knifetype
pickupable: apple_bar_10, apple_bar_9, bowl_bar_a, knife_bar_a
isreceptacleobject: bowl_bar_a
toggleable: desklamp_bar_a
sliceable: apple_bar_9
cleanable: apple_bar_9
heatable: apple_bar_9
coolable: apple_bar_9
iscool: apple_bar_9
"""
NOTHING = "Nothing happens."
# The command, and how its reply ends, in the `move` grammar.
QUIRKS = [
    ("look", "Looking quickly around you, you see nothing."),
    ("help", HELP),
    ("Go to desk 1", NOTHING),
    ("go to  desk 1", NOTHING),
    ("\tgo to desk 1 \n", "you see a apple 2, a bowl 1, a desklamp 1, and a knife 1."),
    ("go to drawer 1", NOTHING),
    ("examine bowl 1", NOTHING),
    ("use desklamp 1", "You turn on the desklamp 1."),
    ("use desklamp 1", "You turn on the desklamp 1."),
    ("take bowl 1 from desk 1", "You pick up the bowl 1 from the desk 1."),
    ("take knife 1 from desk 1", NOTHING),
    ("examine bowl 1", "This is a normal bowl 1. In it, you see a apple 2."),
    ("move bowl 1 to desk 1", NOTHING),
    ("move bowl 1 to drawer 1", NOTHING),
    ("open drawer 1", "In it, you see nothing."),
    ("put bowl 1 in/on drawer 1", NOTHING),
    ("move bowl 1 to drawer 1", "You move the bowl 1 to the drawer 1."),
    ("look", "You are facing the desk 1, and drawer 1. Next to it, you see a bowl 1."),
    ("take apple 2 from desk 1", "from the desk 1."),
    ("move apple 2 to drawer 1", "to the drawer 1."),
    ("take apple 2 from drawer 1", "from the drawer 1."),
    ("move apple 2 to drawer 1", "to the drawer 1."),
    ("close drawer 1", "You close the drawer 1."),
    ("take knife 1 from desk 1", "from the desk 1."),
    ("go to sinkbasin 1", "You arrive at sinkbasin 1. On the sinkbasin 1, you see a knife 1."),
    ("slice apple 1 with knife 1", "You sliced the apple 1 with the knife 1."),
    ("move knife 1 to sinkbasin 1", "to the sinkbasin 1."),
    ("examine sinkbasin 1", "you see a knife 1."),
    ("open fridge 1", "you see a apple 1."),
    ("take apple 1 from fridge 1", "from the fridge 1."),
    ("examine apple 1", "This is a cool sliced apple 1."),
    ("heat apple 1 with microwave 1", "using the microwave 1."),
    ("clean apple 1 with sink 1", "using the sink 1."),
    ("examine apple 1", "This is a hot and clean sliced apple 1."),
    ("cool apple 1 with fridge 1", "using the fridge 1."),
    ("examine apple 1", "This is a cool and clean sliced apple 1."),
    ("inventory", "You are carrying: a apple 1."),
]
COMMANDS = [command for command, _ in QUIRKS]


def quirky_game(grammar="move"):
    lines = (line.split(":") for line in ROOM.strip().splitlines())
    facts = {predicate: [row.split() for row in rows.split(",")] for predicate, rows in lines}
    return GeneratedGame(facts, Goal(PLACE, "apple", "drawer"), "put a apple in drawer.").file(GRAMMARS[grammar])


def wheel_rules():
    data = Path(find_spec("alfworld").origin).with_name("data")
    return {"pddl_domain": (data / "alfred.pddl").read_text(), "grammar": (data / "alfred.twl2").read_text()}


def agreed_trace(file, commands):
    ours = trace(HouseholdGame(read_world(file)), commands)
    assert ours == trace(OfficialGame(file), commands)
    return ours


def test_each_quirk_reads_as_in_the_official_engine():
    opening, *steps = agreed_trace(quirky_game(), COMMANDS)
    assert opening["goal"] == "put a apple in drawer."
    assert opening["observation"].startswith("You are in the middle of a room.")
    assert opening["observation"].endswith("a sinkbasin 1, and a sink 1.")
    for step, (command, ending) in zip(steps, QUIRKS, strict=True):
        assert step["observation"].endswith(ending), command
        assert step["failed"] == (ending == NOTHING)
    assert [step["success"] for step in steps[18:22]] == [False, True, False, True]


def test_the_put_grammar():
    opening, *steps = agreed_trace(quirky_game("put"), COMMANDS[:18])
    assert len(opening["commands"]) == 11
    assert "put <object> in/on <receptacle>" in opening["commands"]
    assert steps[1]["failed"]
    assert steps[4]["observation"].startswith("You arrive at loc 2. On the desk 1")
    assert steps[15]["observation"] == "You put the bowl 1 in/on the drawer 1."


def test_the_wheels_rules_are_recognised_and_clean_nothing_at_a_sink():
    file = quirky_game() | wheel_rules()
    costs = "(:init (= (total-cost) 0) (= (distance loc_bar_0 loc_bar_1) 4)"
    file["pddl_problem"] = file["pddl_problem"].replace("(:init", costs)
    steps = agreed_trace(file, COMMANDS)[1:]
    assert steps[COMMANDS.index("clean apple 1 with sink 1")]["failed"]
    assert steps[1]["observation"] == HELP


@pytest.mark.parametrize("index", range(6))
def test_a_generated_game_of_each_type_is_won_in_the_official_engine(index):
    env = load_env("alfworld", generator_grammar=["move", "put"][index % 2])
    file = env.game_file(env.tasks("generated_test")[index])
    tour = Tour(read_world(file), Random(index), steps=30)
    assert any(step["success"] for step in agreed_trace(file, tour.commands[:30]))


@pytest.mark.parametrize(
    ("games", "task_type"), [("move_games", "pick_two_obj_and_place"), ("put_games", "look_at_obj_in_light")]
)
def test_an_official_game_of_each_grammar(games, task_type, request):
    env = load_env("alfworld", data_dir=request.getfixturevalue(games))
    task_id = next(task_id for task_id in env.tasks("valid_unseen") if env.info(task_id).task_type == task_type)
    file = env.game_file(task_id)
    tour = Tour(read_world(file), Random(0), steps=50)
    assert any(step["success"] for step in agreed_trace(file, tour.commands))


def test_changed_rules_are_refused_until_the_official_engine_is_chosen(tmp_path):
    file = quirky_game()
    file["grammar"] = file["grammar"].replace("You arrive at", "You reach")
    path = tmp_path / "valid_seen" / "task" / "trial" / "game.tw-pddl"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(file))
    with pytest.raises(UserError, match=r"'go to .*engine = \"official\""):
        load_env("alfworld", data_dir=tmp_path).start("valid_seen/task/trial")

    arguments, env = list(sys.argv), load_env("alfworld", data_dir=tmp_path, engine="official")
    with env.start("valid_seen/task/trial") as game:
        assert game.step("go to desk 1").observation.startswith("You reach desk 1.")
    check_env(env, ["valid_seen"], steps=4)
    assert sys.argv == arguments
