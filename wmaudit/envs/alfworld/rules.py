"""ALFWorld's rules and output text, written out in the two languages that a game file holds.

Generated games carry them, and a game from elsewhere is played only if its own rules amount to the same.
"""

import json
from typing import NamedTuple

from wmaudit.envs.alfworld.pddl import TYPES

BANNER = "-= Welcome to TextWorld, ALFRED! =-\n\n"
GOAL_PREFIX = "Your task is to: "
REFUSAL = "Nothing happens."
HELP = """\
Available commands:
  look:                             look around your current location
  inventory:                        check your current inventory
  go to (receptacle):               move to a receptacle
  open (receptacle):                open a receptacle
  close (receptacle):               close a receptacle
  take (object) from (receptacle):  take an object from a receptacle
  move (object) to (receptacle):  place an object in or on a receptacle
  examine (something):              examine a receptacle or an object
  use (object):                     use an object
  heat (object) with (receptacle):  heat an object using a receptacle
  clean (object) with (receptacle): clean an object using a receptacle
  cool (object) with (receptacle):  cool an object using a receptacle
  slice (object) with (object):     slice an object using a sharp object
"""

# What `examine` says of an object: the first row whose facts all hold. The "off" row never applies, because the
# official engine records `not_` facts only when an action makes them so, and none does.
APPEARANCES = (
    (("isclean", "ishot", "issliced"), "This is a hot and clean sliced {}."),
    (("isclean", "iscool", "issliced"), "This is a cool and clean sliced {}."),
    (("isclean", "issliced"), "This is a clean sliced {}."),
    (("ishot", "issliced"), "This is a hot sliced {}."),
    (("iscool", "issliced"), "This is a cool sliced {}."),
    (("isclean", "ishot"), "This is a hot and clean {}."),
    (("isclean", "iscool"), "This is a cool and clean {}."),
    (("ishot",), "This is a hot {}."),
    (("isclean",), "This is a clean {}."),
    (("iscool",), "This is a cold {}."),
    (("toggleable", "istoggled"), "This {} is on."),
    (("toggleable", "not_istoggled"), "This {} is off."),
    (("sliceable", "issliced"), "This is a sliced {}."),
    ((), "There's nothing special about {}."),
)


class Treatment(NamedTuple):
    appliance: str
    gives: str
    removes: str | None


TREATMENTS = {
    "clean": Treatment("sinkbasin", "isclean", None),
    "heat": Treatment("microwave", "ishot", "iscool"),
    "cool": Treatment("fridge", "iscool", "ishot"),
}
BLADES = ("knife", "butterknife")


class Dialect(NamedTuple):
    """The ways in which ALFWorld's releases differ."""

    moves: bool
    """Objects are set down with `move X to Y`, not `put X in/on Y`."""
    names_destination: bool
    """`go to` answers with the receptacle's name, not its location's number."""
    has_help: bool
    cleans_at_sink: bool = True
    """A sink cleans things, as a sink basin does."""

    @property
    def put_form(self) -> str:
        return "move {} to {}" if self.moves else "put {} in/on {}"

    @property
    def put_reply(self) -> str:
        return "You move the {} to the {}." if self.moves else "You put the {} in/on the {}."

    def appliances(self, verb: str) -> list[str]:
        return [TREATMENTS[verb].appliance] + ["sink"] * (verb == "clean" and self.cleans_at_sink)


GRAMMARS = {"move": Dialect(True, True, True), "put": Dialect(False, False, False)}


def command_glosses(put_form: str) -> dict[str, str]:
    """The grammar for the no-list prompt."""
    return {
        "go to <receptacle>": "walk up to it and see what it holds, unless it is closed",
        "open <receptacle>": "open the one in front of you and see inside",
        "close <receptacle>": "shut the one in front of you",
        "take <object> from <receptacle>": "pick something up where you stand; you can carry one thing at a time",
        put_form.format("<object>", "<receptacle>"): "set down what you carry, where you stand",
        "examine <thing>": "look again at the receptacle in front of you, or at what you carry",
        "use <object>": "switch on a lamp where you stand",
        "heat <object> with <receptacle>": "warm what you carry, standing at a microwave",
        "clean <object> with <receptacle>": "wash what you carry, standing at a sinkbasin",
        "cool <object> with <receptacle>": "chill what you carry, standing at a fridge",
        "slice <object> with <object>": "cut something where you stand, with the knife that you carry",
    }


