"""The game-file reader, on any generated game, in any layout, and with any damage."""

import re
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from wmaudit.envs.alfworld import generator
from wmaudit.envs.alfworld.engine import HouseholdGame
from wmaudit.envs.alfworld.pddl import UnrecognisedError
from wmaudit.envs.alfworld.rules import GRAMMARS
from wmaudit.envs.alfworld.world import read_world

games = st.builds(generator.generate, st.integers(0, 99), st.sampled_from(generator.SPLITS), st.integers(0, 9999))
dialects = st.sampled_from(list(GRAMMARS.values()))


def trace(world):
    game, rng = HouseholdGame(world), Random(0)
    return [game.goal, game.state, *(game.step(rng.choice(game.state.actions)) for _ in range(25))]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(games, dialects, st.sampled_from([str.lower, str.upper]), st.sampled_from(["\n", "\r\n", "\t ", " ; (note\n"]))
def test_a_written_game_reads_back_whatever_its_case_spacing_and_comments(game, dialect, case, separator):
    file = game.file(dialect)
    file["pddl_problem"] = re.sub(r"\s+", separator, case(file["pddl_problem"]))
    assert trace(read_world(file)) == trace(game.world(dialect))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    games,
    dialects,
    st.sampled_from(["pddl_problem", "pddl_problem", "pddl_domain", "grammar"]),
    st.floats(0, 1),
    st.integers(0, 60),
    st.text('() ?-;"#{}\nab1', max_size=3),
)
def test_a_damaged_game_is_refused_or_playable_and_never_crashes(game, dialect, field, place, length, inserted):
    file = game.file(dialect)
    start = int(place * len(file[field]))
    file[field] = file[field][:start] + inserted + file[field][start + length :]
    try:
        world = read_world(file)
    except UnrecognisedError as error:
        assert str(error)
    else:
        assert all(state.observation for state in trace(world)[1:])
