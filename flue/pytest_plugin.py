"""The pytest plug-in. It loads wherever flue is installed, so it imports and changes nothing until a test asks."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from flue.testing import ScriptedModel


@pytest.fixture
def flue_store(monkeypatch: pytest.MonkeyPatch) -> Path:
    """This test's scratch store. FLUE_DB names it, so every run uses it, in child processes too."""
    from flue.interfaces.stand_in import scratch_store

    monkeypatch.setenv("FLUE_DB", str(scratch_store()))
    return scratch_store()


@pytest.fixture
def flue_model(flue_store: Path, monkeypatch: pytest.MonkeyPatch) -> "ScriptedModel":
    """An empty script, which answers every `flue.run` of this test, whatever model that names. Fill it with `add`."""
    from flue.interfaces.stand_in import StandIn
    from flue.testing import ScriptedModel

    model = ScriptedModel()
    monkeypatch.setattr(StandIn, "everywhere", model)
    return model


def pytest_runtest_logfinish() -> None:
    if module := sys.modules.get("flue.interfaces.stand_in"):
        module.discard_scratch_store()