class _Action(NamedTuple):
    parameters: str
    precondition: str
    effect: str
    command: str
    reply: str


_VARIABLE_TYPES = {"a": "agent", "r": "receptacle", "rt": "rtype", "ot": "otype"}
_VARIABLE_TYPES |= dict.fromkeys(["l", "lstart", "lend"], "location") | dict.fromkeys(["o", "o2", "co", "ko"], "object")
_RELATIONS = (
    "atlocation receptacleatlocation objectatlocation inreceptacle inreceptacleobject receptacletype objecttype "
    "cancontain holds"
)
_PROPERTIES = (
    "openable opened checked holdsany pickupable isreceptacleobject cleanable isclean heatable ishot coolable iscool "
    "toggleable ison istoggled sliceable issliced"
)


def _actions(dialect: Dialect) -> dict[str, _Action]:
    here = "(atlocation ?a ?l) (receptacleatlocation ?r ?l)"
    within_reach = f"{here} (or (opened ?r) (not (openable ?r)))"
    in_hand, set_down = ["(holds ?a ?o)", "(holdsany ?a)"], ["(inreceptacle ?o ?r)", "(objectatlocation ?o ?l)"]

    def swap(old: list[str], new: list[str]) -> str:
        return " ".join([*new, *(f"(not {fact})" for fact in old)])

    def one_of(predicate: str, kinds: list[str]) -> str:
        return f"(or {' '.join(f'({predicate} {kind}type)' for kind in kinds)})"

    # The planner drops an action that changes nothing, so those that only report set `checked`.
    actions = {
        "look": _Action("a l", "(atlocation ?a ?l)", "(checked ?l)", "look", "#view#"),
        "inventory": _Action("a", "", "(checked ?a)", "inventory", "#load#"),
        "survey": _Action("a r", f"(exists (?l - location) (and {here}))", "(checked ?r)", "examine {r}", "#contents#"),
        "inspect": _Action("a o", "(holds ?a ?o)", "(checked ?o)", "examine {o}", "#appearance#"),
        "walk": _Action(
            "a lstart lend r",
            "(atlocation ?a ?lstart) (receptacleatlocation ?r ?lend)",
            swap(["(atlocation ?a ?lstart)"], ["(atlocation ?a ?lend)"]),
            f"go to [{{r.name | {_query('receptacleatlocation r lend')}}}]",
            f"You arrive at {{{'r' if dialect.names_destination else 'lend'}.name}}. #contents#",
        ),
        "open": _Action(
            "a l r",
            f"{here} (openable ?r) (not (opened ?r))",
            "(opened ?r) (checked ?r)",
            "open {r}",
            "You open the {r.name}. #contents#",
        ),
        "close": _Action(
            "a l r", f"{here} (openable ?r) (opened ?r)", "(not (opened ?r))", "close {r}", "You close the {r.name}."
        ),
        "take": _Action(
            "a l o r",
            f"{within_reach} (inreceptacle ?o ?r) (pickupable ?o) (not (holdsany ?a))",
            swap(set_down, in_hand),
            "take {o} from {r}",
            "You pick up the {o.name} from the {r.name}.",
        ),
        "put": _Action(
            "a l o r ot rt",
            f"{within_reach} (holds ?a ?o) (objecttype ?o ?ot) (receptacletype ?r ?rt) (cancontain ?rt ?ot)",
            swap(in_hand, set_down),
            dialect.put_form.format("{o}", "{r}"),
            dialect.put_reply.format("{o.name}", "{r.name}"),
        ),
        "use": _Action(
            "a l o r",
            f"{here} (inreceptacle ?o ?r) (toggleable ?o)",
            "(istoggled ?o) (when (not (ison ?o)) (ison ?o)) (when (ison ?o) (not (ison ?o)))",
            "use {o}",
            "#switch#",
        ),
        "slice": _Action(
            "a l co ko",
            "(atlocation ?a ?l) (objectatlocation ?co ?l) (sliceable ?co) (holds ?a ?ko) "
            + one_of("objecttype ?ko", list(BLADES)),
            "(issliced ?co)",
            "slice {co} with {ko}",
            "You sliced the {co.name} with the {ko.name}.",
        ),
    }
    for verb, (_, gives, removes) in TREATMENTS.items():
        actions[verb] = _Action(
            "a l o r",
            f"{here} (holds ?a ?o) ({verb}able ?o) {one_of('receptacletype ?r', dialect.appliances(verb))}",
            swap([f"({removes} ?o)"] if removes else [], [f"({gives} ?o)"]),
            f"{verb} {{o}} with {{r}}",
            f"You {verb} the {{o.name}} using the {{r.name}}.",
        )
    if dialect.has_help:
        actions["help"] = _Action("a", "", "(checked ?a)", "help", f"\n{HELP}")
    return actions


