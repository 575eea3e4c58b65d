import pytest

from tests.released import RECIPE, tiny_release, tiny_run, wmaudit


@pytest.fixture
def run(tmp_path_factory):
    return tiny_run(tmp_path_factory.getbasetemp())


@pytest.fixture
def release(tmp_path_factory):
    return tiny_release(tmp_path_factory.getbasetemp())


@pytest.fixture
def collected(tmp_path):
    """Make a run that has only data, with these settings."""

    def collect(*settings):
        (tmp_path / "data.toml").write_text(RECIPE)
        wmaudit("collect", tmp_path / "data.toml", "--out", tmp_path / "data", *(f"--set={text}" for text in settings))
        return tmp_path / "data"

    return collect
