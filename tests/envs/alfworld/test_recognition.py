import pytest

from wmaudit import load_env
from wmaudit.envs.alfworld.pddl import UnrecognisedError
from wmaudit.envs.alfworld.rules import GRAMMARS
from wmaudit.envs.alfworld.world import read_world


def edited(field, old, new):
    env = load_env("alfworld")
    file = env.game_file(env.tasks("generated_test")[3])
    assert old in file[field]
    return file | {field: file[field].replace(old, new)}


@pytest.mark.parametrize(
    "edit",
    [
        ("pddl_domain", "(openable ?r) (opened ?r)", "(OPENED ?r) ; (full ?r)\r\n (and (Openable ?r))"),
        ("pddl_domain", "(issliced ?co)", "(increase (total-cost) 9) (issliced ?co)"),
        ("grammar", "contents", "another_name"),
        ("grammar", "action look {", 'action unused { template :: "x"; feedback :: "y"; }\n# note\naction Look{'),
        ("pddl_problem", "(:init\n", "(:INIT ; (holds agent1 x)\n"),
    ],
)
def test_the_same_rules_in_another_layout_are_accepted(edit):
    assert read_world(edited(*edit)).dialect == GRAMMARS["move"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("pddl_domain", "(pickupable ?o) (not (holdsany ?a))", "(pickupable ?o)"), "take"),
        (("pddl_domain", "(not (iscool ?o))", ""), "heat"),
        (("pddl_domain", "fridgetype", "freezertype"), "cool"),
        (("pddl_domain", "(and (checked ?l))", "(and)"), "look"),
        (("pddl_domain", "(and (holds ?a ?o))", "(or (holds ?a ?o) (exists (?r - receptacle) (opened ?r)))"), "exam"),
        (("pddl_domain", "(:action look", "(:derived (opened ?r) (openable ?r)) (:action look"), ":derived"),
        (("pddl_domain", "(:action look", "(:action fly"), "cannot be read"),
        (("pddl_domain", "(:action look", "((:action look"), "unbalanced"),
        (("grammar", "You close the", "You shut the"), "close"),
        (("grammar", "This is a cold", "This is a cool"), "examine"),
        (("grammar", '", and "', '" and "'), "list_last_separator"),
        (("grammar", "use an object", "use a lamp"), "help"),
        (("grammar", "move {o} to {r}", "drop {o} on {r}"), "drop"),
        (("grammar", "Welcome", "Hello"), "intro"),
        (("grammar", "is closed.", "#contents#"), "cannot be read"),
        (("grammar", "Your task is to: ", "Your task is to: #item#"), "no task"),
        (("pddl_problem", "(ishot ?o)", "(ishot ?o) (issliced ?o)"), "six task types"),
        (("pddl_problem", "(ishot ?o)", "(not (ishot ?o))"), "six task types"),
        (("pddl_problem", "(:init", "(:init (holdsany agent1)"), "empty-handed"),
        (("pddl_problem", "(:init", "(:init (not (opened fridge_bar_01))"), "plain facts"),
        (("pddl_problem", "(:init", "(:init (atlocation agent1 loc_bar_01)"), "two values"),
        (("pddl_problem", "(:init", "(:init (openable a b)"), "cannot be read"),
        (("pddl_problem", "fridge_bar_", "fridge"), "ALFWorld's form"),
        (("pddl_problem", "(:goal", "(:aim"), "plain facts"),
    ],
)
def test_any_change_of_rule_or_text_is_refused_by_name(edit, cause):
    with pytest.raises(UnrecognisedError, match=cause):
        read_world(edited(*edit))
