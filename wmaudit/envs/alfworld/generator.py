"""Fresh games under ALFWorld's rules. A game depends on its seed, its split and its index, and on nothing else.

Every floor plan belongs to one split, whatever the seed, so no test room is ever trained in.
"""

from collections import defaultdict
from random import Random
from typing import Any, NamedTuple

from wmaudit.envs.alfworld import household
from wmaudit.envs.alfworld.goals import LOOK, PLACE_TWO, SENTENCES, TASK_TYPES, VERBS, Goal
from wmaudit.envs.alfworld.household import BATHROOM, BEDROOM, KITCHEN, LIVING_ROOM, PLACES, PROPERTIES, Room
from wmaudit.envs.alfworld.rules import Dialect, domain_text, grammar_text
from wmaudit.envs.alfworld.world import Facts, World
from wmaudit.seeding import derive_seed

VERSION = 1
"""Raise it whenever any game would change."""
SPLITS = ("generated_train", "generated_test")
RECEPTACLES, OBJECTS = (8, 14), (12, 22)
MAX_COPIES = 3
LAMP = "desklamp"

_ROOMS = {"heat": [KITCHEN], "cool": [KITCHEN], "clean": [KITCHEN, KITCHEN, BATHROOM], LOOK: [BEDROOM, LIVING_ROOM]}
_ANY_ROOM = [KITCHEN, BATHROOM, BATHROOM, BEDROOM, BEDROOM, LIVING_ROOM, LIVING_ROOM]
_ARGUMENT_TYPES = {
    "atlocation": ("agent", "location"),
    "receptacleatlocation": ("receptacle", "location"),
    "receptacletype": ("receptacle", "rtype"),
    "objecttype": ("object", "otype"),
}


class GeneratedGame(NamedTuple):
    facts: Facts
    goal: Goal
    sentence: str

    def world(self, dialect: Dialect) -> World:
        return World(self.facts, self.goal, self.sentence, dialect)

    def file(self, dialect: Dialect) -> dict[str, Any]:
        """The fields of a `game.tw-pddl` file."""
        declared = {
            f"{identifier} - {kind}": None
            for predicate, kinds in _ARGUMENT_TYPES.items()
            for arguments in self.facts[predicate]
            for identifier, kind in zip(arguments, kinds, strict=True)
        }
        opening = [f"({predicate} {' '.join(row)})" for predicate, rows in self.facts.items() for row in rows]
        lines = ["(define (problem generated) (:domain alfred)", "(:objects", *declared, ")", "(:init", *opening, ")"]
        return {
            "pddl_domain": domain_text(dialect),
            "grammar": grammar_text(dialect, self.sentence),
            "pddl_problem": "\n".join([*lines, f"(:goal {self.goal.condition()}))\n"]),
            "solvable": True,
            "wmaudit_generator": VERSION,
        }


def task_type(index: int) -> str:
    return TASK_TYPES[index % len(TASK_TYPES)]


def generate(seed: int, split: str, index: int) -> GeneratedGame:
    """A game that takes at most 30 steps even if the wanted objects are in the last places searched."""
    rng = Random(derive_seed("alfworld", seed, split, index))
    task = task_type(index)
    room = rng.choice(_ROOMS.get(VERBS.get(task, task), _ANY_ROOM))
    furniture = _floor_plan(room, split, rng)
    places = {
        kind: [spot for spot, receptacle in enumerate(furniture) if receptacle in PLACES[kind]]
        for kind in (*room.objects, LAMP)
    }
    goal = _goal(task, room, furniture, rng)
    places[goal.item] = [spot for spot in places[goal.item] if furniture[spot] != goal.target]

    kinds = [goal.item] * rng.randint(2 if task == PLACE_TWO else 1, MAX_COPIES)
    kinds += [LAMP] * (room in _ROOMS[LOOK])
    others = [kind for kind in room.objects if kind != goal.item and places[kind]] * MAX_COPIES
    kinds += rng.sample(others, min(rng.randint(*OBJECTS) - len(kinds), len(others)))
    rng.shuffle(kinds)
    facts = _facts(furniture, [(kind, rng.choice(places[kind])) for kind in kinds])
    return GeneratedGame(facts, goal, rng.choice(SENTENCES[task]).format(goal.item, goal.target))


def _floor_plan(room: Room, split: str, rng: Random) -> list[str]:
    while True:
        furniture = [*room.essentials, *rng.sample(room.extras, rng.randint(*RECEPTACLES) - len(room.essentials))]
        held_out = derive_seed(sorted(furniture)) % 4 == 0
        if split == SPLITS[held_out]:
            rng.shuffle(furniture)
            return furniture


def _goal(task: str, room: Room, furniture: list[str], rng: Random) -> Goal:
    # An object must fit two kinds of receptacle: one to start in, and another to be brought to.
    fits = {kind: sorted(PLACES[kind].intersection(furniture)) for kind in room.objects}
    suited = PROPERTIES[f"{VERBS[task]}able" if task in VERBS else "pickupable"]
    item = rng.choice([kind for kind in room.objects if kind in suited and len(fits[kind]) > 1])
    return Goal(task, item, LAMP if task == LOOK else rng.choice(fits[item]))


def _facts(furniture: list[str], objects: list[tuple[str, int]]) -> Facts:
    facts: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    facts["atlocation"].append(("agent1", "loc_bar_middle"))
    receptacles = [_identifier(kind, spot) for spot, kind in enumerate(furniture)]
    for spot, (kind, receptacle) in enumerate(zip(furniture, receptacles, strict=True)):
        facts["receptacletype"].append((receptacle, f"{kind}type"))
        facts["receptacleatlocation"].append((receptacle, _identifier("loc", spot)))
        if kind in household.OPENABLE:
            facts["openable"].append((receptacle,))
    for number, (kind, spot) in enumerate(objects):
        thing = _identifier(kind, number)
        facts["objecttype"].append((thing, f"{kind}type"))
        facts["inreceptacle"].append((thing, receptacles[spot]))
        facts["objectatlocation"].append((thing, _identifier("loc", spot)))
        for predicate, kinds in PROPERTIES.items():
            if kind in kinds:
                facts[predicate].append((thing,))
    for kind in dict(objects):
        facts["cancontain"] += [(f"{r}type", f"{kind}type") for r in sorted(PLACES[kind].intersection(furniture))]
    return facts


def _identifier(kind: str, number: int) -> str:
    """ALFWorld names a basin after the fixture that it is part of."""
    return f"{kind.removesuffix('basin')}_bar_{number:02}" + f"_bar_{kind}" * kind.endswith("basin")
