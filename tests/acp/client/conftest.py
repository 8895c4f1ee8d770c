import pytest

from tests.acp.client.scripting import Fake


@pytest.fixture
def fake(project, tmp_path):
    return Fake(project, tmp_path)
