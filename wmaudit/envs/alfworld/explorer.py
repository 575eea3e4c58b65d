"""A scripted player that knows what a reader of its transcript would: the goal, the replies, and its own commands.

The admissible commands tell it only whether it has arrived, whether a door is shut, and what fits where.
"""

import re
from random import Random

from wmaudit.envs.alfworld.goals import LOOK, PLACE_TWO, goal_from_sentence
from wmaudit.envs.alfworld.household import PLACES
from wmaudit.envs.alfworld.rules import TREATMENTS
from wmaudit.envs.contract import Game, State
from wmaudit.errors import UserError

_THING = re.compile(r"\w+ \d+")


def _kind(thing: str) -> str:
    return thing.partition(" ")[0]


class Explorer:
    """Call it with each state of one game, from the first."""

    def __init__(self, game: Game, rng: Random, noise: float) -> None:
        if not (goal := goal_from_sentence(game.goal)):
            raise UserError(f"the scripted explorer cannot read the goal {game.goal!r}; collect with a model instead")
        self._goal, self._rng, self._noise = goal, rng, noise
        self._put = next(re.sub(r"<\w+>", "{}", form) for form in game.commands if form.startswith(("put", "move")))
        self._receptacles: list[str] = _THING.findall(game.state.observation)
        rng.shuffle(self._receptacles)
        self._destinations = self._of_kind(goal.target)
        rng.shuffle(self._destinations)
        self._seen: dict[str, list[str]] = {}
        self._searched: set[str] = set()
        self._treated: set[str] = set()
        self._refused: set[tuple[str, str]] = set()
        self._at = self._held = self._command = ""
        self._actions: list[str] = []

    def __call__(self, state: State) -> str:
        if self._command and not state.failed:
            self._remember(state.observation)
        self._actions = state.actions or []
        draw = self._rng.random()
        if draw < self._noise / 2:
            self._command = self._blunder()
        else:
            self._command = (draw >= self._noise and self._plan()) or self._wander()
        return self._command

    def _of_kind(self, kind: str) -> list[str]:
        return [receptacle for receptacle in self._receptacles if _kind(receptacle) == kind]

    def _remember(self, observation: str) -> None:
        verb, things = _kind(self._command), _THING.findall(self._command)
        if verb in ("go", "open", "examine") and things[0] in self._receptacles:
            self._at = things[0]
            if "you see" in observation:
                self._searched.add(self._at)
                self._seen[self._at] = _THING.findall(observation.partition("you see")[2])
        elif verb == "take":
            self._held = things[0]
            self._seen[things[1]] = [thing for thing in self._seen.get(things[1], []) if thing != self._held]
        elif verb in ("put", "move"):
            self._held = ""
            self._seen.setdefault(things[1], []).append(things[0])
        elif verb == self._goal.verb:
            self._treated.add(things[0])
        elif {verb, self._goal.verb} == {"heat", "cool"}:
            self._treated.discard(things[0])

    def _plan(self) -> str | None:
        """The next command toward the goal, if any is left to try."""
        goal, held = self._goal, self._held
        if not held:
            return self._find(goal.item, "take {} from {}")
        if _kind(held) != goal.item:
            return self._set_down(sorted(self._likeliest_first(_kind(held)), key=lambda r: r != self._at))
        if goal.task_type == LOOK:
            return self._find(goal.target, "use {}")
        if goal.verb and held not in self._treated:
            for appliance in self._of_kind(TREATMENTS[goal.verb].appliance):
                return self._approach(appliance) or f"{goal.verb} {held} with {appliance}"
        return self._set_down(self._destinations)

    def _find(self, kind: str, form: str) -> str | None:
        """Act on a thing of this kind where one was seen, or else search on."""
        delivered = self._destinations[:1] if self._goal.task_type == PLACE_TWO else []
        for receptacle in (self._at, *self._seen):
            if receptacle not in delivered:
                for thing in self._seen.get(receptacle, ()):
                    if _kind(thing) == kind:
                        return self._reach(receptacle) or form.format(thing, receptacle)
        unsearched = [r for r in self._likeliest_first(kind) if r not in self._searched]
        if self._at in unsearched and _kind(self._at) in PLACES.get(kind, ()):
            unsearched = [self._at]
        return self._reach(unsearched[0]) or f"examine {unsearched[0]}" if unsearched else None

    def _likeliest_first(self, kind: str) -> list[str]:
        likely = PLACES.get(kind, ())
        return sorted(self._receptacles, key=lambda receptacle: _kind(receptacle) not in likely)

    def _set_down(self, receptacles: list[str]) -> str | None:
        for receptacle in receptacles:
            if (self._held, receptacle) not in self._refused:
                command = self._reach(receptacle) or self._put.format(self._held, receptacle)
                if command in self._actions:
                    return command
                self._refused.add((self._held, receptacle))
        return None

    def _approach(self, receptacle: str) -> str | None:
        return command if (command := f"go to {receptacle}") in self._actions else None

    def _reach(self, receptacle: str) -> str | None:
        return command if (command := f"open {receptacle}") in self._actions else self._approach(receptacle)

    def _wander(self) -> str:
        """An admissible command. The verb is drawn first, or nearly all would be `go to`."""
        by_verb: dict[str, list[str]] = {}
        for action in self._actions:
            verb, _, rest = action.partition(" ")
            # Official rooms hold things that fit nowhere. Taking one loses the game, so leave what is unfamiliar.
            if verb != "help" and (verb != "take" or _kind(rest) in PLACES):
                by_verb.setdefault(verb, []).append(action)
        return self._rng.choice(self._rng.choice(list(by_verb.values())))

    def _blunder(self) -> str:
        """A well-formed command that will be refused, mostly a near miss: about things at hand, or seen earlier."""
        rng, verb = self._rng, self._goal.verb or self._rng.choice(list(TREATMENTS))
        take, put = "take {} from {}", self._put
        forms = [take, take, take, put, put, "open {1}", "close {1}", "go to {1}", f"{verb} {{}} with {{}}", "use {}"]
        while True:
            receptacle = self._at if self._at and rng.random() < 0.6 else rng.choice(self._receptacles)
            things = [f"{self._goal.item} {rng.randint(1, 2)}", *self._seen.get(receptacle, ())]
            thing = self._held if self._held and rng.random() < 0.5 else rng.choice(things)
            if (command := rng.choice(forms).format(thing, receptacle)) not in self._actions:
                return command
