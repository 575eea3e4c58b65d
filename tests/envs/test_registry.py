import sys

import pytest

from wmaudit import UserError, load_env
from wmaudit.plugins import load_object

MODULE = """
from wmaudit import Environment

class Unfinished(Environment):
    def tasks(self, split): ...

class Maze(Unfinished):
    def __init__(self, size, walls=0):
        self.size, self.walls = size, walls

    def start(self, task_id): ...
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "my_mazes.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    sys.modules.pop("my_mazes", None)


def test_a_class_in_the_working_directory_gets_its_options():
    env = load_env("my_mazes:Maze", size=3)
    assert (env.size, env.walls) == (3, 0)


def test_an_installed_environment_is_found_by_its_entry_point(tmp_path, monkeypatch):
    metadata = tmp_path / "my_mazes-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-mazes\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[wmaudit.environments]\nmaze = my_mazes:Maze\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_env("maze", size=5).size == 5
    with pytest.raises(UserError, match="did you mean 'maze'"):
        load_env("mazes")


def test_a_file_in_the_working_directory_does_not_replace_an_installed_module(tmp_path, monkeypatch):
    (tmp_path / "colorsys.py").write_text("rgb_to_hls = None")
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    assert load_object("colorsys:rgb_to_hls")(0, 0, 0) == (0, 0, 0)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ALFWorld", {}, "did you mean 'alfworld'"),
        ("alfworld", {"datadir": "x"}, "did you mean 'data_dir'"),
        ("alfworld", {"engine": "fast"}, "engine cannot be 'fast'.*'own' or 'official'"),
        ("alfworld", {"generated_test_games": 0}, "generated_test_games cannot be 0"),
        ("my_mazes:Maze", {}, "missing a required argument: 'size'"),
        ("my_mazes:maze", {}, "did you mean 'Maze'"),
        ("my_maze:Maze", {}, "no module 'my_maze'"),
        ("my_mazes.py:Maze", {}, "not of the form module:name"),
        ("envs/my_mazes:Maze", {}, "not of the form module:name"),
        ("my_mazes:Unfinished", {}, "define start"),
        ("json:loads", {}, "not an environment"),
    ],
)
def test_a_mistake_names_its_fix(name, options, message):
    with pytest.raises(UserError, match=message):
        load_env(name, **options)
