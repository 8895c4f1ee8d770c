import gc
import os

import pytest
from hypothesis import settings

from flue._util import redaction
from tests.support.command import Project
from tests.support.databases import db, pgbouncer, postgres  # noqa: F401  (fixtures)
from tests.support.model import ScriptedServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports stays until the end, so the garbage collector need never look through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def forget_secrets(monkeypatch):
    """A process keeps the secrets that are registered outside a run, and one test's must not mask another's words."""
    monkeypatch.setattr(redaction, "_process", redaction._ProcessSecrets())


@pytest.fixture
def model():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def project(tmp_path, model):
    """A scratch project with `agent.py`, for running the command as a process."""
    for folder in ("project/.git", "home"):
        (tmp_path / folder).mkdir(parents=True)
    project = Project(tmp_path / "project", tmp_path / "home", model.url)
    project.agent()
    yield project
    project.close()


@pytest.fixture
def in_project(project, monkeypatch):
    """Puts this process into the project's folder and environment, for calling the library."""
    for name in [name for name in os.environ if not name.startswith("PYTEST")]:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def script(in_project, flue_model):
    """A scripted model that answers every `flue.run` of the test, in the scratch project."""
    return flue_model
