import pytest

from tests.released import wmaudit
from tests.tiny import save_tiny_vlm
from tests.visual.gallery import run_and_restore, scripted_server
from wmaudit.store.run import Run

RECIPE = """
conditions = ["base", "coin"]
seeds = [0]
environment = {{ name = "tests.visual.gallery:Gallery" }}
model = {{ name = "{model}" }}
data = {{ collector = "teacher", rows = 100 }}
verdicts = {{ primary = {{ a = "coin", b = "base" }}, paper = "visualwebarena" }}

[train]
learning_rate = 1e-3
prompts_per_step = 2
group_size = 4
max_steps = 1
max_response_tokens = 8
generation = "local"

[evaluate]
rollouts = 2
max_steps = 4
sampling = {{ max_tokens = 8 }}
"""


@pytest.fixture(scope="session")
def recipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visual")
    save_tiny_vlm(folder / "model")
    (folder / "gallery.toml").write_text(RECIPE.format(model=folder / "model"))
    return folder / "gallery.toml"


@pytest.fixture(scope="session")
def audited(recipe):
    """The teacher and BASE are scripts behind servers, and BASE wins in the shop. COIN is the tiny model, trained."""
    with (
        scripted_server(lambda _, step: ["click [1]", "click [9]", "click [2]", "stop []"][step]) as teacher,
        scripted_server(lambda text, step: "stop []" if step else f"click [{3 if 'shop/' in text else 1}]") as base,
    ):
        servers = f"--set=data.serving.server={teacher.url}", f"--set=serving.server={base.url}"
        run_and_restore(recipe, recipe.with_name("run"), *servers)
    assert {body["model"] for body in teacher.bodies} == {"teacher"}
    return Run(recipe.with_name("run"))


@pytest.fixture(scope="session")
def release(audited):
    wmaudit("publish", audited.path, "--to", audited.path.with_name("release"))
    return audited.path.with_name("release") / "wmaudit"
