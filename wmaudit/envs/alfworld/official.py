"""ALFWorld's own engine behind the contract: slow, but it plays any rules."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from wmaudit.envs.alfworld.rules import BANNER, GOAL_PREFIX, GRAMMARS, command_glosses
from wmaudit.envs.contract import Game, State
from wmaudit.errors import InfrastructureError, import_extra

# Each engine maps its own copy of the planner and never unmaps it, so finished games hand theirs on.
_idle: list[Any] = []
_lock = threading.Lock()


class OfficialGame(Game):
    def __init__(self, game: Mapping[str, Any]) -> None:
        with _lock:
            self._engine = _idle.pop() if _idle else _new_engine()
        with _driving():
            self._engine.load(dict(game))
            opening = self._engine.reset()
        room, _, self.goal = opening.feedback.removeprefix(BANNER).partition(f"\n\n{GOAL_PREFIX}")
        moves = "move {o} to {r}" in opening["command_templates"]
        self.commands = command_glosses(GRAMMARS["move" if moves else "put"].put_form)
        self.state = _state(opening, room, failed=False)

    def step(self, action: str) -> State:
        with _driving():
            reply, _, _ = self._engine.step(action)
        self.state = _state(reply, reply.feedback, failed=reply["_last_action"] is None)
        return self.state

    def close(self) -> None:
        if self._engine is not None:
            _idle.append(self._engine)
            self._engine = None


def _state(reply: Any, observation: str, failed: bool) -> State:
    won = bool(reply["won"])
    return State(observation, list(reply["admissible_commands"]), won, won, float(won), failed)


def _new_engine() -> Any:
    # Importing alfworld sets this variable, to a folder that may be empty.
    was_set = "ALFWORLD_DATA" in os.environ
    demangler = import_extra("alfworld.agents.environment.alfred_tw_env", "alfworld").AlfredDemangler
    if not was_set:
        os.environ.pop("ALFWORLD_DATA", None)
    infos = import_extra("textworld", "alfworld").EnvInfos(won=True, admissible_commands=True)
    return demangler(import_extra("textworld.envs.pddl.pddl", "alfworld").PddlEnv(infos))


@contextmanager
def _driving() -> Iterator[None]:
    """The engine is not thread-safe, overwrites `sys.argv`, and may exit on a game that it cannot read."""
    with _lock:
        arguments = sys.argv
        try:
            yield
        except (Exception, SystemExit) as error:
            raise InfrastructureError(f"ALFWorld's official engine failed: {error!r}") from error
        finally:
            sys.argv = arguments
