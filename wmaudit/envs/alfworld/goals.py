"""The six task types: how each is put in words, and in PDDL."""

import re
from typing import NamedTuple

from wmaudit.envs.alfworld import pddl
from wmaudit.envs.alfworld.rules import TREATMENTS

PLACE, PLACE_TWO, LOOK = "pick_and_place_simple", "pick_two_obj_and_place", "look_at_obj_in_light"
VERBS = {f"pick_{verb}_then_place_in_recep": verb for verb in TREATMENTS}

SENTENCES = {
    PLACE: ("put a {} in {}.", "put some {} on {}."),
    LOOK: ("look at {} under the {}.", "examine the {} with the {}."),
    **{
        task_type: (f"put a {TREATMENTS[verb].gives[2:]} {{}} in {{}}.", f"{verb} some {{}} and put it in {{}}.")
        for task_type, verb in VERBS.items()
    },
    PLACE_TWO: ("put two {} in {}.", "find two {} and put them in {}."),
}
TASK_TYPES = tuple(SENTENCES)


class Goal(NamedTuple):
    task_type: str
    item: str
    """The kind of object that is wanted."""
    target: str
    """The kind of receptacle that it must reach, or of lamp that it must be seen by."""

    @property
    def verb(self) -> str | None:
        """What must be done to the object on the way."""
        return VERBS.get(self.task_type)

    def condition(self) -> str:
        def delivered(variable: str) -> str:
            return f"(objecttype {variable} {self.item}type) (inreceptacle {variable} ?r)"

        declared, facts = "?o - object", f"(receptacletype ?r {self.target}type) "
        if self.task_type == LOOK:
            declared = "?o ?ot - object ?a - agent ?l - location"
            facts = (
                f"(holds ?a ?o) (objecttype ?o {self.item}type) (atlocation ?a ?l) (receptacleatlocation ?r ?l) "
                f"(inreceptacle ?ot ?r) (objecttype ?ot {self.target}type) (toggleable ?ot) (istoggled ?ot)"
            )
        elif self.task_type == PLACE_TWO:
            declared = "?o1 ?o2 - object"
            facts += f"{delivered('?o1')} {delivered('?o2')} (not (= ?o1 ?o2))"
        else:
            facts += delivered("?o")
        if self.verb:
            facts += f" ({self.verb}able ?o) ({TREATMENTS[self.verb].gives} ?o)"
        return f"(exists ({declared} ?r - receptacle) (and {facts}))"


def goal_from_condition(tree: pddl.Tree) -> Goal:
    condition = pddl.formula(tree)
    kinds = {clause[1]: str(clause[-1]) for clause in condition if clause[0] in ("objecttype", "receptacletype")}
    item, target = kinds.get("?o", kinds.get("?o1", "")), kinds.get("?ot", kinds.get("?r", ""))
    for task_type in TASK_TYPES:
        goal = Goal(task_type, item.removesuffix("type"), target.removesuffix("type"))
        if pddl.formula(pddl.parse(goal.condition())[0]) == condition:
            return goal
    raise pddl.UnrecognisedError("its goal is none of ALFWorld's six task types")


def goal_from_sentence(sentence: str) -> Goal | None:
    for task_type, forms in SENTENCES.items():
        for form in forms:
            if match := re.fullmatch(form.format(r"(\w+)", r"(\w+)"), sentence):
                return Goal(task_type, *match.groups())
    return None
