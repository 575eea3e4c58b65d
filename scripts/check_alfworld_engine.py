"""Hold our ALFWorld engine to the official one, step for step: python scripts/check_alfworld_engine.py DATA_DIR...

Each game is won, then toured through the corners of the rules that random play misses, then played at random.
Generated games in both grammars are always included. The official engine's replies are kept under --traces, so a
repeat takes seconds.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import permutations
from pathlib import Path
from random import Random
from typing import Any

from wmaudit.envs.alfworld.engine import HouseholdGame
from wmaudit.envs.alfworld.environment import ALFWorld
from wmaudit.envs.alfworld.explorer import Explorer
from wmaudit.envs.alfworld.goals import TASK_TYPES
from wmaudit.envs.alfworld.official import OfficialGame
from wmaudit.envs.alfworld.rules import GRAMMARS, TREATMENTS
from wmaudit.envs.alfworld.world import World, read_world
from wmaudit.envs.contract import Game
from wmaudit.progress import progress
from wmaudit.seeding import fingerprint
from wmaudit.store.files import write_text

QUIRKS = (
    "padded command",
    "look before moving",
    "help",
    "nested objects",
    "shared location",
    "next to it",
    "listed twice",
    "lamp used twice",
    "slice",
    "win undone",
)


class Tour:
    """Commands for one game, planned on our engine with full knowledge, and the quirks that they met."""

    def __init__(self, world: World, rng: Random, steps: int) -> None:
        self.commands: list[str] = []
        self.quirks: set[str] = set()
        self._world, self._rng, self._game = world, rng, HouseholdGame(world)
        player = Explorer(self._game, rng, noise=0.1)
        self._send("look", quirk="look before moving")
        self._send("help", quirk="help")
        while not self._game.state.done and len(self.commands) < steps:
            self._send(player(self._game.state))
        self._undo_win()
        for errand in (self._containers, self._neighbours, self._doubles, self._lamps, self._cookery):
            self._free_hands()
            errand()
        wanderer = Explorer(HouseholdGame(world), rng, noise=0.7)
        while len(self.commands) < steps:
            if rng.random() < 0.1:
                self._misspell()
            self._send(wanderer(self._game.state))

    def _send(self, command: str, quirk: str = "", shows: str = "") -> bool:
        self.commands.append(command)
        state = self._game.step(command)
        if quirk and not state.failed and shows in state.observation:
            self.quirks.add(quirk)
        return not state.failed

    def _offered(self, *verbs: str) -> list[str]:
        return [action for action in self._game.state.actions or [] if action.startswith(verbs)]

    def _visit(self, receptacle: str) -> None:
        for command in (f"go to {receptacle}", f"open {receptacle}"):
            if command in self._offered("go", "open"):
                self._send(command)

    def _fetch(self, things: frozenset[str]) -> str | None:
        for receptacle in self._world.receptacles:
            for thing in self._world.ordered(things & self._world.contents[receptacle]):
                if any(thing in accepted for accepted in self._world.accepts.values()):
                    self._visit(receptacle)
                    return thing if self._send(f"take {thing} from {receptacle}") else None
        return None

    def _free_hands(self) -> None:
        self._send("inventory")
        held = self._game.state.observation.removeprefix("You are carrying: a ").rstrip(".")
        if fitting := [r for r in self._world.receptacles if held in self._world.accepts[r]]:
            self._visit(receptacle := self._rng.choice(fitting))
            self._send(self._world.dialect.put_form.format(held, receptacle))

    def _undo_win(self) -> None:
        for command in [c for c in self._offered("take") if self._world.goal.item in c] + self._offered("go")[:1]:
            if self._game.state.success and self._send(command) and not self._game.state.success:
                self.quirks.add("win undone")

    def _containers(self) -> None:
        if container := self._fetch(frozenset(self._world.nested)):
            self._send(f"examine {container}", quirk="nested objects", shows="you see a ")

    def _neighbours(self) -> None:
        world = self._world
        for first, second in permutations(world.receptacles, 2):
            movable = world.contents[first] & world.accepts[second] & world.fixed["pickupable"]
            if world.location[first] == world.location[second] and movable:
                self._visit(first)
                self._send(f"go to {second}")
                self._visit(second)
                self._send(f"take {min(movable)} from {first}")
                self._send(world.dialect.put_form.format(min(movable), second), quirk="shared location")
                self._send("look", quirk="next to it", shows=min(movable))
                return

    def _doubles(self) -> None:
        world = self._world
        for first, second in permutations(world.receptacles, 2):
            if both := world.contents[first] & world.contents[second] & world.accepts[first]:
                self._visit(first)
                if self._send(f"take {min(both)} from {first}"):
                    self._visit(second)
                    self._send(f"examine {second}", quirk="listed twice", shows=min(both))
                    self._send(world.dialect.put_form.format(min(both), second))
                    self._send("look")
                return

    def _lamps(self) -> None:
        for receptacle in self._world.receptacles:
            if lamps := self._world.contents[receptacle] & self._world.fixed["toggleable"]:
                self._visit(receptacle)
                self._send(f"use {min(lamps)}")
                self._send(f"use {min(lamps)}", quirk="lamp used twice")
                return

    def _cookery(self) -> None:
        world = self._world
        foods = sorted(world.fixed["sliceable"] & frozenset().union(*world.contents.values()))
        if not foods or not (blade := self._fetch(world.blades)):
            return
        food = self._rng.choice(foods)
        self._send(f"go to {next(r for r in world.receptacles if food in world.contents[r])}")
        self._send(f"slice {food} with {blade}", quirk="slice")
        self._free_hands()
        self._fetch(frozenset([food]))
        self._send(f"examine {food}")
        for verb in self._rng.sample(list(TREATMENTS), 3):
            self._send(f"go to {TREATMENTS[verb].appliance} 1")
            self._send(f"{verb} {food} with {TREATMENTS[verb].appliance} 1")
            self._send(f"examine {food}")

    def _misspell(self) -> None:
        command = self._rng.choice(self._offered(""))
        self._send(self._rng.choice([command.upper(), f"{command}.", command.replace(" ", "  "), ""]))
        self._send(f" \t{self._rng.choice(self._offered('look', 'examine'))}\n", quirk="padded command")


def trace(game: Game, commands: list[str]) -> list[dict[str, Any]]:
    with game:
        opening = {"goal": game.goal, "commands": dict(game.commands), **asdict(game.state)}
        return [opening, *({"command": command, **asdict(game.step(command))} for command in commands)]


def sample(data_dirs: list[Path], per_type: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The source, id and file of each game; sources and task types take turns."""
    sources = {str(folder): (ALFWorld(data_dir=folder), ["valid_seen", "valid_unseen"]) for folder in data_dirs}
    sources |= {f"generated, {name}": (ALFWorld(generator_grammar=name), ["generated_test"]) for name in GRAMMARS}  # type: ignore[arg-type]
    for turn in range(per_type):
        for task_type in TASK_TYPES:
            for position, (source, (env, splits)) in enumerate(sources.items()):
                task_ids = [t for split in splits for t in env.tasks(split) if env.info(t).task_type == task_type]
                Random(position).shuffle(task_ids)
                if turn < (len(task_ids) if position < len(data_dirs) else 1):
                    yield source, task_ids[turn], env.game_file(task_ids[turn])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dirs", nargs="*", type=Path, help="folders of official games, one per grammar")
    parser.add_argument("--games", type=int, default=5, help="per folder and task type")
    parser.add_argument("--steps", type=int, default=280, help="per game, at least")
    parser.add_argument("--traces", type=Path, default=Path("runs/alfworld-traces"))
    options = parser.parse_args()

    games = list(sample(options.data_dirs, options.games))
    steps, quirks = Counter[str](), Counter(dict.fromkeys(QUIRKS, 0))
    with progress("games", len(games)) as advance:
        for source, task_id, file in games:
            world = read_world(file)
            tour = Tour(world, Random(task_id), options.steps)
            path = options.traces / f"{fingerprint(file, options.steps)}.json"
            if not path.exists():
                write_text(path, json.dumps(trace(OfficialGame(file), tour.commands)))
            official = json.loads(path.read_bytes())
            commands = [step["command"] for step in official[1:]]
            for number, (ours, theirs) in enumerate(zip(trace(HouseholdGame(world), commands), official, strict=True)):
                if ours != theirs:
                    sys.exit(f"{source}: {task_id} differs at step {number}\nours:     {ours}\nofficial: {theirs}")
            steps[source] += len(commands)
            quirks.update(tour.quirks if commands == tour.commands else ())
            advance(1)
    print(json.dumps({"games": len(games), "steps_in_agreement": steps, "games_with_quirk": quirks}, indent=1))


if __name__ == "__main__":
    main()
