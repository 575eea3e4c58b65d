import shutil

import pytest

from tests.pipeline.small import SMALL, wmaudit


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """`quick`, cut down, run once from start to end."""
    out = tmp_path_factory.mktemp("finished") / "run"
    wmaudit("run", "quick", "--out", out, *SMALL)
    return out


@pytest.fixture
def run(finished, tmp_path):
    """A copy in another place, for a test to change."""
    return shutil.copytree(finished, tmp_path / "run")
