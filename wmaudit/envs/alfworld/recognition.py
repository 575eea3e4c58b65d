"""Decide whether a game's rules are ones that the engine implements.

Both the game's rules and ours are reduced to what they do: names of actions and phrases, order, layout, comments,
costs and unused phrases are dropped. Any other difference, down to a word of output, is refused.
"""

import json
import re
from functools import cache, lru_cache
from itertools import product
from typing import Any

from wmaudit.envs.alfworld import pddl
from wmaudit.envs.alfworld.pddl import UnrecognisedError
from wmaudit.envs.alfworld.rules import GOAL_PREFIX, Dialect, domain_text, grammar_text

MAX_PHRASE_EXPANSIONS = 10_000

_GOAL = re.compile(re.escape(GOAL_PREFIX) + r'([^"\\;|<>\[\]#{}]*)"')
_PHRASES = r'grammar\s*::\s*"""(?P<phrases>.*?)"""\s*;'
_TOKEN = re.compile(
    rf'{_PHRASES}|(?P<field>template|feedback)\s*::\s*"(?P<text>[^"]*)"\s*;'
    r"|action\s+(?P<action>[\w/-]+)\s*\{|\}|#[^\n]*|(?P<other>\S+)",
    re.DOTALL,
)

Rule = tuple[Any, ...]
"""A command or a fixed phrase, followed by all that defines it."""


def recognise(domain: str, grammar: str) -> tuple[Dialect, str]:
    """The game's dialect and its goal sentence."""
    if not (goal := _GOAL.search(grammar)):
        raise UnrecognisedError("its grammar states no task in plain words")
    return _dialect(domain, grammar[: goal.start(1)] + grammar[goal.end(1) :]), goal[1]


@lru_cache(maxsize=32)
def _dialect(domain: str, grammar: str) -> Dialect:
    try:
        rules = _rules(domain, grammar)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise UnrecognisedError(f"its rules cannot be read ({type(error).__name__}: {error})") from error
    differences = []
    for flags in product([True, False], repeat=len(Dialect._fields)):
        if not (difference := rules ^ _known_rules(Dialect(*flags))):
            return Dialect(*flags)
        differences.append(difference)
    changed = min(rule[0] for rule in min(differences, key=len))
    raise UnrecognisedError(f"its rule or text for {changed!r} is not ALFWorld's")


@cache
def _known_rules(dialect: Dialect) -> frozenset[Rule]:
    return _rules(domain_text(dialect), grammar_text(dialect, goal=""))


def _rules(domain: str, grammar: str) -> frozenset[Rule]:
    actions, phrases = _read_grammar(grammar)
    expansions = iter(range(MAX_PHRASE_EXPANSIONS))

    def expand(text: str) -> tuple[Any, ...]:
        """Literal text and choices in turn; a phrase that offers no choice is written in place."""
        if next(expansions, None) is None:
            raise UnrecognisedError("its phrases nest without end")
        first, *rest = re.split(r"#([^#]+)#", text)
        parts: list[Any] = [first]
        for name, literal in zip(rest[::2], rest[1::2], strict=True):
            choice = tuple(("".join(way.get("condition", "").split()), expand(way["rhs"])) for way in phrases[name])
            head, *tail = ("", choice, "") if choice[0][0] else choice[0][1]
            parts[-1] += head
            parts += tail
            parts[-1] += literal
        return tuple(parts)

    rules: list[Rule] = [
        (name, expand(f"#{name}#")) for name in ("intro", "list_empty", "list_separator", "list_last_separator")
    ]
    for section in pddl.parse(domain)[0][2:]:
        match section:
            case [":action", name, ":parameters", parameters, ":precondition", precondition, ":effect", effect]:
                command, reply = actions[name]["template"], expand(actions[name]["feedback"])
                logic = frozenset(pddl.variables(parameters)), pddl.formula(precondition), pddl.formula(effect)
                rules.append((command, reply, *logic))
            case [":types", *types]:
                rules.append((":types", frozenset(types)))
            case [kind, *_] if kind not in (":requirements", ":predicates", ":functions"):
                rules.append((str(kind),))
    return frozenset(rules)


def _read_grammar(grammar: str) -> tuple[dict[str, dict[str, str]], dict[str, list[dict[str, str]]]]:
    """Each action's template and feedback, and each phrase's alternatives."""
    actions: dict[str, dict[str, str]] = {}
    phrases: dict[str, list[dict[str, str]]] = {}
    fields: dict[str, str] = {}
    for token in _TOKEN.finditer(grammar):
        if token["other"]:
            raise UnrecognisedError(f"its grammar has an unknown part, {token['other'][:40]!r}")
        if token["action"]:
            fields = actions[token["action"].lower()] = {}
        elif token["field"]:
            fields[token["field"]] = token["text"]
        elif token["phrases"]:
            phrases |= json.loads(token["phrases"])
    return actions, phrases