def domain_text(dialect: Dialect) -> str:
    predicates = [f"({name} ?x ?y)" for name in _RELATIONS.split()] + [f"({name} ?x)" for name in _PROPERTIES.split()]
    lines = ["(:requirements :adl)", f"(:types {' '.join(TYPES)})", f"(:predicates {' '.join(predicates)})"]
    for name, action in _actions(dialect).items():
        parameters = " ".join(f"?{variable} - {_VARIABLE_TYPES[variable]}" for variable in action.parameters.split())
        lines.append(
            f"(:action {name} :parameters ({parameters})\n"
            f"  :precondition (and {action.precondition})\n  :effect (and {action.effect}))"
        )
    return "(define (domain alfred)\n" + "\n".join(lines) + ")\n"


def grammar_text(dialect: Dialect, goal: str) -> str:
    phrases = {
        name: [{"condition": condition, "rhs": text} for condition, text in alternatives]
        for name, alternatives in _phrases(goal).items()
    }
    blocks = [
        f'action {name} {{ template :: "{action.command}"; feedback :: "{action.reply}"; }}\n'
        for name, action in _actions(dialect).items()
    ]
    return f'grammar :: """{json.dumps(phrases)}""";\n{"".join(blocks)}'


def _query(*facts: str) -> str:
    """`holds a o` in TextWorld's notation: `holds(a:agent, o:object)`."""
    return " & ".join(
        f"{name}({', '.join(f'{variable}:{_VARIABLE_TYPES[variable]}' for variable in arguments)})"
        for name, *arguments in map(str.split, facts)
    )


def _phrases(goal: str) -> dict[str, list[tuple[str, str]]]:
    """Each phrase is a list of (condition, text); the first whose condition holds is said."""

    def each(variable: str, fact: str) -> str:
        return f"[{{{variable}.indefinite + ' ' + {variable}.name | {_query(fact)}}}]"

    facing, placed = _query("atlocation a l", "receptacleatlocation r l"), _query("receptacleatlocation r l")
    shifted = _query("atlocation a l", "objectatlocation o l", "receptacleatlocation r l", "not_inreceptacle o r")
    held_by_it = each("o", "inreceptacle o r")
    fixed = {
        "intro": f"{BANNER}#view#\n\n#task#",
        "task": GOAL_PREFIX + goal,
        "item": "{o.indefinite} {o.name}",
        "fixture": "{r.indefinite} {r.name or r.id}",
        "list_empty": "nothing",
        "list_separator": ", ",
        "list_last_separator": ", and ",
    }
    return {name: [("", text)] for name, text in fixed.items()} | {
        "view": [
            (facing, f"You are facing the [{{r.name | {facing}}}]. Next to it, you see #strays#."),
            ("", "You are in the middle of a room. Looking quickly around you, you see #furniture#."),
        ],
        "strays": [(shifted, f"[{{#item# | {shifted}}}]"), ("", "nothing")],
        "furniture": [(placed, f"[{{#fixture# | {placed}}}]"), ("", "nothing")],
        "load": [
            (_query("holdsany a"), f"You are carrying: {each('o', 'holds a o')}."),
            ("", "You are not carrying anything."),
        ],
        "contents": [
            (_query("openable r", "opened r"), f"The {{r.name}} is open. In it, you see {held_by_it}."),
            (_query("openable r"), "The {r.name} is closed."),
            ("", f"On the {{r.name}}, you see {held_by_it}."),
        ],
        "appearance": [
            (
                _query("isreceptacleobject o"),
                f"This is a normal {{o.name}}. In it, you see {each('o2', 'inreceptacleobject o2 o')}.",
            ),
            *((_query(*(f"{fact} o" for fact in facts)), text.format("{o.name}")) for facts, text in APPEARANCES),
        ],
        "switch": [
            (_query("toggleable o", "istoggled o"), "You turn on the {o.name}."),
            (_query("toggleable o"), "You turn off the {o.name}."),
            ("", "You don't see any switch on the {o.name}."),
        ],
    }
