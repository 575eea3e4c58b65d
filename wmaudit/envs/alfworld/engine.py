"""ALFWorld's rules in plain Python. Text, admissible commands and wins are the official engine's, quirks included."""

from collections.abc import Iterable
from typing import Any

from wmaudit.envs.alfworld.goals import LOOK, PLACE_TWO
from wmaudit.envs.alfworld.rules import APPEARANCES, HELP, REFUSAL, TREATMENTS, command_glosses
from wmaudit.envs.alfworld.world import NONE, World
from wmaudit.envs.contract import Game, State

Move = tuple[Any, ...]
"""A method that carries out a command and returns the reply, followed by its arguments."""


class HouseholdGame(Game):
    def __init__(self, world: World) -> None:
        self.goal = world.sentence
        self.commands = command_glosses(world.dialect.put_form)
        self._world = world
        self._location = world.start
        self._held: str | None = None
        # The sets are the world's own, and frozen: a change replaces one.
        self._contents = dict(world.contents)
        self._objects_at = dict(world.objects_at)
        self._is = world.fixed | world.changing
        self._taken: set[tuple[str, str]] = set()
        self._anywhere: dict[str, Move] = {f"go to {r}": (HouseholdGame._go, r) for r in world.receptacles}
        self._anywhere |= {"inventory": (HouseholdGame._inventory,), "look": (HouseholdGame._look,)}
        if world.dialect.has_help:
            self._anywhere["help"] = (lambda _: HELP,)
        self._settle(self._look(world.receptacles))

    def step(self, action: str) -> State:
        if move := self._moves.get(action.strip()):
            return self._settle(move[0](self, *move[1:]))
        return self._settle(REFUSAL, failed=True)

    def _settle(self, observation: str, failed: bool = False) -> State:
        if not failed:
            self._moves = self._admissible()
        won = self._won()
        self.state = State(observation, sorted(self._moves), won, won, float(won), failed)
        return self.state

    def _here(self) -> Iterable[str]:
        return self._world.receptacles_at.get(self._location, ())

    def _admissible(self) -> dict[str, Move]:
        world, held, is_, moves = self._world, self._held, self._is, self._anywhere.copy()
        for receptacle in self._here():
            del moves[f"go to {receptacle}"]
            moves[f"examine {receptacle}"] = HouseholdGame._describe, receptacle
            inside, closed = self._contents[receptacle], False
            if receptacle in is_["openable"]:
                if closed := receptacle not in is_["opened"]:
                    moves[f"open {receptacle}"] = HouseholdGame._open, receptacle
                else:
                    moves[f"close {receptacle}"] = HouseholdGame._close, receptacle
            for lamp in inside & is_["toggleable"]:
                moves[f"use {lamp}"] = HouseholdGame._use, lamp
            if held:
                if not closed and held in world.accepts[receptacle]:
                    moves[world.dialect.put_form.format(held, receptacle)] = HouseholdGame._put, held, receptacle
                if (verb := world.treatment.get(receptacle)) and held in is_[f"{verb}able"]:
                    moves[f"{verb} {held} with {receptacle}"] = HouseholdGame._treat, verb, held, receptacle
            elif not closed:
                for thing in inside & is_["pickupable"]:
                    moves[f"take {thing} from {receptacle}"] = HouseholdGame._take, thing, receptacle
        if held:
            moves[f"examine {held}"] = HouseholdGame._examine, held
            if held in world.blades:
                # Slicing goes by location alone, so it reaches into closed receptacles.
                for food in self._objects_at.get(self._location, NONE) & is_["sliceable"]:
                    moves[f"slice {food} with {held}"] = HouseholdGame._slice, food, held
        return moves

    def _won(self) -> bool:
        world, goal = self._world, self._world.goal
        if goal.task_type == LOOK:
            lit = world.targets & self._is["istoggled"]
            return self._held in world.wanted and any(lit & self._contents[r] for r in self._here())
        ready = world.wanted & self._is[TREATMENTS[goal.verb].gives] if goal.verb else world.wanted
        needed = 2 if goal.task_type == PLACE_TWO else 1
        return len(ready) >= needed and any(len(ready & self._contents.get(r, NONE)) >= needed for r in world.targets)

    def _some(self, things: Iterable[str]) -> str:
        return _listed([f"a {thing}" for thing in self._world.ordered(things)])

    def _look(self, from_the_middle: Iterable[str] = ()) -> str:
        if not (here := list(self._here())):
            return (
                f"You are in the middle of a room. Looking quickly around you, you see {self._some(from_the_middle)}."
            )
        # An object counts as "next to" each receptacle here that it was taken from and has not been returned to.
        nearby = self._objects_at.get(self._location, NONE)
        strays = [thing for thing, receptacle in self._taken if thing in nearby and receptacle in here]
        return f"You are facing the {_listed(here)}. Next to it, you see {self._some(strays)}."

    def _inventory(self) -> str:
        return f"You are carrying: a {self._held}." if self._held else "You are not carrying anything."

    def _describe(self, receptacle: str) -> str:
        if receptacle not in self._is["openable"]:
            return f"On the {receptacle}, you see {self._some(self._contents[receptacle])}."
        if receptacle in self._is["opened"]:
            return f"The {receptacle} is open. In it, you see {self._some(self._contents[receptacle])}."
        return f"The {receptacle} is closed."

    def _examine(self, thing: str) -> str:
        if thing in self._is["isreceptacleobject"]:
            inside = self._world.nested.get(thing, NONE) - {thing}
            return f"This is a normal {thing}. In it, you see {self._some(inside)}."
        true = {fact for fact, things in self._is.items() if thing in things}
        return next(text for facts, text in APPEARANCES if true.issuperset(facts)).format(thing)

    def _go(self, receptacle: str) -> str:
        self._location = self._world.location[receptacle]
        place = receptacle if self._world.dialect.names_destination else self._location
        return f"You arrive at {place}. {self._describe(receptacle)}"

    def _open(self, receptacle: str) -> str:
        self._is["opened"] |= {receptacle}
        return f"You open the {receptacle}. {self._describe(receptacle)}"

    def _close(self, receptacle: str) -> str:
        self._is["opened"] -= {receptacle}
        return f"You close the {receptacle}."

    def _take(self, thing: str, receptacle: str) -> str:
        self._held = thing
        self._contents[receptacle] -= {thing}
        self._objects_at[self._location] = self._objects_at.get(self._location, NONE) - {thing}
        self._taken.add((thing, receptacle))
        return f"You pick up the {thing} from the {receptacle}."

    def _put(self, thing: str, receptacle: str) -> str:
        self._held = None
        self._contents[receptacle] |= {thing}
        self._objects_at[self._location] = self._objects_at.get(self._location, NONE) | {thing}
        self._taken.discard((thing, receptacle))
        return self._world.dialect.put_reply.format(thing, receptacle)

    def _treat(self, verb: str, thing: str, appliance: str) -> str:
        _, gives, removes = TREATMENTS[verb]
        self._is[gives] |= {thing}
        if removes:
            self._is[removes] -= {thing}
        return f"You {verb} the {thing} using the {appliance}."

    def _use(self, lamp: str) -> str:
        self._is["istoggled"] |= {lamp}
        return f"You turn on the {lamp}."

    def _slice(self, food: str, blade: str) -> str:
        self._is["issliced"] |= {food}
        return f"You sliced the {food} with the {blade}."


def _listed(items: list[str]) -> str:
    if len(items) < 2:
        return items[0] if items else "nothing"
    return f"{', '.join(items[:-1])}, and {items[-1]}"
