"""A game before its first step: read once, then shared by all of its episodes and never changed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from wmaudit.envs.alfworld import pddl
from wmaudit.envs.alfworld.goals import LOOK, Goal, goal_from_condition
from wmaudit.envs.alfworld.pddl import UnrecognisedError
from wmaudit.envs.alfworld.recognition import recognise
from wmaudit.envs.alfworld.rules import BLADES, TREATMENTS, Dialect

Facts = Mapping[str, Sequence[Sequence[str]]]
"""For each predicate, the ids that it holds of."""

NONE: frozenset[str] = frozenset()
_FIXED = ("openable", "pickupable", "toggleable", "sliceable", "isreceptacleobject", *(f"{v}able" for v in TREATMENTS))
_CHANGING = ("opened", "isclean", "ishot", "iscool", "issliced", "istoggled")


class World:
    """Things go by the names that the player sees; kinds lose their `type` suffix."""

    def __init__(self, facts: Facts, goal: Goal, sentence: str, dialect: Dialect) -> None:
        self.goal, self.sentence, self.dialect = goal, sentence, dialect
        names = display_names(chain.from_iterable(chain.from_iterable(facts.values())))
        self.rank = {name: index for index, name in enumerate(names.values())}

        def single(predicate: str) -> dict[str, str]:
            pairs = {(names[subject], value) for subject, value in facts.get(predicate, ())}
            if len(values := dict(pairs)) < len(pairs):
                raise UnrecognisedError(f"{predicate} has two values for one thing")
            return values

        def members(predicate: str) -> dict[str, frozenset[str]]:
            groups = defaultdict(list)
            for member, group in facts.get(predicate, ()):
                groups[names[group]].append(names[member])
            return {group: frozenset(things) for group, things in groups.items()}

        if len(agents := single("atlocation")) != 1 or facts.get("holds") or facts.get("holdsany"):
            raise UnrecognisedError("it does not start with one empty-handed agent")
        self.start = names[agents.popitem()[1]]
        self.location = {receptacle: names[place] for receptacle, place in single("receptacleatlocation").items()}
        self.receptacles = self.ordered(self.location)
        self.receptacles_at = {place: self.ordered(group) for place, group in members("receptacleatlocation").items()}
        self.objects_at = members("objectatlocation")
        self.contents = dict.fromkeys(self.receptacles, NONE) | members("inreceptacle")
        self.nested = members("inreceptacleobject")
        self.fixed, self.changing = (
            {predicate: frozenset(names[thing] for (thing,) in facts.get(predicate, ())) for predicate in predicates}
            for predicates in (_FIXED, _CHANGING)
        )
        objects, receptacles = single("objecttype"), single("receptacletype")

        def of_kind(things: dict[str, str], *kinds: str) -> frozenset[str]:
            types = [f"{kind}type" for kind in kinds]
            return frozenset(thing for thing, kind in things.items() if kind in types)

        fits: dict[str, set[str]] = defaultdict(set)
        instances = members("objecttype")
        for receptacle_type, object_type in facts.get("cancontain", ()):
            fits[receptacle_type].update(instances.get(names[object_type], NONE))
        self.accepts = {receptacle: fits[receptacles.get(receptacle, "")] for receptacle in self.receptacles}
        self.treatment = {r: verb for verb in TREATMENTS for r in of_kind(receptacles, *dialect.appliances(verb))}
        self.blades = of_kind(objects, *BLADES)
        self.wanted = of_kind(objects, goal.item)
        if goal.verb:
            self.wanted &= self.fixed[f"{goal.verb}able"]
        if goal.task_type == LOOK:
            self.targets = of_kind(objects, goal.target) & self.fixed["toggleable"]
        else:
            self.targets = of_kind(receptacles, goal.target)

    def ordered(self, things: Iterable[str]) -> list[str]:
        return sorted(things, key=self.rank.__getitem__)


def display_names(ids: Iterable[str]) -> dict[str, str]:
    """ALFWorld's name for each id, in the order of its lists: ids ascending, so numbers count down to 1."""
    kinds = {
        identifier: identifier.partition("_bar_")[0] + "basin" * ("basin" in identifier)
        if "_bar_" in identifier
        else ""
        for identifier in sorted(set(ids))
    }
    left = Counter(kinds.values())
    names = {}
    for identifier, kind in kinds.items():
        names[identifier] = f"{kind} {left[kind]}" if kind else identifier
        left[kind] -= 1
    return names


def read_world(game: Mapping[str, str]) -> World:
    """From the fields of a `game.tw-pddl` file."""
    dialect, sentence = recognise(game["pddl_domain"], game["grammar"])
    # The opening facts are nearly all of the text and have no nesting, so they skip the general parser.
    _, _, body = pddl.plain(game["pddl_problem"]).partition("(:init")
    opening, _, ending = body.partition("(:goal")
    # Distances and costs matter only to a planner.
    opening = re.sub(r"\(=\s*\([^()]*\)\s*\d+\s*\)", "", opening)
    facts = defaultdict(list)
    for predicate, *arguments in map(str.split, re.findall(r"\(\s*([^\s()][^()]*)\)", opening)):
        facts[predicate].append(arguments)
    if opening.count("(") != sum(map(len, facts.values())):
        raise UnrecognisedError("its opening state is not a list of plain facts")
    try:
        goal = goal_from_condition(pddl.parse(f"((:goal {ending}")[0][0][1])
        world = World(facts, goal, sentence, dialect)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise UnrecognisedError(f"its problem cannot be read ({type(error).__name__}: {error})") from error
    if unnumbered := [thing for thing in chain(world.receptacles, *world.fixed.values()) if " " not in thing]:
        raise UnrecognisedError(f"the id {min(unnumbered)!r} is not in ALFWorld's form")
    return world
