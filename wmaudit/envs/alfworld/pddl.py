"""Just enough PDDL to tell whether two formulas say the same thing in different layouts."""

import re
from collections.abc import Iterator
from typing import Any

TYPES = ("agent", "location", "receptacle", "object", "rtype", "otype")

Tree = list[Any]
Formula = frozenset[tuple[Any, ...]]


class UnrecognisedError(Exception):
    """A game uses something that the engine was not written for. The message names it."""


def plain(text: str) -> str:
    """PDDL ignores case and comments."""
    return re.sub(r";.*", "", text.lower())


def parse(text: str) -> Tree:
    """The expressions in `text`, as nested lists."""
    stack: list[Tree] = [[]]
    for token in re.findall(r"[()]|[^\s()]+", plain(text)):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token
            if not stack:
                break
            stack[-1].append(item)
    if len(stack) != 1:
        raise UnrecognisedError("its PDDL has unbalanced brackets")
    return stack[0]


def variables(tree: Tree) -> list[tuple[str, str]]:
    """The (name, type) pairs of a declaration such as `?x ?y - object`."""
    pairs, kind = [], "object"
    for token in reversed(tree):
        if token.startswith("?"):
            pairs.append((token, kind))
        elif token != "-":
            kind = token
    return pairs


def formula(tree: Tree) -> Formula:
    """A condition or effect as a set of clauses, free of order, nesting and action costs."""
    clauses = list(_clauses(tree))
    # Hoisting quantifiers is sound only while their variables differ. There is one agent, so its variable may repeat.
    bound = [clause[1] for clause in clauses if clause[0] == "exists" and clause[2] != "agent"]
    if len(set(bound)) < len(bound):
        raise UnrecognisedError("a condition binds one variable twice")
    return frozenset(clauses)


def _clauses(tree: Tree) -> Iterator[tuple[Any, ...]]:
    match tree:
        case [] | ["increase", ["total-cost"], _]:
            return
        case ["and", *parts]:
            for part in parts:
                yield from _clauses(part)
        case ["exists", declared, body]:
            yield from (("exists", *variable) for variable in variables(declared))
            yield from _clauses(body)
        case ["or", *parts]:
            options = frozenset(option for option in map(formula, parts) if not _impossible(option))
            yield from next(iter(options)) if len(options) == 1 else [("or", options)]
        case _:
            yield tuple(part if isinstance(part, str) else formula(part) for part in tree)


def _impossible(option: Formula) -> bool:
    # ALFWorld's rule for examining an object that is not held asks for a "location,", comma included. None exists.
    return any(clause[0] == "exists" and clause[2] not in TYPES for clause in option)
